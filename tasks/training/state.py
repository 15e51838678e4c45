"""The state saved in a checkpoint, and whether a run may resume from it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..mixing.packing import PACKING_VERSION
from ..mixing.saved_position import task_changes
from .errors import TrainingError
from .recipe import CausalRecipe, Recipe, flag

FORMAT_VERSION = 1
STATE_FILE = "training.json"
OPTIMIZER_FILE = "optimizer.pt"
SHARDS_FOLDER = "shards"


@dataclass(frozen=True)
class Origin:
    """All that decides the batches and the updates."""

    recipe: dict[str, Any]
    model: str
    model_fingerprint: str
    # As `MixtureOrder.identity` gives them.
    tasks: dict[str, dict[str, str | int]]
    packing_version: int = PACKING_VERSION

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Origin":
        """Fields that an older checkpoint lacks get the values that runs used at that time."""
        kind = CausalRecipe if "length" in record["recipe"] else Recipe
        recipe = asdict(kind()) | record["recipe"]
        return cls(**{"packing_version": 1, **record, "recipe": recipe})

    def changes_since(self, old: "Origin") -> list[str]:
        changes = [
            f"{flag(name)} was {old.recipe[name]} and is now {value}"
            for name, value in self.recipe.items()
            if value != old.recipe.get(name, value)
        ]
        if (
            self.recipe["pack"]
            and old.recipe["pack"]
            and self.packing_version != old.packing_version
        ):
            changes.append(
                f"the packing was version {old.packing_version} and is version "
                f"{self.packing_version} in this release of promptmix"
            )
        if self.model_fingerprint != old.model_fingerprint:
            changes.append(
                f"the files of the starting model {self.model} changed"
                if self.model == old.model
                else f"the starting model was {old.model} and is now {self.model}"
            )
        return changes + task_changes(old.tasks, self.tasks)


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
    # The --steps over which the learning rate was to decay.
    planned_steps: int | None = None
    # The fields of `BatchCounts` or `TokenCounts`, over all steps and processes.
    counts: dict[str, int] = field(default_factory=dict)
    evaluations: list[Evaluation] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT_VERSION, **asdict(self)}, indent=1)
        (folder / STATE_FILE).write_text(text, encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "State":
        path = folder / STATE_FILE
        try:
            values = json.loads(path.read_bytes())
            if (version := values.pop("format")) != FORMAT_VERSION:
                raise TrainingError(
                    f"{path} has format {version}, and this promptmix reads {FORMAT_VERSION}. "
                    f"Resume with the release that wrote it, or start anew with --model {folder}."
                )
            values["origin"] = Origin.from_record(values["origin"])
            values["evaluations"] = [Evaluation(**item) for item in values["evaluations"]]
            return cls(**values)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(path) from error


def damaged(path: Path) -> TrainingError:
    return TrainingError(
        f"{path} is missing or damaged. Delete {path.parent} to resume from the checkpoint before."
    )


def _tag(result: dict[str, Any]) -> str:
    shots = f"_{result['shots']}shot" if result.get("shots") else ""
    return "median_{method}_{metric}/{dataset}".format_map(result) + shots
