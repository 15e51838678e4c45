"""Gets each task's answers, from a model or from files, and saves and scores them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

from ..errors import EvaluationError, ExperimentError, SourceError, TemplateError
from ..models.backend import Advance
from ..progress import progress
from .metrics import Truth
from .results import Answer, Results, TaskResult, score_task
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
            new = {each.row: each for each in answerer.answer(missing, advance)}
            known |= new
            if saved:
                saved.add(split, missing, new)
        truths += [example.truth for example in labelled]
        answers += [known[example.row] for example in labelled]
    result = score_task(split, truths, answers, unlabelled)
    if saved:
        saved.finish(result)
    return result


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
