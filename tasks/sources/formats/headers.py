"""Whether the row that heads a table holds names, or is itself data."""

import re
from collections.abc import Sequence
from statistics import median_low

SAMPLE_ROWS = 200

# Not 007 or +1, which would print differently. 1.0 is how pandas writes 1 in a column with gaps.
INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_MAX_CLASSES = 20
_SENTENCE_WORDS = 6
_STOPS = tuple(".?!。\uff1f\uff01")


def sign_of_data(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str | None:
    """Evidence that `header` is really a row of data, for an error message, or None."""
    if any(map(INTEGER.fullmatch, (*header[:1], *header[-1:]))):
        return "a number where a column's name should be"
    columns = _columns(header, rows)
    for name, values in columns:
        if name in values and len(set(values)) <= min(_MAX_CLASSES, len(values) - 1):
            return f"{name[:40]!r}, which is also a value of its column"
    named = has_names(header, rows)
    for name, values in columns:
        alike = _is_sentence(name) or (_NUMBER.fullmatch(name) and not name.isdigit())
        stops = sum(value.endswith(".") for value in values)
        if alike and (not named or (name.endswith(".") and 2 * stops > len(values))):
            return f"{name[:40]!r}, which is like the values under it"
    if not named and len(columns) > 1 and all(_ends_alike(*column) for column in columns):
        return f"{columns[0][0][:40]!r}, which is like the values under it"
    if not columns and (text := next(filter(_is_sentence, filter(None, header)), None)):
        return f"the sentence {text[:40]!r}, and no row under it"
    return None


def has_names(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether a cell of `header` is plainly of another kind than the values under it."""
    return any(_stands_out(name, values) for name, values in _columns(header, rows))


def _columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[tuple[str, list[str]]]:
    data = [row for cells in rows if (row := [cell.strip() for cell in cells]) != list(header)]
    columns = ((name, [row[at] for row in data if row[at]]) for at, name in enumerate(header))
    return [(name, values) for name, values in columns if name and values]


def _stands_out(name: str, values: list[str]) -> bool:
    words = [len(value.split()) for value in values]
    many = len(values) >= _MAX_CLASSES
    return (
        (all(value.lstrip("-")[:1].isdigit() for value in values) and name[0].isalpha())
        or (name.isascii() and name.isidentifier() and min(words) > 1 and median_low(words) > 2)
        or (many and len(set(values)) <= len(values) // 10 and name not in values)
        # A survey: the header has questions, and the rows have answers.
        or (name.endswith("?") and not any("?" in value for value in values))
    )


def _ends_alike(name: str, values: list[str]) -> bool:
    """Whether the name and most values end like sentences. This catches very short sentences."""
    return name.endswith(_STOPS) and 2 * sum(v.endswith(_STOPS) for v in values) > len(values)


def _is_sentence(text: str) -> bool:
    words = len(text.split())
    ends = text[-1] in "。\uff1f\uff01" or (words > 2 and text[-1] in ".?!")
    return ends or words >= _SENTENCE_WORDS
