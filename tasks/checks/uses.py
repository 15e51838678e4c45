"""Whether each split is trained on or scored, which decides how severe a fault in it is."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..experiment.specs import Experiment, MixtureSpec, TaskSpec
from ..experiment.wrong_prompts import why_wrong


def tasks_in_mixtures(experiment: Experiment) -> list[TaskSpec]:
    tasks = (task for mixture in experiment.mixtures.values() for task in mixture.tasks)
    return list({task.name: task for task in tasks}.values())


def wrong_prompts(experiment: Experiment, mixtures: Iterable[MixtureSpec]) -> list[TaskSpec]:
    """The tasks that the mixtures leave out because their prompts are known to be wrong."""
    names = (item.name for mixture in mixtures for item in mixture.left_out)
    tasks = (experiment.tasks[name] for name in names if name in experiment.tasks)
    return [task for task in tasks if why_wrong(task.prompt.template)]


def tasks_on_side(experiment: Experiment, *, evaluation: bool) -> list[TaskSpec]:
    """The tasks of the evaluation mixtures, or of the training mixtures.

    Mixtures of mixtures are skipped, since their parts are counted already.
    """
    mixtures = (m for m in experiment.mixtures.values() if m.for_evaluation == evaluation)
    return [task for mixture in mixtures if not mixture.parts for task in mixture.tasks]


@dataclass(frozen=True)
class Use:
    """How one split of one text task is used.

    `train` is trained on if the task is in a training mixture. The dataset's evaluation split is
    scored if the task is in an evaluation mixture.
    """

    trained: bool
    scored: bool

    @property
    def idle(self) -> bool:
        return not (self.trained or self.scored)


class Uses:
    def __init__(self, experiment: Experiment, chosen: Iterable[TaskSpec]) -> None:
        """A `chosen` task that is in no mixture counts as both trained and scored."""
        self._trained = {task.base.name for task in tasks_on_side(experiment, evaluation=False)}
        self._scored = {task.base.name for task in tasks_on_side(experiment, evaluation=True)}
        loose = {task.base.name for task in chosen} - self._trained - self._scored
        self._trained |= loose
        self._scored |= loose

    def of(self, task: TaskSpec, split: str) -> Use:
        source = task.dataset.source
        return Use(
            trained=split == "train" and task.name in self._trained,
            scored=task.name in self._scored and split == source.eval_split_among(source.splits()),
        )
