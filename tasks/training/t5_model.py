"""A T5 whose ids are those of an experiment's vocabulary."""

import copy
from pathlib import Path
from typing import Any

from transformers import AutoModelForSeq2SeqLM

from ..errors import TrainingError
from ..models.loading import ModelFiles
from ..models.records import RecordedVocabulary, record_vocabulary
from ..models.shifted_ids import move_rows, shifted_tokenizer, token_name
from ..progress import status
from ..vocabulary import TextEncoder
from ..vocabulary.huggingface.quiet import quiet_transformers
from ..vocabulary.spec import PRESETS
from .loss import T5Loss
from .model import TrainableModel, load_weights

_FAMILY = ("t5", "mt5", "umt5")


class T5Model(TrainableModel):
    encoder: TextEncoder

    def __init__(
        self, name: str, encoder: TextEncoder, dropout: float, input_eos: bool = False
    ) -> None:
        """Shifts a plain checkpoint if the vocabulary is shifted. Any other mismatch is refused."""
        files = ModelFiles(name)
        with quiet_transformers():
            kind = files.config().model_type
            if kind not in _FAMILY:
                raise TrainingError(
                    f"{name} is a {kind} model, and of encoder-decoders promptmix trains only "
                    "the T5 family (T5, Flan-T5, T0, mT5, UMT5). Try the model google-t5/t5-small, "
                    "or feed another trainer from promptmix.stream."
                )
            _check_record(name, files.recorded_vocabulary(), encoder)
            tokenizer = files.tokenizer()
            sources = _rows_of_ids(name, tokenizer, encoder)
            model = load_weights(name, AutoModelForSeq2SeqLM, dropout_rate=dropout)
        if max(sources.values()) >= model.config.vocab_size:
            raise TrainingError(
                f"{name} has {model.config.vocab_size:,} embeddings, too few for the "
                f"{len(tokenizer):,} ids of its tokenizer. Save it with the tokenizer it came with."
            )
        self.moved_embeddings = any(id_ != row for id_, row in sources.items())
        if self.moved_embeddings:
            status(f"Moving the embeddings to the ids of {encoder.spec.name}")
            move_rows(model, sources, encoder.vocab_size)
            tokenizer = shifted_tokenizer(tokenizer, encoder)
        # The stream starts every target with padding, as T5 does.
        for config in (model.config, model.generation_config):
            config.decoder_start_token_id = encoder.pad_id
        self.model, self.tokenizer, self.encoder = model, tokenizer, encoder
        self._input_eos = input_eos

    def loss(self) -> T5Loss:
        return T5Loss(self.model)

    def save_config(self, folder: Path) -> None:
        with quiet_transformers():
            _true_config(self.model).save_pretrained(folder)

    def save_tokens(self, folder: Path) -> None:
        super().save_tokens(folder)
        record_vocabulary(self.encoder, folder, self._input_eos)


def _true_config(model: Any) -> Any:
    """A config that says whether the embeddings are really tied.

    transformers 5 marks every T5 as tied, and version 4 would then drop the output layer.
    """
    config = copy.copy(model.config)
    if model.lm_head.weight is not model.shared.weight:
        # To version 4, this setting also says whether the outputs are scaled.
        config.tie_word_embeddings = getattr(config, "scale_decoder_outputs", False)
    return config


def _check_record(name: str, recorded: RecordedVocabulary | None, encoder: TextEncoder) -> None:
    if recorded and recorded.encoder.fingerprint != encoder.fingerprint:
        own = recorded.name if recorded.name in PRESETS else recorded.encoder.spec.model
        raise TrainingError(
            f"{name} was trained with the vocabulary {recorded.name}, but the experiment has "
            f"another, {encoder.spec.name}. Set PROMPTMIX_VOCABULARY={own} to use the model's."
        )


def _rows_of_ids(name: str, tokenizer: Any, encoder: TextEncoder) -> dict[int, int]:
    """For each of the vocabulary's ids that the model knows, the row in which the model has it."""
    known = {token_name(piece): row for piece, row in tokenizer.get_vocab().items()}
    pieces = map(token_name, encoder.processor.id_to_piece(list(range(encoder.vocab_size))))
    rows = {id_: known.get(piece) for id_, piece in enumerate(pieces)}
    shift = encoder.spec.shift
    own = [id_ for id_ in rows if id_ < 2 or id_ >= 2 + shift]
    unmoved = all(rows[id_] == id_ for id_ in own)
    if unmoved or all(rows[id_] == (id_ if id_ < 2 else id_ - shift) for id_ in own):
        return {id_: row for id_, row in rows.items() if row is not None}
    raise TrainingError(
        f"The tokenizer of {name} ({len(known):,} ids) does not match the experiment's "
        f"vocabulary, {encoder.spec.name} ({encoder.vocab_size:,} ids). Give the experiment the "
        f"model's: {_how_to_match(known)}."
    )


def _how_to_match(known: dict[str, int]) -> str:
    if known.get("<extra_id_0>") == 2:
        return "PROMPTMIX_VOCABULARY=t5-shifted if it is a shifted T5"
    return (
        "PROMPTMIX_VOCABULARY=t5 for T5, Flan-T5 and T0, or else the path of the model's "
        "spiece.model"
    )
