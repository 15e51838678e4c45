"""The settings of a run."""

import math
import tomllib
from dataclasses import dataclass
from typing import Any

from ..errors import suggest
from ..experiment.specs import TaskSpec
from ..settings import packaged_data
from .errors import TrainingError


@dataclass(frozen=True)
class Recipe:
    """What decides the weights. The defaults suit t5-small on a CPU.

    A checkpoint that lacks a field is read with its default, so a new field's default has to be
    what runs did before it.
    """

    # Rows in a step, of all processes together.
    batch_size: int = 8
    inputs_length: int = 256
    targets_length: int = 64
    pack: bool = True
    learning_rate: float = 1e-3
    # Multiplies each tensor's update by the root mean square of its weights.
    scale_updates: bool = False
    dropout: float = 0.1
    seed: int = 0
    # "no" or "bf16". None: as `accelerate` was configured.
    mixed_precision: str | None = None
    # Of the inputs and the targets in a packed row. None: those of one example.
    row_lengths: list[int] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.learning_rate < math.inf:
            raise TrainingError(f"--learning-rate is {self.learning_rate}, but must be above 0.")
        if not 0 <= self.dropout < 1:
            raise TrainingError(f"--dropout is {self.dropout}, but must be from 0 to below 1.")
        if self.row_lengths and not self.pack:
            raise TrainingError("--row-lengths is for packed rows. Leave it out, or use --pack.")
        if any(self.lengths_of_row[side] < length for side, length in self.lengths.items()):
            raise TrainingError(
                f"--row-lengths must hold one example: make it {self.inputs_length},"
                f"{self.targets_length} or more, or lower --inputs-length and --targets-length."
            )

    @classmethod
    def from_preset(cls, preset: str | None, **chosen: Any) -> "Recipe":
        """Values in `chosen` other than None win over the preset's."""
        values = _read_preset(preset) if preset else {}
        return cls(**values | {name: value for name, value in chosen.items() if value is not None})

    @property
    def lengths(self) -> dict[str, int]:
        return {"inputs": self.inputs_length, "targets": self.targets_length}

    @property
    def lengths_of_row(self) -> dict[str, int]:
        return dict(zip(self.lengths, self.row_lengths or self.lengths.values(), strict=True))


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
    eval_tasks: tuple[TaskSpec, ...] = ()
    eval_limit: int = 128
    # Processes that make batches ahead, for each one that trains.
    workers: int = 1
    skip_failing_rows: bool = False

    def saves(self, step: int) -> bool:
        return step == self.steps or step % self.save_every == 0

    def evaluates(self, step: int) -> bool:
        return self.eval_every > 0 and (step == self.steps or step % self.eval_every == 0)


def _read_preset(name: str) -> dict[str, Any]:
    files = {path.stem: path for path in sorted((packaged_data() / "presets").glob("*.toml"))}
    if name not in files:
        raise TrainingError(f"There is no preset {name!r}. {suggest(name, files)}")
    return tomllib.loads(files[name].read_text(encoding="utf-8"))
