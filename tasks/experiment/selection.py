"""The tasks that a user's names stand for."""

import fnmatch
import unicodedata
from collections.abc import Iterable

from ..system.errors import ExperimentError, suggest
from .members import why_wrong
from .notices import warn_of_notices
from .specs import ExcludedTask, Experiment, MixtureSpec, RateRule, TaskSpec


def select_tasks(experiment: Experiment, names: Iterable[str]) -> list[TaskSpec]:
    """The tasks of each name, which is a task, a mixture or a glob of either; each once."""
    selected = {task.name: task for name in names for task in _tasks_of(experiment, name)}
    return list(selected.values())


def select_mixture(experiment: Experiment, name: str) -> MixtureSpec:
    """The mixture `name`. For a task or a glob, a new mixture of what it selects.

    Most targets of a twin are wrong choices. So a glob includes twins only if it matches nothing
    else.
    """
    warn_of_notices(experiment)
    if isinstance(name, str) and name in experiment.mixtures:
        return experiment.mixtures[name]
    matched = select_tasks(experiment, [name])
    takes_twins = all(task.score_eval for task in matched)
    takes_wrong = experiment.globs_keep_wrong_prompts or name in experiment.tasks
    left_out = {}
    for task in matched:
        if task.score_eval and not takes_twins:
            left_out[task.name] = ExcludedTask(task.name, "a twin")
        elif not takes_wrong and (wrong := why_wrong(task.prompt.template)):
            left_out[task.name] = ExcludedTask(task.name, wrong)
    tasks = tuple(task for task in matched if task.name not in left_out)
    rate = experiment.glob_rate if len(tasks) > 1 else RateRule("equal")
    return MixtureSpec(name, tasks, rate, tuple(left_out.values()))


def _tasks_of(experiment: Experiment, name: str) -> list[TaskSpec]:
    warn_of_notices(experiment)
    if not isinstance(name, str):
        raise ExperimentError(
            f"A name must be text, not {type(name).__name__}. Give the name first and the "
            "experiment second, or write experiment=."
        )
    if name in experiment.mixtures:
        return _members(experiment, [name])
    if matches := fnmatch.filter(experiment.tasks, unicodedata.normalize("NFC", name)):
        return [experiment.tasks[match] for match in matches]
    if matches := fnmatch.filter(experiment.mixtures, name):
        return _members(experiment, matches)
    raise ExperimentError(
        f"The experiment {experiment.name!r} has no task or mixture {name!r}. "
        f"{suggest(name, [*experiment.mixtures, *experiment.tasks])}"
    )


def _members(experiment: Experiment, mixtures: list[str]) -> list[TaskSpec]:
    if tasks := [task for name in mixtures for task in experiment.mixtures[name].tasks]:
        return tasks
    name, command = mixtures[0], experiment.command("plan", mixtures[0])
    raise ExperimentError(f"The mixture {name!r} has no tasks. `{command}` says why.")
