"""Runs a model over tasks and scores its answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext

from ..errors import EvaluationError, ExperimentError, SourceError, TemplateError
from ..progress import progress
from .answering import Asking, Model, answer
from .metrics import Truth
from .results import Answer, Results, TaskResult, score_task
from .saved_run import SavedAnswers
from .selection import Selection
from .split import EvalExample, EvalSplit

# Large enough to batch by length, and small enough that an interruption loses little.
_EXAMPLES_PER_SAVE = 512
_CHARACTERS_PER_SAVE = 2**24
TASK_PROBLEMS = (SourceError, TemplateError, ExperimentError, EvaluationError)


def evaluate(
    selection: Selection,
    model: Callable[[], Model],
    asking: Asking,
    *,
    saved: SavedAnswers | None = None,
    quiet: bool = False,
) -> Results:
    """Scores each task, even if another fails. `model` is not called if all answers are saved."""
    results = Results()
    splits = selection.open(results)
    total = sum(item.expected_size for item in splits)
    with nullcontext(lambda count: None) if quiet else progress("Evaluating", total) as advance:
        for item in splits:
            try:
                results.tasks.append(_evaluate_split(item, model, asking, saved, advance))
            except TASK_PROBLEMS as error:
                results.failures[item.task.name] = str(error)
    return results


def _evaluate_split(
    split: EvalSplit,
    model: Callable[[], Model],
    asking: Asking,
    saved: SavedAnswers | None,
    advance: Callable[[int], None],
) -> TaskResult:
    known = saved.start(split) if saved else {}
    truths: list[Truth] = []
    answers: list[Answer] = []
    unlabelled = 0
    for chunk in chunks(split):
        labelled = [example for example in chunk if example.labelled]
        unlabelled += len(chunk) - len(labelled)
        # Answers to a secret test set get no score, but can be submitted.
        wanted = labelled or (chunk if saved and split.is_unlabelled else [])
        missing = [example for example in wanted if example.row not in known]
        advance(len(chunk) - len(missing))
        if missing:
            new = answer(model(), split, missing, asking, advance)
            known |= {each.row: each for each in new}
            if saved:
                saved.add(split, missing, new)
        truths += [example.truth for example in labelled]
        answers += [known[example.row] for example in labelled]
    result = score_task(split, truths, answers, unlabelled)
    if saved:
        saved.finish(result)
    return result


def chunks(examples: Iterable[EvalExample]) -> Iterator[list[EvalExample]]:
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
