"""Finds the example that each prediction answers: by `row`, `idx`, input text, or else order.

A seqio cache and T5X's shards hold the examples in another order than their source.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...system.checksums import checksum
from ...system.errors import EvaluationError
from ..split import EvalSplit
from .files import Line

# The first key of each is seqio's, and holds our own text. Other tools' keys may hold anything,
# such as a prompt after its chat template, so they count only where they equal a text of ours.
_INPUT_KEYS = ("inputs_pretokenized", "inputs", "input", "prompt")
_TARGET_KEYS = ("targets_pretokenized", "targets", "target", "reference")


@dataclass(frozen=True)
class Slot:
    """What needs one line: an example, or one of its choices."""

    row: int
    # The example's position in its split, and then the choice's position if it is one.
    idx: tuple[int, ...]
    # These two are digests.
    inputs: str
    target: str


def text_digest(text: str) -> str:
    return checksum(text.strip().encode(errors="surrogatepass"))


def join(lines: list[Line], slots: Sequence[Slot], split: EvalSplit) -> dict[Slot, Line]:
    """Raises if a line's own text contradicts the place that it gets."""
    of_choices = any(len(slot.idx) > 1 for slot in slots)
    inputs, targets = {slot.inputs for slot in slots}, {slot.target for slot in slots}
    # On a choice's line, another tool's target may be the right choice.
    target_keys = _TARGET_KEYS[:1] if of_choices else _TARGET_KEYS
    for line in lines:
        line.inputs = _known_text(line, _INPUT_KEYS, inputs, split)
        line.target = _known_text(line, target_keys, targets, split)
    is_one_file = lines[0].path == lines[-1].path
    in_order = is_one_file and len(lines) == len(slots)
    if not of_choices and any(line.record.get("row") is not None for line in lines):
        by_row = {slot.row: slot for slot in slots}
        found = [_look_up(line, "row", line.row(), by_row, split) for line in lines]
    elif by_idx := _slots_by_idx(lines, slots, split, of_choices):
        found = [_look_up(line, "idx", line.idx, by_idx, split) for line in lines]
    elif all(line.inputs for line in lines) and not (in_order and all(map(_agrees, lines, slots))):
        found = _by_text(lines, slots, split)
    elif in_order:
        found = list(slots)
    elif is_one_file:
        raise EvaluationError(
            f"{lines[0].path}: it has {len(lines):,} lines, but {split.task.name} has "
            f"{len(slots):,} {'choices' if of_choices else 'examples'} in {split.split}. Give one "
            "line for each, in source order, or check the split."
        )
    else:
        raise EvaluationError(
            f"{lines[0].path}: shards are not in source order, and these do not say which example "
            "each line answers. Keep 'inputs_pretokenized' in them, as T5X does by default."
        )
    joined: dict[Slot, Line] = {}
    for line, slot in zip(lines, found, strict=True):
        if slot in joined:
            raise line.error(f"row {slot.row} is repeated. Give each one prediction.")
        if not _agrees(line, slot):
            raise line.error(
                f"by its place this is the answer to row {slot.row} of {split.split}, but it has "
                "the input or target of another example. Give each line its right 'row', or its "
                "input as 'inputs_pretokenized'."
            )
        joined[slot] = line
    return joined


def _known_text(line: Line, keys: Sequence[str], known: set[str], split: EvalSplit) -> str | None:
    record = line.record
    given = {key: text_digest(record[key]) for key in keys if type(record.get(key)) is str}
    if keys[0] in given and given[keys[0]] not in known:
        raise line.error(
            f"no example of {split.task.name} in {split.split} has these {keys[0]}: "
            f"{record[keys[0]]!r:.60}. Check the split, and that the predictions were made "
            "with this template and these settings."
        )
    return next((digest for digest in given.values() if digest in known), None)


def _agrees(line: Line, slot: Slot) -> bool:
    return line.inputs in (None, slot.inputs) and line.target in (None, slot.target)


def _slots_by_idx(
    lines: list[Line], slots: Sequence[Slot], split: EvalSplit, of_choices: bool
) -> dict[Any, Slot]:
    """A twin's `idx` is a pair. One number is a position or the dataset's own id, if it fits."""
    if any(type(number) is not int for line in lines for number in line.idx):
        return {}
    readings: list[dict[Any, Slot]] = [{slot.idx: slot for slot in slots}]
    if of_choices:
        return readings[0] if all(len(line.idx) == 2 for line in lines) else {}
    if "idx" in (rows := split.reader.rows).columns and len(lines) == len(slots):
        ids = rows.take([slot.row for slot in slots], ["idx"])["idx"].to_pylist()
        own = {(id_,): slot for id_, slot in zip(ids, slots, strict=True) if type(id_) is int}
        readings += [own] * (len(own) == len(slots))
    fitting = [each for each in readings if each.keys() == {line.idx for line in lines}] or [{}]
    if fitting[0] != fitting[-1] and not all(line.inputs for line in lines):
        raise lines[0].error("'idx' may be a position, or the dataset's own. Give each its 'row'.")
    return fitting[0] if fitting[0] == fitting[-1] else {}


def _look_up(line: Line, name: str, key: Any, slots: dict[Any, Slot], split: EvalSplit) -> Slot:
    if key not in slots:
        raise line.error(f"{name} {key!r:.40} gives no example in {split.split}.")
    return slots[key]


def _by_text(lines: list[Line], slots: Sequence[Slot], split: EvalSplit) -> list[Slot]:
    """Examples with the same input are told apart by their targets, if the lines have them."""
    with_target = all(line.target for line in lines)
    alike = defaultdict[object, deque[Slot]](deque)
    for slot in slots:
        alike[slot.inputs, slot.target if with_target else None].append(slot)
    unclear = {key for key, same in alike.items() if len({slot.target for slot in same}) > 1}
    found, first_with = [], dict[object, Line]()
    for line in lines:
        key = line.inputs, line.target if with_target else None
        if not alike[key]:
            raise line.error(
                f"{split.split} has no further example with this input and target. Remove the "
                "line if it is repeated."
            )
        # Which example is which does not matter if their lines are equal.
        if key in unclear and first_with.setdefault(key, line).record != line.record:
            raise line.error(
                "the lines are not in source order, and examples with different targets have "
                "this input. Give each line its 'row', or its 'targets_pretokenized'."
            )
        found.append(alike[key].popleft())
    return found
