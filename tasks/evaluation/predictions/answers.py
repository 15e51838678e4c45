"""Scores predictions that were made elsewhere."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...examples.fingerprints import digest
from ...models.backend import Advance
from ...outputs.folder import writing_in
from ...system.errors import EvaluationError
from ..results import Answer, Results
from ..run import Answerer, evaluate
from ..saved.answers import fails_checksum
from ..saved.folder import FROM_PREDICTIONS, SavedRun
from ..saved.results_file import ResultsFile
from ..selection import TaskSelection
from ..split import EvalExample, EvalSplit
from .files import find_files, read_lines
from .join import Slot, join, text_digest


def score_files(selection: TaskSelection, path: Path, out: Path | None) -> Results:
    """`path` is the file of a single task, or a folder with a file for each.

    `out` is a folder to save the answers and scores in, as those of a model are.
    """
    if not path.exists():
        raise EvaluationError(f"{path}: there is no such file or folder of predictions.")
    if path.is_file() and len(selection.tasks) != 1:
        raise EvaluationError(
            f"{path} can hold one task's predictions, but {len(selection.tasks)} tasks are named. "
            "Name one task, or a folder with a file for each."
        )
    if out and out.resolve() == path.resolve():
        raise EvaluationError(f"{path} holds the predictions. Save the results in another folder.")
    warnings: list[str] = []
    with writing_in(out) if out else nullcontext():
        saved = SavedRun(out, ResultsFile(str(path), FROM_PREDICTIONS)) if out else None
        results = evaluate(selection, partial(_answerer, path, warnings), saved=saved)
    return replace(results, warnings=warnings + (saved.warnings if saved else []))


def _answerer(path: Path, warnings: list[str], split: EvalSplit) -> Answerer:
    files = find_files(path, split, warnings)
    # Only digests are kept, since a split of long documents may not fit in memory.
    examples = [replace(example, inputs=text_digest(example.inputs)) for example in split]
    answers = _read_answers(files, split, examples)
    with files[0].open("rb") as lines:
        if changed := [number for number, line in enumerate(lines, 1) if fails_checksum(line)]:
            warnings.append(
                f"{files[0]}:{changed[0]}: this answer was edited or damaged after `eval` saved "
                f"it. Such answers ({len(changed):,}) are scored as they stand."
            )
    labelled = [example for example in examples if example.labelled]
    if absent := [example.row for example in labelled if example.row not in answers]:
        raise EvaluationError(
            f"{files[0]}: {len(absent):,} of the {len(labelled):,} labelled examples of "
            f"{split.split} have no prediction, the first in row {absent[0]}. Add them."
        )

    def answer(asked: list[EvalExample], advance: Advance) -> list[Answer]:
        advance(len(asked))
        return [answers[example.row] for example in asked if example.row in answers]

    ordered = [answers[each.row] for each in labelled or examples if each.row in answers]
    return Answerer(answer, digest([(each.prediction, each.scores) for each in ordered]))


def _read_answers(
    files: list[Path], split: EvalSplit, examples: list[EvalExample]
) -> dict[int, Answer]:
    """The answers by row. An example that lacks the score of a choice has none."""
    if not (lines := [line for file in files for line in read_lines(file)]):
        return {}
    ranks, keys = split.task.score_eval, lines[0].record
    of_choices = ranks and "score" in keys and "scores" not in keys
    slots = list(_slots(examples, of_choices))
    # An empty line is an empty prediction, except past the last one that is needed.
    while len(lines) > max(len(slots), 1) and not str(lines[-1].record.get("score")).strip():
        lines.pop()
    # seqio and exports leave out the rows without a target.
    labelled = list(_slots([example for example in examples if example.labelled], of_choices))
    joined = join(lines, labelled if len(lines) == len(labelled) else slots, split)
    by_row = defaultdict(list)
    for slot in sorted(joined, key=lambda slot: slot.idx):
        by_row[slot.row].append(joined[slot])
    answers = {}
    for example in examples:
        row, own, truth = example.row, by_row[example.row], example.truth
        # Corrected labels change only the references, and a model's tokens only the input.
        is_ours = own and {"unfinished", "references"} <= own[0].record.keys()
        if is_ours and not own[0].inputs and own[0].record["references"] != [*truth.references]:
            raise own[0].error(
                f"`eval` saved this for another input and answer than those of row {row} of "
                f"{split.split}. Check the split, the data and the template."
            )
        if of_choices and len(own) == len(truth.choices):
            answers[row] = Answer(row, scores=[line.score() for line in own])
        elif own and not ranks:
            answers[row] = Answer(row, own[0].prediction())
        elif own and not of_choices:
            answers[row] = Answer(row, scores=own[0].scores(len(truth.choices)))
    return answers


def _slots(examples: Iterable[EvalExample], of_choices: bool) -> Iterator[Slot]:
    for position, example in enumerate(examples):
        if of_choices:
            for index, choice in enumerate(example.truth.choices):
                yield Slot(example.row, (position, index), example.inputs, text_digest(choice))
        else:
            yield Slot(example.row, (position,), example.inputs, text_digest(example.target))
