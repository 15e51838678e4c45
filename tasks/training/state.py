"""The state saved in a checkpoint."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from ..mixing.order import Change
from ..mixing.packing import PACKING_VERSION
from ..mixing.saved_position import task_changes
from ..system.errors import TrainingError, first_line, option
from ..system.migrations import upgrade_checkpoint
from .recipe import CausalRecipe, Recipe, T5Recipe

FORMAT_VERSION = 2
STATE_FILE = "training.json"
OPTIMIZER_FILE = "optimizer.pt"
SHARDS_FOLDER = "shards"


@dataclass(frozen=True)
class Origin:
    """All that decides the batches and the updates."""

    recipe: Recipe
    model: str
    model_fingerprint: str
    # As `MixtureOrder.identity` gives them.
    tasks: dict[str, dict[str, str | int]]
    packing_version: int = PACKING_VERSION


@dataclass(frozen=True)
class Evaluation:
    step: int
    # By dataset, the mean over target tokens.
    validation_loss: dict[str, float]
    # The fields of a `DatasetResult` for each dataset of the tasks that were scored.
    datasets: list[dict[str, Any]]

    def scalars(self) -> dict[str, float]:
        losses = {f"validation_loss/{name}": loss for name, loss in self.validation_loss.items()}
        return losses | {_tag(result): result["median"] for result in self.datasets}


@dataclass
class State:
    origin: Origin
    step: int = 0
    # The training loss of the last step.
    loss: float | None = None
    # The starting model's, in which the finished model is saved.
    dtype: str = "float32"
    # The steps over which the learning rate was to decay.
    planned_steps: int | None = None
    # The fields of `BatchCounts` or `TokenCounts`, over all steps and processes.
    counts: dict[str, int] = field(default_factory=dict)
    evaluations: list[Evaluation] = field(default_factory=list)
    # Where the run last went on under another mixture or packing.
    change: Change | None = None
    # In an earlier format, `origin` and `step` refer to that release's defaults and packing.
    format: int = FORMAT_VERSION

    def write(self, folder: Path) -> None:
        (folder / STATE_FILE).write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "State":
        with reading(folder / STATE_FILE) as path:
            record = json.loads(path.read_bytes())
            if record["format"] > FORMAT_VERSION:
                raise TrainingError(
                    f"{path} has format {record['format']}, and this promptmix reads "
                    f"{FORMAT_VERSION}. Resume with the release that wrote it, or start anew with "
                    f"{option('model', str(folder))}."
                )
            record = upgrade_checkpoint(record)
            state, recipe = msgspec.convert(record, cls), record["origin"]["recipe"]
            kind: type[Recipe] = CausalRecipe if "length" in recipe else T5Recipe
            state.origin = replace(state.origin, recipe=msgspec.convert(recipe, kind))
        return state

    def refuse_changes(self, now: Origin, checkpoint: Path) -> None:
        """Raises unless a run that is set up as `now` may go on from this state."""
        old, changes = self.origin, []
        before = asdict(old.recipe)
        for name, value in asdict(now.recipe).items():
            if value != before.get(name, value):
                changes.append(f"{option(name)} was {before[name]} and is now {value}")
        if old.recipe.pack and now.recipe.pack and old.packing_version != now.packing_version:
            changes.append(
                f"the packing was version {old.packing_version} and is version "
                f"{now.packing_version} in this release of promptmix"
            )
        if now.model_fingerprint != old.model_fingerprint:
            changes.append(
                f"the files of the starting model {now.model} changed"
                if now.model == old.model
                else f"the starting model was {old.model} and is now {now.model}"
            )
        if changes := changes + task_changes(old.tasks, now.tasks):
            raise TrainingError(
                f"Cannot resume {checkpoint.parent} from step {self.step:,}: {'; '.join(changes)}. "
                f"Undo that, or start another run with a new {option('out')}."
            )


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """For a checkpoint without checksums, whose damage shows only when it is read."""
    try:
        yield path
    except TrainingError:
        raise
    # Each format of file has errors of its own.
    except Exception as error:
        raise TrainingError(
            f"{path} cannot be read ({first_line(error)}). If it is damaged, delete {path.parent} "
            "to resume from the checkpoint before."
        ) from error


def _tag(result: dict[str, Any]) -> str:
    shots = f"_{result['shots']}shot" if result.get("shots") else ""
    return "median_{method}_{metric}/{dataset}".format_map(result) + shots
