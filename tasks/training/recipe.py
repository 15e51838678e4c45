"""The settings of a run."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Self

from ..errors import suggest
from ..settings import packaged_data
from .errors import TrainingError

CAUSAL_LORA_LEARNING_RATE = 2e-4
WARMUP_SHARE = 0.03
# The field of a recipe that limits each side of an example.
LENGTH_FIELDS = {"inputs": "inputs_length", "targets": "targets_length", "tokens": "length"}


@dataclass(frozen=True)
class BaseRecipe:
    """What decides the weights, for both kinds of model. The defaults are T5's.

    A checkpoint that lacks a field is read with its default, so a new field's default has to be
    what runs did before it.
    """

    KIND: ClassVar[str]

    # Rows in a step, of all processes together.
    batch_size: int = 8
    _: KW_ONLY
    pack: bool = True
    # "adafactor" or "adamw".
    optimizer: str = "adafactor"
    learning_rate: float = 1e-3
    # "constant", "linear" or "cosine".
    lr_schedule: str = "constant"
    warmup_steps: int = 0
    weight_decay: float = 0.0
    # 0: no clipping.
    max_grad_norm: float = 0.0
    # Multiplies each tensor's update by the root mean square of its weights.
    scale_updates: bool = False
    # 0: all weights are trained.
    lora_rank: int = 0
    # None: twice the rank.
    lora_alpha: int | None = None
    seed: int = 0
    # "no" or "bf16". None: as `accelerate` was configured.
    mixed_precision: str | None = None
    fsdp: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.learning_rate < math.inf:
            raise TrainingError(f"--learning-rate is {self.learning_rate}, but must be above 0.")
        for name in ("weight_decay", "max_grad_norm"):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise TrainingError(f"{flag(name)} is {value}, but must be 0 or more.")
        if self.scale_updates and self.optimizer != "adafactor":
            raise TrainingError(
                "--scale-updates is for Adafactor. Use --no-scale-updates or --optimizer adafactor."
            )
        if self.lora_alpha and not self.lora_rank:
            raise TrainingError("--lora-alpha is for LoRA. Leave it out, or give --lora-rank.")

    @classmethod
    def from_preset(
        cls, preset: str | None, defaults: Mapping[str, Any] | None = None, **chosen: Any
    ) -> Self:
        """Values in `chosen` other than None win over the preset's, and those over `defaults`."""
        values = _read_preset(preset) if preset else {}
        chosen = {name: value for name, value in chosen.items() if value is not None}
        own = {field.name for field in fields(cls)}
        if values.keys() - own:
            raise TrainingError(f"--preset {preset} is not for {cls.KIND}. Leave it out.")
        if foreign := [flag(name) for name in chosen if name not in own]:
            raise TrainingError(f"{', '.join(foreign)} cannot be used with {cls.KIND}.")
        return cls(**{**(defaults or {}), **values, **chosen})

    @property
    def lengths(self) -> dict[str, int]:
        raise NotImplementedError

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


@dataclass(frozen=True)
class Recipe(BaseRecipe):
    """For a T5. The defaults suit t5-small on a CPU."""

    KIND = "a T5, whose lengths are --inputs-length and --targets-length"

    inputs_length: int = 256
    targets_length: int = 64
    dropout: float = 0.1
    # The input and target lengths of a packed row. None: the same as for one example.
    row_lengths: list[int] | None = None
    input_eos: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.dropout < 1:
            raise TrainingError(f"--dropout is {self.dropout}, but must be from 0 to below 1.")
        if self.row_lengths and not self.pack:
            raise TrainingError("--row-lengths is for packed rows. Leave it out, or use --pack.")
        if any(self.lengths_of_row[side] < length for side, length in self.lengths.items()):
            raise TrainingError(
                f"--row-lengths must hold one example: make it {self.inputs_length},"
                f"{self.targets_length} or more, or lower --inputs-length and --targets-length."
            )

    @property
    def lengths(self) -> dict[str, int]:
        return {"inputs": self.inputs_length, "targets": self.targets_length}

    @property
    def lengths_of_row(self) -> dict[str, int]:
        return dict(zip(self.lengths, self.row_lengths or self.lengths.values(), strict=True))


@dataclass(frozen=True, kw_only=True)
class CausalRecipe(BaseRecipe):
    KIND = "a decoder-only model, which has one --length and keeps its own dropout"

    optimizer: str = "adamw"
    learning_rate: float = 2e-5
    lr_schedule: str = "cosine"
    max_grad_norm: float = 1.0
    # Tokens in a row, which is also the limit for an example.
    length: int = 2048
    prompt_format: str = "chat"

    @property
    def lengths(self) -> dict[str, int]:
        return {"tokens": self.length}


@dataclass(frozen=True)
class Choices:
    """What the user asked for. The kind of model decides the rest of the recipe."""

    preset: str | None
    # By the recipe's field name. None where the user gave no value.
    values: Mapping[str, Any]

    def recipe(self, kind: type[BaseRecipe], **defaults: Any) -> BaseRecipe:
        return kind.from_preset(self.preset, defaults, **self.values)

    def is_open(self, name: str) -> bool:
        """Whether neither the user nor the preset gives this field."""
        preset = _read_preset(self.preset) if self.preset else {}
        return self.values.get(name) is None and name not in preset


@dataclass(frozen=True)
class Schedule:
    """How a run is carried out. All of this may change when it resumes."""

    steps: int
    # The most rows that a process puts through the model at once.
    micro_batch_size: int = 4
    save_every: int = 100
    keep: int = 2
    # 0: no evaluation at all.
    eval_every: int = 500
    eval_names: tuple[str, ...] = ()
    eval_limit: int = 128
    # Processes that make batches ahead, for each one that trains.
    workers: int = 1
    skip_failing_rows: bool = False
    # None: on for a causal model that supports it, and otherwise off.
    gradient_checkpointing: bool | None = None

    def saves(self, step: int) -> bool:
        return step == self.steps or step % self.save_every == 0

    def evaluates(self, step: int) -> bool:
        return self.eval_every > 0 and (step == self.steps or step % self.eval_every == 0)


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def _read_preset(name: str) -> dict[str, Any]:
    files = {path.stem: path for path in sorted((packaged_data() / "presets").glob("*.toml"))}
    if name not in files:
        raise TrainingError(f"There is no preset {name!r}. {suggest(name, files)}")
    return tomllib.loads(files[name].read_text(encoding="utf-8"))
