"""Gets each task's answers, from a model or from files, and saves and scores them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

from ..models.backend import Advance
from ..system.errors import EvaluationError, ExperimentError, SourceError, TemplateError
from ..system.progress import progress
from .metrics import Truth, score_predictions, score_rankings
from .results import PER_TOKEN, Answer, Results, TaskResult
from .saved.folder import SavedAnswers
from .selection import TaskSelection
from .split import EvalExample, EvalSplit

# Large enough to batch by length, and small enough that an interruption loses little.
_EXAMPLES_PER_SAVE = 512
_CHARACTERS_PER_SAVE = 2**24
TASK_PROBLEMS = (SourceError, TemplateError, ExperimentError, EvaluationError)


class Answerer(NamedTuple):
    """Where one task's answers come from."""

    answer: Callable[[list[EvalExample], Advance], list[Answer]]
    # A digest of them, if they were made elsewhere.
    predictions: str | None = None


def evaluate(
    selection: TaskSelection,
    answerer_for: Callable[[EvalSplit], Answerer],
    *,
    saved: SavedAnswers | None = None,
    quiet: bool = False,
) -> Results:
    """Scores each task, even if another fails. Only answers that are not saved are asked for."""
    results = Results()
    splits = selection.open(results)
    total = sum(item.expected_size for item in splits)
    with nullcontext(lambda count: None) if quiet else progress("Evaluating", total) as advance:
        for item in splits:
            try:
                results.tasks.append(_evaluate_split(item, answerer_for(item), saved, advance))
            except TASK_PROBLEMS as error:
                results.failures[item.task.name] = str(error)
    return results


def _evaluate_split(
    split: EvalSplit, answerer: Answerer, saved: SavedAnswers | None, advance: Advance
) -> TaskResult:
    known = saved.start(split, answerer.predictions) if saved else {}
    truths: list[Truth] = []
    answers: list[Answer] = []
    unlabelled = 0
    for chunk in _chunks(split):
        labelled = [example for example in chunk if example.labelled]
        unlabelled += len(chunk) - len(labelled)
        # Answers to a secret test set get no score, but can be submitted.
        wanted = labelled or (chunk if saved and split.is_unlabelled else [])
        missing = [example for example in wanted if example.row not in known]
        advance(len(chunk) - len(missing))
        if missing:
            known |= {each.row: each for each in answerer.answer(missing, advance)}
            if saved:
                saved.add(split, [(each, known[each.row]) for each in missing if each.row in known])
        truths += [example.truth for example in labelled]
        answers += [known[example.row] for example in labelled]
    result = _score(split, truths, answers, unlabelled)
    if saved:
        saved.finish(result)
    return result


def _score(
    split: EvalSplit, truths: list[Truth], answers: list[Answer], unlabelled: int
) -> TaskResult:
    """`truths` and `answers` are of the labelled examples."""
    task = split.task
    if task.score_eval:
        scores = score_rankings(truths, [answer.scores or [] for answer in answers])
        if answers and all(answer.tokens for answer in answers):
            per_token = score_rankings(truths, [answer.scores_per_token for answer in answers])
            scores.metrics[PER_TOKEN] = per_token.metrics["accuracy"]
    else:
        scores = score_predictions(task, truths, [answer.prediction or "" for answer in answers])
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
    )


def _chunks(examples: Iterable[EvalExample]) -> Iterator[list[EvalExample]]:
    chunk: list[EvalExample] = []
    characters = 0
    for example in examples:
        chunk.append(example)
        characters += len(example.inputs)
        if len(chunk) == _EXAMPLES_PER_SAVE or characters >= _CHARACTERS_PER_SAVE:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
