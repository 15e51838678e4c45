"""Which tasks are trained on or scored, which decides how severe a fault in them is."""

from collections.abc import Iterable

from ..experiment.members import why_wrong
from ..experiment.specs import Experiment, MixtureSpec, TaskSpec


def tasks_in_mixtures(experiment: Experiment) -> list[TaskSpec]:
    tasks = (task for mixture in experiment.mixtures.values() for task in mixture.tasks)
    return list({task.name: task for task in tasks}.values())


def wrong_prompts(experiment: Experiment, mixtures: Iterable[MixtureSpec]) -> list[TaskSpec]:
    """The tasks that the mixtures leave out because their prompts are known to be wrong."""
    names = (item.name for mixture in mixtures for item in mixture.left_out)
    tasks = (experiment.tasks[name] for name in names if name in experiment.tasks)
    return [task for task in tasks if why_wrong(task.prompt.template)]


def trained_and_scored(
    experiment: Experiment, chosen: Iterable[TaskSpec]
) -> tuple[set[str], set[str]]:
    """The names of the text tasks on each side. A `chosen` task in no mixture counts as both."""
    trained = {task.base.name for task in experiment.tasks_on_side(evaluation=False)}
    scored = {task.base.name for task in experiment.tasks_on_side(evaluation=True)}
    loose = {task.base.name for task in chosen} - trained - scored
    return trained | loose, scored | loose
