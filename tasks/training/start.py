"""Works out a run's recipe, tokens and kind of model from its starting model."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from accelerate import PartialState

from ..examples.kinds.causal import CausalFormat
from ..examples.lazy import LazySplit
from ..examples.lengths import (
    UNLIMITED_MODEL_LENGTH,
    length_for,
    longest_examples,
    refuse_lossy_default,
)
from ..experiment.specs import Experiment
from ..models.input_eos import decide_input_eos
from ..models.loading import ModelFiles
from ..system.errors import TrainingError, option
from ..vocabulary import load_encoder
from ..vocabulary.huggingface.location import tokens_name
from ..vocabulary.huggingface.pretrained import open_pretrained
from .causal import CausalModel
from .model import TrainableModel, Weights
from .options import TrainOptions
from .processes import default_precision
from .recipe import LENGTH_FIELDS, CausalRecipe, Recipe, T5Recipe, chosen_values, read_preset
from .state import OPTIMIZER_FILE, SHARDS_FOLDER, State
from .t5 import T5Model

_LORA_LEARNING_RATE = 2e-4
_WARMUP_SHARE = 0.03
# For a decoder-only model whose configuration gives no limit.
_LONGEST_WITHOUT_POSITIONS = 8192
# A resumed run keeps these, even if the data or the number of steps would now give others.
_SETTLED_AT_THE_START = (*LENGTH_FIELDS.values(), "warmup_steps", "input_eos", "mixed_precision")


class Start:
    """The setup of a run whose starting model is that of `experiment`."""

    experiment: Experiment
    recipe: Recipe
    # The most that each side's length may grow to.
    _limits: dict[str, int]

    def __init__(
        self,
        experiment: Experiment,
        options: TrainOptions,
        checkpoint: Path | None,
        stack: ExitStack,
    ) -> None:
        self.name, self._options = experiment.model.name, options
        old = State.read(checkpoint).origin if checkpoint else None
        by_name = bool(old and self.name == old.model and not Path(old.model).expanduser().exists())
        # A checkpoint with all the weights does not need the starting model. So a run can resume
        # even if that model's folder was deleted, or the Hub has a new commit of it.
        self.from_checkpoint = bool(old and by_name and not old.recipe.lora_rank)
        kind = type(old.recipe) if old and self.from_checkpoint else _kind_of_recipe(self.name)
        earlier = asdict(old.recipe) if old and type(old.recipe) is kind else {}
        kept = {name: earlier[name] for name in _SETTLED_AT_THE_START if name in earlier}
        kept.setdefault("mixed_precision", default_precision())
        if kind is T5Recipe:
            self._set_up_t5(experiment, kept)
        elif checkpoint and self.from_checkpoint:
            self._set_up_causal(experiment, _copy_without_weights(checkpoint, stack), kept)
        else:
            self._set_up_causal(experiment, self.name, kept)

    def _set_up_t5(self, experiment: Experiment, kept: dict[str, Any]) -> None:
        options = self._options
        if options.prompt_format not in (None, "seq2seq"):
            raise TrainingError(f"{option('prompt_format')} cannot be used with a T5.")
        if "input_eos" not in kept:
            kept["input_eos"] = decide_input_eos(
                self.name,
                chosen=options.input_eos,
                configured=experiment.input_eos,
                t0_preset=options.preset == "t0",
            )
        self.recipe = recipe = T5Recipe.from_options(options, **kept)
        self.experiment = experiment.with_model("").with_changes(input_eos=recipe.input_eos)
        unlimited = dict.fromkeys(recipe.lengths, UNLIMITED_MODEL_LENGTH)
        self._limits = recipe.lengths_of_row if recipe.row_lengths else unlimited

    def _set_up_causal(self, experiment: Experiment, files: str, kept: dict[str, Any]) -> None:
        pretrained = open_pretrained(tokens_name(files), experiment.model.chat_template)
        prompt_format = pretrained.prompt_format(experiment.model.prompt_format)
        if prompt_format == "seq2seq":
            raise TrainingError(
                f"{self.name} is a decoder-only model, and seq2seq is the format of "
                f"encoder-decoders. Use {option('prompt_format', 'chat')} or completion."
            )
        positions = pretrained.positions
        self.experiment = experiment.with_model(pretrained.name, prompt_format)
        self._limits = {"tokens": positions or _LONGEST_WITHOUT_POSITIONS}
        defaults: dict[str, Any] = {
            "prompt_format": prompt_format,
            "length": min(CausalRecipe.length, self._limits["tokens"]),
        }
        if self._options.lora_rank:
            defaults["learning_rate"] = _LORA_LEARNING_RATE
        self.recipe = recipe = CausalRecipe.from_options(self._options, **defaults | kept)
        if positions and recipe.length > positions:
            raise TrainingError(
                f"{option('length')} is {recipe.length:,}, but {self.name} has only {positions:,} "
                "positions. Lower it, or leave it out."
            )

    def with_lengths_of(self, splits: Sequence[LazySplit]) -> Recipe:
        """The recipe, with each length that was left open raised to hold the examples."""
        given = chosen_values(self._options) | read_preset(self._options.preset)
        least = self.recipe.lengths
        most = {
            side: limit
            for side, limit in self._limits.items()
            if LENGTH_FIELDS[side] not in given and least[side] < limit
        }
        lengths: dict[str, Any] = {
            LENGTH_FIELDS[side]: length_for(longest, least=least[side], most=most[side])
            for side, longest in (longest_examples(splits, most) if most else {}).items()
        }
        recipe = replace(self.recipe, **lengths)
        if isinstance(recipe, CausalRecipe) and "length" not in given:
            refuse_lossy_default(splits, recipe.length, "length")
        return recipe

    def with_warmup(self, recipe: Recipe, steps: int) -> Recipe:
        if isinstance(recipe, T5Recipe) or self._options.warmup_steps is not None:
            return recipe
        return replace(recipe, warmup_steps=math.ceil(_WARMUP_SHARE * steps))

    def open_model(self, checkpoint: Path | None, device: Any, dtype: str = "") -> TrainableModel:
        """The whole model as a checkpoint has it, or as it starts.

        Without a `dtype`, it is for training: only weights that are frozen may be in bfloat16.
        """
        if Path(self.name, SHARDS_FOLDER).is_dir():
            raise TrainingError(
                f"{self.name} is a sharded checkpoint, which only its own run can resume from. "
                f"Start from the finished run, with {option('model', str(Path(self.name).parent))}."
            )
        recipe = self.recipe
        if recipe.lora_rank:
            frozen = "bfloat16" if recipe.mixed_precision == "bf16" else "float32"
            weights = Weights(self.name, dtype or frozen, device, adapter=checkpoint)
        else:
            weights = Weights(str(checkpoint or self.name), dtype or "float32", device)
        trainable = _open(weights, self.experiment, getattr(recipe, "dropout", 0.0))
        if recipe.lora_rank:
            from .lora import Adapter

            trainable.adapter = Adapter(trainable, self.name, recipe, checkpoint)
        return trainable


def _kind_of_recipe(name: str) -> type[Recipe]:
    files = ModelFiles(name)
    if files.config().is_encoder_decoder:
        return T5Recipe
    files.architecture()  # Refuses BERT and its kin.
    return CausalRecipe


def open_to_measure(name: str, experiment: Experiment) -> TrainableModel:
    """Any model or checkpoint, as a new run on this machine would have it."""
    dtype = "bfloat16" if default_precision() == "bf16" else "float32"
    return _open(Weights(name, dtype, PartialState().device), experiment, dropout=0.0)


def _open(weights: Weights, experiment: Experiment, dropout: float) -> TrainableModel:
    if experiment.model.name:
        return CausalModel(weights, CausalFormat(experiment.model))
    encoder = load_encoder(experiment.vocabulary)
    return T5Model(weights, encoder, dropout, bool(experiment.input_eos))


def _copy_without_weights(checkpoint: Path, stack: ExitStack) -> str:
    """A temporary copy, since workers may read the tokenizer after the checkpoint is deleted."""
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    weights = shutil.ignore_patterns("*.safetensors", "*.distcp", OPTIMIZER_FILE)
    return str(shutil.copytree(checkpoint, Path(folder, checkpoint.name), ignore=weights))
