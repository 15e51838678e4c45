"""A T5 whose ids are those of an experiment's vocabulary, and its loss."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..models.loading import ModelFiles
from ..models.records import RecordedVocabulary, record_vocabulary
from ..models.shifted_ids import move_rows, shifted_tokenizer, token_name
from ..system.errors import TrainingError
from ..system.progress import status
from ..vocabulary import TextEncoder
from ..vocabulary.spec import PRESETS
from .model import Batch, Loss, TrainableModel, Weights

_FAMILY = ("t5", "mt5", "umt5")
# Finite in bfloat16 too, with the position bias added.
_MASKED = -1e9


class T5Model(TrainableModel):
    encoder: TextEncoder

    def __init__(
        self, weights: Weights, encoder: TextEncoder, dropout: float, input_eos: bool = False
    ) -> None:
        """Shifts a plain checkpoint if the vocabulary is shifted. Any other mismatch is refused."""
        name, files = weights.name, ModelFiles(weights.name)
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
        model = weights.load(dropout_rate=dropout)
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
        self.loss, self._input_eos = T5Loss(model), input_eos

    def config(self) -> Any:
        """transformers 5 marks every T5 as tied, and version 4 would then drop the output layer."""
        config = copy.copy(self.model.config)
        if self.model.lm_head.weight is not self.model.shared.weight:
            # To version 4, this setting also says whether the outputs are scaled.
            config.tie_word_embeddings = getattr(config, "scale_decoder_outputs", False)
        return config

    def save_settings(self, folder: Path) -> None:
        super().save_settings(folder)
        record_vocabulary(self.encoder, folder, self._input_eos)


class T5Loss(Loss):
    """Masks keep the examples of a row apart. Positions need no reset, since T5's are relative."""

    @staticmethod
    def tokens(batch: Batch) -> np.ndarray:
        segments = batch.get("decoder_segment_ids", batch["decoder_loss_weights"])
        return np.bincount(_owners(segments))

    def forward(self, batch: Batch) -> Tensor:
        inputs = batch.get("encoder_segment_ids", batch["encoder_input_tokens"] != 0)
        targets = batch.get("decoder_segment_ids", batch["decoder_loss_weights"])
        input_segments, input_ids = self._trimmed(inputs, batch["encoder_input_tokens"])
        target_segments, decoder_ids, labels = self._trimmed(
            targets, batch["decoder_input_tokens"], batch["decoder_target_tokens"]
        )
        # T5 uses one mask for both its encoder and cross-attention, and FSDP needs a single call of
        # the model. So a hook gives the encoder its own mask.
        own_mask = {"attention_mask": _mask(input_segments, input_segments)}
        with self.model.encoder.register_forward_pre_hook(
            lambda _, arguments, named: (arguments, named | own_mask), with_kwargs=True
        ):
            logits = self.model(
                input_ids=input_ids,
                attention_mask=_mask(target_segments, input_segments),
                decoder_input_ids=decoder_ids,
                decoder_attention_mask=_mask(target_segments, target_segments, causal=True),
                use_cache=False,
            ).logits
        real = target_segments > 0
        losses = cross_entropy(logits[real].float(), labels[real], reduction="none")
        owners = torch.as_tensor(_owners(targets), device=losses.device)
        return losses.new_zeros(len(self.tokens(batch))).index_add(0, owners, losses)

    def _trimmed(self, segments: np.ndarray, *others: np.ndarray) -> list[Tensor]:
        """On the model's device, without the last columns where they hold only padding."""
        width = np.flatnonzero(segments.any(axis=0)).max(initial=0) + 1
        return [
            torch.as_tensor(array[:, :width], dtype=torch.long, device=self.model.device)
            for array in (segments, *others)
        ]


def _owners(segments: np.ndarray) -> np.ndarray:
    """For each token that is not padding, the number of its example."""
    starts = np.diff(segments, prepend=0)[segments > 0] != 0
    return np.asarray(np.cumsum(starts) - 1)


def _mask(queries: Tensor, keys: Tensor, causal: bool = False) -> Tensor:
    visible = queries[:, None, :, None] == keys[:, None, None, :]
    if causal:
        visible = visible.tril()
    # Target padding would attend to nothing if the input has no padding, and fused kernels can then
    # give NaN gradients. So such a row attends to everything.
    return torch.where(visible | ~visible.any(-1, keepdim=True), 0.0, _MASKED)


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
    fitting = "t5 for T5, Flan-T5 and T0, or else the path of the model's spiece.model"
    if known.get("<extra_id_0>") == 2:
        fitting = "t5-shifted if it is a shifted T5"
    raise TrainingError(
        f"The tokenizer of {name} ({len(known):,} ids) does not match the experiment's "
        f"vocabulary, {encoder.spec.name} ({encoder.vocab_size:,} ids). Give the experiment the "
        f"model's: PROMPTMIX_VOCABULARY={fitting}."
    )
