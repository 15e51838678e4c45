"""What an experiment does with each split, which decides how much harm a fault there does."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..experiment.specs import Experiment, TaskSpec


def tasks_in_mixtures(experiment: Experiment) -> list[TaskSpec]:
    tasks = (task for mixture in experiment.mixtures.values() for task in mixture.tasks)
    return list({task.name: task for task in tasks}.values())


@dataclass(frozen=True)
class Use:
    """Of one split of one text task."""

    trained: bool
    scored: bool

    @property
    def idle(self) -> bool:
        return not (self.trained or self.scored)


class Uses:
    def __init__(self, experiment: Experiment, chosen: Iterable[TaskSpec]) -> None:
        """A `chosen` task that is in no mixture counts as both trained and scored."""
        self._trained: set[str] = set()
        self._scored: set[str] = set()
        for mixture in experiment.mixtures.values():
            side = self._scored if mixture.for_evaluation else self._trained
            if not mixture.parts:
                side.update(task.base.name for task in mixture.tasks)
        loose = {task.base.name for task in chosen} - self._trained - self._scored
        self._trained |= loose
        self._scored |= loose

    def of(self, task: TaskSpec, split: str, splits: tuple[str, ...]) -> Use:
        return Use(
            trained=split == "train" and task.name in self._trained,
            scored=task.name in self._scored
            and split == task.dataset.source.eval_split_among(splits),
        )
