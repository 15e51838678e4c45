"""Works out a run's recipe, tokens and kind of model from its starting model."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ..errors import ModelError
from ..examples.causal import CausalFormat
from ..examples.lazy import LazySplit
from ..examples.lengths import UNLIMITED_MODEL_LENGTH, length_for, longest_examples
from ..experiment.specs import Experiment
from ..models.input_eos import decide_input_eos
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
    LENGTH_FIELDS,
    WARMUP_SHARE,
    BaseRecipe,
    CausalRecipe,
    Choices,
    Recipe,
)
from .state import OPTIMIZER_FILE, State
from .t5_model import T5Model

# For a decoder-only model whose configuration gives no limit.
_LONGEST_WITHOUT_POSITIONS = 8192
# A resumed run keeps these, even if the data or the number of steps would now give others.
_SETTLED_AT_THE_START = (*LENGTH_FIELDS.values(), "warmup_steps", "input_eos")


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
        kept = {}
        if old and causal == ("length" in old.recipe):
            kept = {key: old.recipe[key] for key in _SETTLED_AT_THE_START if key in old.recipe}
        self._choices = choices
        if not causal:
            kept = kept or {
                "input_eos": decide_input_eos(
                    name,
                    chosen=choices.values.get("input_eos"),
                    configured=experiment.input_eos,
                    t0_preset=choices.preset == "t0",
                )
            }
            self.recipe = recipe = cast(Recipe, choices.recipe(Recipe, **kept))
            self.experiment = experiment.with_model("").with_input_eos(recipe.input_eos)
            unlimited = dict.fromkeys(recipe.lengths, UNLIMITED_MODEL_LENGTH)
            self._most = recipe.lengths_of_row if recipe.row_lengths else unlimited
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
        self.experiment = experiment.with_model(name, prompt_format)
        positions = open_pretrained(name).positions
        self._most = {"tokens": positions or _LONGEST_WITHOUT_POSITIONS}
        defaults: dict[str, Any] = {
            "prompt_format": prompt_format,
            "length": min(CausalRecipe.length, self._most["tokens"]),
            "warmup_steps": math.ceil(WARMUP_SHARE * steps),
        }
        if choices.values.get("lora_rank"):
            defaults["learning_rate"] = CAUSAL_LORA_LEARNING_RATE
        self.recipe = choices.recipe(CausalRecipe, **defaults | kept)
        if positions and (length := self.recipe.lengths["tokens"]) > positions:
            raise TrainingError(
                f"--length is {length:,}, but {self.name} has only {positions:,} positions. "
                "Lower it, or leave it out."
            )

    def with_lengths_of(self, splits: Sequence[LazySplit]) -> BaseRecipe:
        """The recipe, with each length that was left open raised to hold the examples."""
        most = {
            side: limit
            for side, limit in self._most.items()
            if self._choices.is_open(LENGTH_FIELDS[side]) and self.recipe.lengths[side] < limit
        }
        lengths: dict[str, Any] = {
            LENGTH_FIELDS[side]: length_for(size, least=self.recipe.lengths[side], most=most[side])
            for side, size in (longest_examples(splits, most) if most else {}).items()
        }
        return replace(self.recipe, **lengths)

    def open_model(self, name: str) -> TrainableModel:
        """The starting model, or a checkpoint."""
        if isinstance(self.recipe, Recipe):
            encoder = load_encoder(self.experiment.vocabulary)
            return T5Model(name, encoder, self.recipe.dropout, self.recipe.input_eos)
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


def _copy_without_weights(checkpoint: Path, stack: ExitStack) -> str:
    """A temporary copy, since workers may read the tokenizer after the checkpoint is deleted."""
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    weights = shutil.ignore_patterns("*.safetensors", "*.distcp", OPTIMIZER_FILE)
    return str(shutil.copytree(checkpoint, Path(folder, checkpoint.name), ignore=weights))
