"""The state saved in a checkpoint."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from ..errors import TrainingError, option
from ..migrations import upgrade_checkpoint
from ..mixing.order import Change
from ..mixing.packing import PACKING_VERSION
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
    micro_batch_size: int | None = None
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
        path = folder / STATE_FILE
        try:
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
        except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
            raise damaged(path) from error
        return state


def damaged(path: Path) -> TrainingError:
    return TrainingError(
        f"{path} is missing or damaged. Delete {path.parent} to resume from the checkpoint before."
    )


def _tag(result: dict[str, Any]) -> str:
    shots = f"_{result['shots']}shot" if result.get("shots") else ""
    return "median_{method}_{metric}/{dataset}".format_map(result) + shots
