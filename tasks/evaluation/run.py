"""Runs a model over tasks and scores its answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext

from ..errors import EvaluationError, ExperimentError, SourceError, TemplateError
from ..experiment.specs import TaskSpec
from ..models import LanguageModel, SpeechModel
from ..progress import progress
from .metrics import Truth, metric_names
from .results import Answer, Results, TaskResult, score_task
from .saved_run import SavedAnswers
from .split import EvalExample, EvalSplit

# Large enough to batch by length, and small enough that an interruption loses little.
_EXAMPLES_PER_SAVE = 512
_CHARACTERS_PER_SAVE = 2**24
TASK_PROBLEMS = (SourceError, TemplateError, ExperimentError, EvaluationError)


def evaluate(
    tasks: Sequence[TaskSpec],
    model: Callable[[], LanguageModel | SpeechModel],
    *,
    split: str | None = None,
    limit: int | None = None,
    saved: SavedAnswers | None = None,
    quiet: bool = False,
) -> Results:
    """Scores each task, even if another fails. `model` is not called if all answers are saved."""
    results = Results()
    splits = open_splits(tasks, split, limit, results)
    total = sum(item.expected_size for item in splits)
    with nullcontext(lambda count: None) if quiet else progress("Evaluating", total) as advance:
        for item in splits:
            try:
                results.tasks.append(_evaluate_split(item, model, saved, advance))
            except TASK_PROBLEMS as error:
                results.failures[item.task.name] = str(error)
    return results


def open_splits(
    tasks: Sequence[TaskSpec], split: str | None, limit: int | None, results: Results
) -> list[EvalSplit]:
    """Opens each task's split before any long work. Failures are recorded in `results`."""
    splits = []
    for task in tasks:
        try:
            metric_names(task)
            splits.append(EvalSplit(task, split, limit))
        except TASK_PROBLEMS as error:
            results.failures[task.name] = str(error)
    results.warnings += dict.fromkeys(warning for item in splits for warning in item.warnings())
    return splits


def _evaluate_split(
    split: EvalSplit,
    model: Callable[[], LanguageModel | SpeechModel],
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
        missing = [example for example in labelled if example.row not in known]
        advance(len(chunk) - len(missing))
        if missing:
            new = _answer(model(), split, missing, advance)
            known |= {answer.row: answer for answer in new}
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


def _answer(
    model: LanguageModel | SpeechModel,
    split: EvalSplit,
    examples: list[EvalExample],
    advance: Callable[[int], None],
) -> list[Answer]:
    _check_model_suits_task(model, split.task)
    in_turns = isinstance(model, LanguageModel) and model.encoder
    inputs = split.conversations(examples) if in_turns else [each.inputs for each in examples]
    # Decided per task, so that an example whose demonstrations did not fit is prompted like the
    # rest.
    few_shot = split.task.prompt.shots > 0
    if isinstance(model, SpeechModel):
        generated = model.transcribe((split.audio(example.row) for example in examples), advance)
    elif split.task.score_eval:
        choices = [example.truth.choices for example in examples]
        ranked = model.rank(inputs, choices, advance, few_shot)
        return [
            Answer(example.row, scores=item.scores, tokens=item.tokens, truncated=item.truncated)
            for example, item in zip(examples, ranked, strict=True)
        ]
    else:
        generated = model.generate(inputs, advance, few_shot)
    return [
        Answer(example.row, item.text, truncated=item.truncated, unfinished=item.unfinished)
        for example, item in zip(examples, generated, strict=True)
    ]


def _check_model_suits_task(model: LanguageModel | SpeechModel, task: TaskSpec) -> None:
    dataset, is_whisper = task.dataset, isinstance(model, SpeechModel)
    if task.is_speech and not is_whisper:
        raise EvaluationError(
            f"{dataset.label} is a speech dataset, but the model reads only text. Use a Whisper "
            "model, such as openai/whisper-tiny, or score another's answers with --predictions."
        )
    if is_whisper and not task.is_speech:
        raise EvaluationError(
            f"{dataset.label} has no audio, and a Whisper model reads no text. "
            "Use a text model, such as google/flan-t5-small, or name only speech tasks."
        )
    if is_whisper and task.score_eval:
        raise EvaluationError(
            f"A Whisper model only transcribes, so it cannot rank the choices of {dataset.label}. "
            "Name tasks whose target is the transcript, or score answers with --predictions."
        )
