"""Gets each task's answers, from a model or from files, and saves and scores them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..models.backend import Advance
from ..sources.formats.batching import batched
from ..system.errors import EvaluationError, ExperimentError, SourceError, TemplateError
from ..system.progress import progress
from .measures import measure
from .metrics import Truth
from .metrics.scoring import all_measured, summarise
from .results import Answer, Results, TaskResult
from .saved.folder import SavedRun
from .selection import TaskSelection
from .split import EvalExample, EvalSplit

# Large enough to batch by length, and small enough that an interruption loses little.
_EXAMPLES_PER_SAVE = 512
TASK_PROBLEMS = (SourceError, TemplateError, ExperimentError, EvaluationError)


class Answerer(NamedTuple):
    """Where one task's answers come from."""

    answer: Callable[[EvalSplit, list[EvalExample], Advance], Iterable[Answer]]
    # A digest of them, if they were made elsewhere.
    predictions: str | None = None


def evaluate(
    selection: TaskSelection,
    answerer_for: Callable[[EvalSplit], Answerer],
    *,
    saved: SavedRun | None = None,
    quiet: bool = False,
) -> Results:
    """Scores each task, even if another fails. Only answers that are not saved are asked for."""
    results = Results()
    splits = selection.open(results)
    total = sum(item.expected_size for item in splits)
    with progress("Evaluating", total, shown=not quiet) as advance:
        for item in splits:
            try:
                results.tasks.append(_evaluate_split(item, answerer_for(item), saved, advance))
            except TASK_PROBLEMS as error:
                results.failures[item.task.name] = str(error)
    return results


def _evaluate_split(
    split: EvalSplit, answerer: Answerer, saved: SavedRun | None, advance: Advance
) -> TaskResult:
    known = saved.start(split, answerer.predictions) if saved else {}
    repeats: list[list[tuple[Truth, Answer]]] = [[] for _ in range(split.repeats)]
    unlabelled = 0
    for ordered in map(split.in_order, range(split.orders)):
        for chunk in batched(((each, len(each.inputs)) for each in ordered), _EXAMPLES_PER_SAVE):
            labelled = [example for example in chunk if example.labelled]
            unlabelled += sum(not (each.labelled or each.repeat) for each in chunk)
            # Answers to a secret test set get no score, but can be submitted.
            wanted = labelled or (chunk if saved and split.is_unlabelled else [])
            missing = [example for example in wanted if example.key not in known]
            advance(len(chunk) - len(missing))
            try:
                for answer in answerer.answer(ordered, missing, advance) if missing else ():
                    known[answer.key] = answer
            finally:  # Keep what a server gave before it was lost.
                if saved and (new := [(x, known[x.key]) for x in missing if x.key in known]):
                    saved.add(split, new)
            for example in labelled:
                repeats[example.repeat].append((example.truth, known[example.key]))
    result = _score(split, repeats, unlabelled)
    if saved:
        saved.finish(result)
    return result


def _score(
    split: EvalSplit, repeats: list[list[tuple[Truth, Answer]]], unlabelled: int
) -> TaskResult:
    task, scoring = split.task, split.scoring
    attempts = list(map(scoring.attempts, repeats))
    measured = all_measured(task, measure(scoring, attempts, split.orders > 1))
    scores = summarise(attempts, measured, len(repeats[0]) + unlabelled)
    answers = [answer for repeat in repeats for _, answer in repeat]
    return TaskResult(
        name=task.name,
        dataset=task.dataset.label,
        split=split.split,
        method="rank" if task.score_eval else "generate",
        examples=scores.scored,
        metrics=scores.metrics,
        standard_error=scores.standard_error,
        chance=scores.chance,
        majority=scores.majority,
        unlabelled=unlabelled,
        no_gold=scores.no_gold,
        truncated=sum(answer.truncated for answer in answers),
        unparsable=scores.unparsable,
        unfinished=sum(answer.unfinished for answer in answers),
        dropped=dict(split.dropped),
        fitted=split.fitted,
        impossible=split.impossible,
        shots=task.prompt.shots,
        errors={key: score.error for key, score in measured.items() if score.error is not None},
        samples=split.samples,
        orders=split.orders,
    )
