"""The state saved in a checkpoint."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from ..outputs.card import Ingredient
from ..system.errors import TrainingError, first_line, option
from ..system.migrations import upgrade_checkpoint
from .recipe import CausalRecipe, Recipe, T5Recipe

FORMAT_VERSION = 2
STATE_FILE = "training.json"
# The last state, beside the finished model.
RUN_FILE = "run.json"
OPTIMIZER_FILE = "optimizer.pt"
SHARDS_FOLDER = "shards"


@dataclass(frozen=True)
class Origin:
    """What a resumed run must keep, besides its stream."""

    recipe: Recipe
    model: str
    model_fingerprint: str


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
    # The `state_dict` of its batches, and their `changes`.
    stream: dict[str, Any] | None = None
    changes: list[dict[str, Any]] = field(default_factory=list)
    # The mixture that it was last trained on.
    mixture: str = ""
    # For the card: each version of each task that it has had.
    ingredients: dict[str, Ingredient] = field(default_factory=dict)
    format: int = FORMAT_VERSION

    def write(self, folder: Path, name: str = STATE_FILE) -> None:
        (folder / name).write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path, name: str = STATE_FILE) -> "State":
        with reading(folder / name) as path:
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
        if now.model_fingerprint != old.model_fingerprint:
            changes.append(
                f"the files of the starting model {now.model} changed"
                if now.model == old.model
                else f"the starting model was {old.model} and is now {now.model}"
            )
        if changes:
            raise TrainingError(
                f"Cannot resume {checkpoint.parent} from step {self.step:,}: {'; '.join(changes)}. "
                f"Undo that, or start another run with a new {option('out')}."
            )


def finished_run(folder: Path) -> State | None:
    return State.read(folder, RUN_FILE) if (folder / RUN_FILE).is_file() else None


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
