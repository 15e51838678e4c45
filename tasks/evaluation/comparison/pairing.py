"""Lines up the runs' answers to one prompt, row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...errors import EvaluationError
from ..results import TaskResult
from ..saved.answers import SavedAnswer
from ..saved.results_file import task_key
from .bootstrap import PairedPrompt
from .measures import SavedTask, find_measure
from .runs import Run


@dataclass
class Unshared:
    """What the runs do not have in common, among the prompts of one dataset."""

    # A prompt's name to why it is left out.
    prompts: dict[str, str] = field(default_factory=dict)
    rows: set[int] = field(default_factory=set)
    # Parts of the recipe, such as the seed of the demonstrations.
    settings: set[str] = field(default_factory=set)


def pair_prompt(
    key: str, scored: Sequence[tuple[Run, TaskResult]], unshared: Unshared
) -> PairedPrompt | None:
    """`key` names the metric. What cannot be paired is added to `unshared`."""
    name = scored[0][1].name
    first, *others = (run.file.data.get(task_key(task), {}) for run, task in scored)
    changed = {part for other in others for part in first if other.get(part) != first[part]}
    if "template" in changed:
        unshared.prompts[name] = "the runs have different templates"
        return None
    tasks = [SavedTask(run, task, run.answers(task)) for run, task in scored]
    measure, known = find_measure(key, tasks)
    rows = [
        row
        for row, saved in sorted(known.answers.items())
        if all(_same_example(saved, task.answers.get(row), "data" in changed) for task in tasks)
    ]
    if not rows:
        unshared.prompts[name] = "the runs have no example in common"
        return None
    truths = [known.answers[row].truth for row in rows]
    measured = [measure(truths, [task.answers[row].answer for row in rows]) for task in tasks]
    if any(key not in each.values for each in measured):
        unshared.prompts[name] = f"{key} has no value on the examples that the runs share"
        return None
    if key not in measured[0].resamplers:
        raise EvaluationError(
            f"{key} cannot be resampled. Compare {next(iter(measured[0].resamplers))} in its place."
        )
    unshared.rows |= {row for task in tasks for row in task.answers}.difference(rows)
    inputs = ({task.answers[row].inputs_checksum for task in tasks} for row in rows)
    if any(len(each) > 1 for each in inputs):
        unshared.settings |= changed & {"seed", "settings"}
    return PairedPrompt(
        rows,
        {row: t.group for row, t in zip(rows, truths, strict=True) if t.group is not None},
        [each.values[key] for each in measured],
        [each.resamplers[key] for each in measured],
        measure.majority(truths),
    )


def _same_example(one: SavedAnswer, other: SavedAnswer | None, other_data: bool) -> bool:
    """Whether two answers are to the same example. If the data differs, the inputs must match."""
    if other is None or (other_data and one.inputs_checksum != other.inputs_checksum):
        return False
    same_choices = one.truth.choices == other.truth.choices or not other.truth.choices
    return same_choices and one.truth.references == other.truth.references
