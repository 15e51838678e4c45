"""The settings of a run."""

import math
import tomllib
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from ..system.errors import TrainingError, option, suggest
from ..system.settings import packaged_data
from .options import TrainOptions

# The field of a recipe that limits each side of an example.
LENGTH_FIELDS = {"inputs": "inputs_length", "targets": "targets_length", "tokens": "length"}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What decides the weights. `TrainOptions` describes each field, and the defaults are T5's.

    A checkpoint that lacks a field is read with its default, so a new field's default has to be
    what runs did before it.
    """

    # The kind of model, for messages.
    kind: ClassVar[str]

    batch_size: int = 8
    pack: bool = True
    optimizer: str = "adafactor"
    learning_rate: float = 1e-3
    lr_schedule: str = "constant"
    warmup_steps: int = 0
    weight_decay: float = 0.0
    max_grad_norm: float = 0.0
    scale_updates: bool = False
    # 0: all weights are trained.
    lora_rank: int = 0
    lora_alpha: int | None = None
    seed: int = 0
    mixed_precision: str | None = None
    fsdp: bool = False

    def __post_init__(self) -> None:
        if self.scale_updates and self.optimizer != "adafactor":
            raise TrainingError(
                f"{option('scale_updates', True)} is for Adafactor. Use "
                f"{option('scale_updates', False)} or {option('optimizer', 'adafactor')}."
            )
        if self.lora_alpha and not self.lora_rank:
            raise TrainingError(
                f"{option('lora_alpha')} is for LoRA. Leave it out, or give {option('lora_rank')}."
            )

    @classmethod
    def from_options(cls, options: TrainOptions, **defaults: Any) -> Self:
        """What the user chose wins over the preset, and that over `defaults`."""
        preset, chosen = read_preset(options.preset), chosen_values(options)
        own = {field.name for field in fields(cls)}
        if preset.keys() - own:
            named = option("preset", options.preset)
            raise TrainingError(f"{named} is not for {cls.kind}. Leave it out.")
        if foreign := [option(name) for name in chosen if name not in own]:
            lengths = " and ".join(option(name) for name in LENGTH_FIELDS.values() if name in own)
            raise TrainingError(
                f"{', '.join(foreign)} cannot be used with {cls.kind}. Leave that out, and set "
                f"any length with {lengths}."
            )
        return cls(**defaults | preset | chosen)

    @property
    def lengths(self) -> dict[str, int]:
        own = vars(self)
        return {side: own[name] for side, name in LENGTH_FIELDS.items() if name in own}

    @property
    def lengths_of_row(self) -> dict[str, int]:
        return self.lengths

    def learning_rate_at(self, step: int, steps: int) -> float:
        """The rate for `step`, from 1 to `steps`. A decay reaches 0 just after the last step."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        done = min(1, (step - 1 - self.warmup_steps) / max(1, steps - self.warmup_steps))
        shares = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return self.learning_rate * shares[self.lr_schedule]


@dataclass(frozen=True, kw_only=True)
class T5Recipe(Recipe):
    """For a T5. The defaults suit t5-small on a CPU."""

    kind = "a T5"

    inputs_length: int = 256
    targets_length: int = 64
    dropout: float = 0.1
    row_lengths: list[int] | None = None
    input_eos: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.row_lengths and not self.pack:
            raise TrainingError(
                f"{option('row_lengths')} is for packed rows. Leave it out, or use "
                f"{option('pack', True)}."
            )
        if any(self.lengths_of_row[side] < length for side, length in self.lengths.items()):
            raise TrainingError(
                f"{option('row_lengths')} must hold one example: make it {self.inputs_length},"
                f"{self.targets_length} or more, or lower {option('inputs_length')} and "
                f"{option('targets_length')}."
            )

    @property
    def lengths_of_row(self) -> dict[str, int]:
        return dict(zip(self.lengths, self.row_lengths or self.lengths.values(), strict=True))


@dataclass(frozen=True, kw_only=True)
class CausalRecipe(Recipe):
    kind = "a decoder-only model"

    optimizer: str = "adamw"
    learning_rate: float = 2e-5
    lr_schedule: str = "cosine"
    max_grad_norm: float = 1.0
    length: int = 2048
    prompt_format: str = "chat"


def chosen_values(options: TrainOptions) -> dict[str, Any]:
    """The options that are set, of those that are fields of either kind of recipe."""
    names = {field.name for kind in (T5Recipe, CausalRecipe) for field in fields(kind)}
    # `Start` settles the prompt format, which a T5 may be given too.
    names.remove("prompt_format")
    return {name: x for name, x in vars(options).items() if name in names and x is not None}


def read_preset(name: str | None) -> dict[str, Any]:
    if not name:
        return {}
    files = {path.stem: path for path in sorted((packaged_data() / "presets").glob("*.toml"))}
    if name not in files:
        raise TrainingError(f"There is no preset {name!r}. {suggest(name, files)}")
    return tomllib.loads(files[name].read_text(encoding="utf-8"))
