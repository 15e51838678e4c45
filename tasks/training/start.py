"""Works out a run's recipe, tokens and kind of model from its starting model."""

import math
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ..errors import ModelError
from ..examples.causal import CausalFormat
from ..experiment.specs import Experiment
from ..models.loading import ModelFiles
from ..vocabulary import load_encoder
from ..vocabulary.adapter_files import tokens_name
from ..vocabulary.pretrained import open_pretrained
from ..vocabulary.quiet import quiet_transformers
from .causal_model import CausalModel
from .errors import TrainingError
from .model import TrainableModel
from .recipe import (
    CAUSAL_LORA_LEARNING_RATE,
    WARMUP_SHARE,
    BaseRecipe,
    CausalRecipe,
    Choices,
    Recipe,
)
from .state import OPTIMIZER_FILE, State
from .t5_model import T5Model

_POSITIONS = ("max_position_embeddings", "max_seq_len")


class Start:
    """The setup of a run whose starting model is that of `experiment`. It reads no weights."""

    experiment: Experiment
    recipe: BaseRecipe

    def __init__(
        self,
        experiment: Experiment,
        choices: Choices,
        steps: int,
        checkpoint: Path | None,
        stack: ExitStack,
    ) -> None:
        self.name = name = experiment.model.name
        old = State.read(checkpoint).origin if checkpoint else None
        by_name = bool(old and name == old.model and not Path(name).expanduser().exists())
        # A checkpoint with all the weights does not need the starting model. So a run can resume
        # even if that model's folder was deleted, or the Hub has a new commit of it.
        self.from_checkpoint = bool(old and by_name and not old.recipe["lora_rank"])
        if old and self.from_checkpoint:
            causal = "length" in old.recipe
        else:
            causal = self._is_causal(needed_by=checkpoint if by_name else None)
        if not causal:
            self.experiment, self.recipe = experiment.with_model(""), choices.recipe(Recipe)
            return
        if checkpoint and self.from_checkpoint:
            name = _copy_without_weights(checkpoint, stack)
        name = tokens_name(name)
        prompt_format = open_pretrained(name).prompt_format(experiment.model.prompt_format)
        if prompt_format == "seq2seq":
            raise TrainingError(
                f"{self.name} is a decoder-only model, and seq2seq is the format of "
                "encoder-decoders. Use --prompt-format chat or completion."
            )
        self.experiment, positions = experiment.with_model(name, prompt_format), _positions(name)
        lora = choices.values.get("lora_rank")
        self.recipe = choices.recipe(
            CausalRecipe,
            prompt_format=prompt_format,
            length=min(CausalRecipe.length, positions or CausalRecipe.length),
            learning_rate=CAUSAL_LORA_LEARNING_RATE if lora else None,
            # A resumed run keeps its warm-up, even if --steps is now larger.
            warmup_steps=old.recipe["warmup_steps"] if old else math.ceil(WARMUP_SHARE * steps),
        )
        if positions and (length := self.recipe.lengths["tokens"]) > positions:
            raise TrainingError(
                f"--length is {length:,}, but {self.name} has only {positions:,} positions. "
                "Lower it, or leave it out."
            )

    def open_model(self, name: str) -> TrainableModel:
        """The starting model, or a checkpoint."""
        if isinstance(self.recipe, Recipe):
            return T5Model(name, load_encoder(self.experiment.vocabulary), self.recipe.dropout)
        return CausalModel(name, CausalFormat(self.experiment.model))

    def _is_causal(self, needed_by: Path | None) -> bool:
        try:
            files = ModelFiles(self.name)
        except ModelError as error:
            if not needed_by:
                raise
            raise TrainingError(
                f"{needed_by} holds only an adapter, and needs its starting model. {error}"
            ) from error
        with quiet_transformers():
            if files.config().is_encoder_decoder:
                return False
            files.architecture()  # Refuses BERT and its kin.
        return True


def _positions(name: str) -> int:
    """0 for a model without a limit."""
    with quiet_transformers():
        config = ModelFiles(name).config().get_text_config()
    return max(0, *(getattr(config, key, None) or 0 for key in _POSITIONS))


def _copy_without_weights(checkpoint: Path, stack: ExitStack) -> str:
    """A temporary copy, since workers may read the tokenizer after the checkpoint is deleted."""
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    weights = shutil.ignore_patterns("*.safetensors", "*.distcp", OPTIMIZER_FILE)
    return str(shutil.copytree(checkpoint, Path(folder, checkpoint.name), ignore=weights))
