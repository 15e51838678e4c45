"""The fields of a row, shortened so that a long input keeps its template's words.

All fields get the same allowance of characters, so the longest is cut first.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

# A text of this many characters stays whole, since a template may compare it with a label. It is
# also the longest word: text without spaces, such as Chinese, is cut anywhere.
SHORT_TEXT = 32
# A longer list is one field, such as the lines of a dialogue, and loses its last items. In a
# shorter one, such as the options of a question, every item stays.
SHORT_LIST = 16
_WORD_END = re.compile(r"\S(?=\s)")
_LAST_WORD_END = re.compile(r".*\S(?=\s)", re.DOTALL)


class Shorter(NamedTuple):
    # None if the template cannot render the shortened row.
    text: str | None
    # The allowances that are known to give the same row.
    same: range


@dataclass(frozen=True)
class Fields:
    row: dict[str, Any]
    # Gives the input of a shortened row, or None if it cannot.
    render: Callable[[dict[str, Any]], str | None]
    # The input with ever fewer of its own worked examples. These are tried before a field is cut.
    briefer: Sequence[str] = ()
    # For fitting by sentences: the row or parts of it. They are tried in turn.
    stages: Sequence[dict[str, Any]] = ()

    def within(self, allowance: int, most: int) -> Shorter:
        """The input when each field has `allowance` characters, which is less than `most`."""
        bounds = [0, most]
        text = self.render(_shortened(self.row, allowance, bounds))
        return Shorter(text, range(*bounds))

    def lengths(self, inputs: str) -> tuple[int, list[int]]:
        """The longest field's length, and in rising order those that `inputs` seems to print."""
        fields = list(_fields(self.row))
        printed = [length for start, length in fields if start in inputs]
        lengths = sorted(min(each, len(inputs)) for each in printed or [n for _, n in fields])
        return max((length for _, length in fields), default=0), lengths


def _fields(value: Any) -> Iterator[tuple[str, int]]:
    """The start and the length of each field that can be cut."""
    if isinstance(value, str):
        if len(value) > SHORT_TEXT:
            yield value[:SHORT_TEXT].strip(), len(value)
    elif isinstance(value, list) and len(value) > SHORT_LIST:
        yield value[0][:SHORT_TEXT] if isinstance(value[0], str) else "", _item_ends(value)[-1]
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _fields(item)


def _item_ends(items: list[Any]) -> list[int]:
    return list(accumulate(len(str(item)) + 1 for item in items))


def _shortened(value: Any, allowance: int, bounds: list[int]) -> Any:
    """Cuts every field, and narrows `bounds` to the allowances that give the same result."""
    if isinstance(value, str) and len(value) > SHORT_TEXT:
        end, following = _cut_points(value, allowance)
        _narrow(bounds, end if end <= allowance else 0, following)
        return value[:end]
    if isinstance(value, dict):
        return {key: _shortened(item, allowance, bounds) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) > SHORT_LIST:
        ends = [*_item_ends(value), bounds[1]]
        count = max(1, bisect_right(ends, allowance, hi=len(value)))
        _narrow(bounds, ends[count - 1] if count > 1 else 0, ends[count])
        value = value[:count]
    return [_shortened(item, allowance, bounds) for item in value]


def _narrow(bounds: list[int], start: int, stop: int | None) -> None:
    bounds[:] = max(bounds[0], start), bounds[1] if stop is None else min(bounds[1], stop)


def _cut_points(text: str, allowance: int) -> tuple[int, int | None]:
    """Where `text` is cut, and the next allowance that may keep more. Its first word stays."""
    if allowance >= len(text):
        return len(text), None
    if last := _LAST_WORD_END.match(text, max(0, allowance - SHORT_TEXT), allowance + 1):
        return last.end(), _next_end(text, last.end())
    end = max(allowance, _next_end(text, 0))
    return end, end + 1


def _next_end(text: str, start: int) -> int:
    found = _WORD_END.search(text, start, start + SHORT_TEXT + 1)
    return found.end() if found else min(len(text), start + SHORT_TEXT)
