"""A causal language model, with the format in which it is trained."""

from pathlib import Path
from typing import Any

from transformers import AutoModelForCausalLM

from ..errors import TrainingError
from ..examples.kinds.causal import CausalFormat
from ..models.loading import ModelFiles
from ..models.records import record_format
from ..vocabulary.huggingface.quiet import quiet_transformers
from .causal_loss import CausalLoss
from .model import TrainableModel, load_weights


class CausalModel(TrainableModel):
    def __init__(self, name: str, format: CausalFormat) -> None:
        files, self._format = ModelFiles(name), format
        encoder = format.encoder
        with quiet_transformers():
            self.tokenizer = files.tokenizer()
            self.model = load_weights(name, AutoModelForCausalLM)
        self.encoder = encoder.tokenizer
        rows = self.model.get_input_embeddings().weight.shape[0]
        if max(encoder.end_ids, default=0) >= rows or self.tokenizer.vocab_size > rows:
            raise TrainingError(
                f"{name} has {rows:,} embeddings, too few for the {len(self.tokenizer):,} ids of "
                "its tokenizer. Save it with the tokenizer it came with, or resize its embeddings."
            )
        _stop_at(self.model.generation_config, encoder.end_ids)

    def loss(self) -> CausalLoss:
        return CausalLoss(self.model)

    def save_tokens(self, folder: Path) -> None:
        super().save_tokens(folder)
        record_format(self._format.tokens, folder)


def _stop_at(config: Any, end_ids: tuple[int, ...]) -> None:
    own = config.eos_token_id
    stops = own if isinstance(own, list) else [] if own is None else [own]
    if missing := [id_ for id_ in end_ids if id_ not in stops]:
        config.eos_token_id = [*missing, *stops]
        # Or else transformers would take the tokens from the model's configuration again.
        config._from_model_config = False
    # Published models have settings for sampling without `do_sample`, which transformers loads
    # but refuses to save.
    if not config.do_sample:
        for name in ("temperature", "top_p", "top_k", "min_p", "typical_p"):
            setattr(config, name, None)
