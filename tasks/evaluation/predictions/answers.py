"""Scores predictions that were made elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...examples.fingerprints import digest
from ...models.backend import Advance
from ...system.errors import EvaluationError, option
from ..results import Answer, AnswerKey, Results
from ..run import Answerer, evaluate
from ..saved.answers import fails_checksum
from ..saved.folder import FROM_PREDICTIONS, saving_in
from ..saved.results_file import ResultsFile
from ..selection import TaskSelection
from ..split import EvalExample, EvalSplit
from .files import Line, find_files, read_lines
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
    names = sorted(each.name for each in path.iterdir()) if path.is_dir() else []
    with (
        saving_in(out, ResultsFile(str(path), FROM_PREDICTIONS)) if out else nullcontext() as saved
    ):
        results = evaluate(selection, partial(_answerer, path, names, warnings), saved=saved)
    return replace(results, warnings=warnings + (saved.warnings if saved else []))


def _answerer(path: Path, names: list[str], warnings: list[str], split: EvalSplit) -> Answerer:
    files = find_files(path, names, split, warnings)
    with files[0].open("rb") as lines:
        if changed := [number for number, line in enumerate(lines, 1) if fails_checksum(line)]:
            warnings.append(
                f"{files[0]}:{changed[0]}: this answer was edited or damaged after `eval` saved "
                f"it. Such answers ({len(changed):,}) are scored as they stand."
            )
    repeats = _by_repeat([line for file in files for line in read_lines(file)])
    answers: dict[AnswerKey, Answer] = {}
    scored: list[AnswerKey] = []
    if repeats[1:] and split.task.score_eval and split.orders == 1:
        raise repeats[1][0].error(f"its row is repeated. Remove it, or give {option('orders')}.")
    for repeat in range(split.orders if split.orders > 1 else len(repeats)):
        if repeat < split.orders:
            # Only digests are kept, since a split of long documents may not fit in memory.
            examples = [replace(x, inputs=text_digest(x.inputs)) for x in split.in_order(repeat)]
        found = _read_answers(repeats[repeat] if repeat < len(repeats) else [], split, examples)
        answers |= {(row, repeat): replace(each, repeat=repeat) for row, each in found.items()}
        labelled = [example.row for example in examples if example.labelled]
        if absent := [row for row in labelled if row not in found]:
            raise EvaluationError(
                f"{files[0]}: {len(absent):,} of the {len(labelled):,} labelled examples of "
                f"{split.split} have no prediction, the first in row {absent[0]}. Add them."
            )
        scored += [(row, repeat) for row in labelled or found]
    split.samples = len(repeats) if split.orders == 1 else 1

    def answer(split: EvalSplit, asked: list[EvalExample], advance: Advance) -> list[Answer]:
        advance(len(asked))
        return [answers[example.key] for example in asked if example.key in answers]

    return Answerer(answer, digest([(answers[x].prediction, answers[x].scores) for x in scored]))


def _by_repeat(lines: list[Line]) -> list[list[Line]]:
    """Every row's first answer, then its second. They are a list on a line, or repeat a `row`."""
    repeats, seen = defaultdict[int, list[Line]](list, {0: []}), Counter[int]()
    for line in lines:
        record, first = line.record, 0
        said = record.get("prediction")
        texts = said if isinstance(said, list) and set(map(type, said)) == {str} else [said]
        if line.is_saved_answer and type(record.get("repeat")) is int:
            first = record["repeat"]
        elif record.get("row") is not None and (said is not None or "scores" in record):
            first = seen[line.row()]
            seen[line.row()] += len(texts)
        for repeat, text in enumerate(texts, first):
            repeats[repeat].append(replace(line, record=record | {"prediction": text}))
    if len(set(map(len, repeats.values()))) > 1:
        raise repeats[max(repeats)][0].error(
            f"this row has {max(repeats) + 1:,} predictions, and others have fewer. Give each row "
            "equally many."
        )
    return [repeats[repeat] for repeat in sorted(repeats)]


def _read_answers(
    lines: list[Line], split: EvalSplit, examples: list[EvalExample]
) -> dict[int, Answer]:
    """The answers by row. An example that lacks the score of a choice has none."""
    if not lines:
        return {}
    ranks, keys = split.task.score_eval, lines[0].record
    of_choices = ranks and "score" in keys and "scores" not in keys
    slots = list(_slots(examples, of_choices))
    # seqio and exports leave out the rows without a target.
    labelled = list(_slots([example for example in examples if example.labelled], of_choices))
    # An empty line is an empty prediction, except past the last one that is needed.
    said = max((n for n, line in enumerate(lines, 1) if not line.is_blank), default=1)
    if said <= len(labelled) < len(slots) <= len(lines) and labelled != slots[: len(labelled)]:
        raise lines[said].error(
            "the empty lines from here on may be empty predictions, or the file may leave out "
            "the unlabelled rows. Remove them, or give each prediction its 'row' in a .jsonl file."
        )
    lines = lines[: max(said, len(labelled if said <= len(labelled) else slots))]
    joined = join(lines, labelled if len(lines) == len(labelled) else slots, split)
    by_row = defaultdict(list)
    for slot in sorted(joined, key=lambda slot: slot.idx):
        by_row[slot.row].append(joined[slot])
    answers = {}
    for example in examples:
        row, own, truth = example.row, by_row[example.row], example.truth
        options = list(truth.option_texts)
        # Corrected labels change only the references, and a model's tokens only the input.
        saved = own[0].record if own and own[0].is_saved_answer and not own[0].inputs else {}
        if saved and (
            saved["references"] != list(truth.references)
            or (split.task.prompt.template.options and saved.get("option_texts") != options)
        ):
            raise own[0].error(
                f"`eval` saved this for another input and answer than those of row {row} of "
                f"{split.split}. Check the split, the data, the template and {option('orders')}."
            )
        if of_choices and len(own) == len(truth.choices):
            answers[row] = Answer(row, scores=[line.score() for line in own])
        elif own and not ranks:
            text, is_cut = own[0].prediction(), own[0].record.get("unfinished") is True
            answers[row] = Answer(row, text, unfinished=is_cut, reply=own[0].reply)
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
