"""What becomes of each row of a split. The stream's order depends on it.

The index lists only the rows that are special: dropped, failing or used in part. To find them it
renders just the rows that the proof cannot vouch for. A column with a value for every example
takes a pass over all rows, and is made when it is first asked for.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from ...prompts.proof import proven_rows
from ...prompts.proof.columns import RowRun
from ...prompts.rows import RowBatch
from ...prompts.shapes.messages import IGNORED, MALFORMED
from ...system import settings
from ...system.errors import SourceError, TemplateError
from ...system.home_cache import read_cached, try_write_cached
from ..fingerprints import FORMAT_VERSION, digest, recipe
from .scan import Scannable, Visitor, scan_in_order

# Source rows that Arrow searches at once.
_SEARCHED_BYTES = 2**25
_SEARCHED_ROWS = 2**16
_NO_ROWS = np.empty(0, np.int64)
_FAILED, _DROPPED, _IGNORED = "failed", "dropped/", "ignored/"
# Raise this when the layout changes, or the same recipe and rows would give other numbers.
_VERSION = 2
_NUMBER = np.dtype("<i8")
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class SplitIndex:
    """A row on which the template fails counts as kept: it fails when its example is read."""

    row_count: int
    # Row numbers in ascending order, under the names that `_Indexer` gives.
    lists: Arrays

    def __len__(self) -> int:
        return self.row_count - len(self.dropped)

    @property
    def dropped_by_reason(self) -> Arrays:
        return self._under(_DROPPED)

    @property
    def ignored(self) -> Arrays:
        """By key of `messages.IGNORED`, the rows whose example lacks something."""
        return self._under(_IGNORED)

    @cached_property
    def dropped(self) -> np.ndarray:
        return np.sort(np.concatenate([_NO_ROWS, *self.dropped_by_reason.values()]))

    @property
    def failing(self) -> int | None:
        """The first row that is known to fail."""
        return int(self.lists[_FAILED][0]) if _FAILED in self.lists else None

    def rows(self, indices: np.ndarray) -> np.ndarray:
        """The rows of the examples at `indices`."""
        return np.asarray(indices + np.searchsorted(self._kept_before, indices, side="right"))

    @cached_property
    def _kept_before(self) -> np.ndarray:
        return np.asarray(self.dropped - np.arange(len(self.dropped)))

    def _under(self, prefix: str) -> Arrays:
        found = self.lists.items()
        return {name.removeprefix(prefix): rows for name, rows in found if name.startswith(prefix)}


def find_indexes(splits: Sequence[Scannable]) -> list[SplitIndex]:
    """For splits that share their rows. Those without a saved index share one pass."""
    paths = [index_path("rows", split) for split in splits]
    known = {path: read_cached(path, unpack_index) for path in paths}
    missing = {path: each for path, each in zip(paths, splits, strict=True) if known[path] is None}
    if missing:
        for path, lists in zip(missing, _scan(list(missing.values()), _Indexer()), strict=True):
            try_write_cached(path, lists, pack_index)
            known[path] = lists
    return [SplitIndex(len(splits[0].rows), known[path]) for path in paths]


def choice_counts(split: Scannable) -> np.ndarray:
    """How many answer choices each example has. A row on which the template fails counts as 1."""
    if (column := read_cached(path := index_path("choices", split), unpack_index)) is None:
        [found] = _scan([split], _ChoiceCounter())
        try_write_cached(path, column := {"choices": found.get("choices", _NO_ROWS)}, pack_index)
    return np.asarray(column["choices"])


_Lists = dict[str, Sequence[int]]


class _Decider(Visitor[Scannable, _Lists]):
    most_bytes, most_rows, isolates_failures = 2**22, 2**11, True

    def names(self, split: Scannable) -> frozenset[str]:
        return split.maker.renderer.deciding_names

    def unreadable(self, rows: range | np.ndarray) -> _Lists:
        return {_FAILED: list(rows)}


class _Indexer(_Decider):
    def visit(self, split: Scannable, batch: RowBatch) -> _Lists:
        rendered = split.maker.renderer.decide(batch)
        return {
            _FAILED: sorted(rendered.failed),
            **{_DROPPED + reason: rows for reason, rows in rendered.dropped_rows.items()},
            **{_IGNORED + reason: rows for reason, rows in rendered.ignored.items()},
        }

    def wanted(self, splits: Sequence[Scannable], rows: range) -> np.ndarray:
        run = RowRun(splits[0].rows, rows, frozenset[str]().union(*map(self.names, splits)))
        wanted = np.ones((len(splits), len(rows)), bool)
        for place, split in enumerate(splits):
            with suppress(SourceError):  # Rendering finds the row that cannot be read.
                wanted[place] = ~proven_rows(split.maker.renderer, run)
        return wanted


class _ChoiceCounter(_Decider):
    def visit(self, split: Scannable, batch: RowBatch) -> _Lists:
        rendered = split.maker.renderer.decide(batch)
        counts = dict(zip(rendered.rows, map(len, rendered.choices), strict=True))
        counts |= dict.fromkeys(rendered.failed, 1)
        return {"choices": [counts[row] for row in sorted(counts)]}

    def unreadable(self, rows: range | np.ndarray) -> _Lists:
        return {"choices": [1] * len(rows)}


def _scan(splits: Sequence[Scannable], visitor: _Decider) -> list[Arrays]:
    """For each split, its lists joined, without the empty ones."""
    label, rows = f"Indexing {splits[0].task.dataset.label}", splits[0].rows
    most_rows = max(1, min(_SEARCHED_ROWS, _SEARCHED_BYTES // rows.row_bytes))
    parts = [defaultdict[str, list[Sequence[int]]](list) for _ in splits]
    for place, visited, result in scan_in_order(label, splits, visitor, most_rows):
        if isinstance(result, TemplateError):
            raise result
        if isinstance(result, SourceError):
            result = visitor.unreadable(visited)
        for name, numbers in result.items():
            if numbers:
                parts[place][name].append(numbers)
    return [
        {name: np.fromiter(chain(*lists), np.int64) for name, lists in own.items()} for own in parts
    ]


def index_path(part: str, split: Scannable) -> Path:
    # Fitting drops no row, and its recipe would load the vocabulary.
    task = replace(split.task, prompt=replace(split.task.prompt, fit_length=0))
    leaves_out = bool(task.dataset.left_out) and split.name == "train"
    text = recipe(task, text_only=True)
    return saved_index_path(digest(FORMAT_VERSION, part, text, split.data_fingerprint, leaves_out))


def saved_index_path(name: str) -> Path:
    return settings.home() / f"index/v{_VERSION}/{name}.index"


def pack_index(arrays: Arrays) -> bytes:
    header = json.dumps({name: len(values) for name, values in arrays.items()}).encode()
    # The gaps between row numbers compress far better than the numbers.
    gaps = (np.diff(values, prepend=0).astype(_NUMBER).tobytes() for values in arrays.values())
    return zlib.compress(b"".join([header, b"\n", *gaps]))


def unpack_index(content: bytes) -> Arrays:
    header, _, body = zlib.decompress(content).partition(b"\n")
    sizes = json.loads(header)
    gaps = np.split(np.frombuffer(body, _NUMBER), np.cumsum([0, *sizes.values()])[1:])
    return dict(zip(sizes, map(np.cumsum, gaps), strict=False))


def drop_warnings(split: Scannable, index: SplitIndex) -> list[str]:
    """Rows that a filter or the template drops on purpose are not mentioned."""
    task, dropped, warnings = split.task, index.dropped_by_reason, []
    if "unlabelled" in dropped and not task.prompt.prints_missing:
        rows = dropped["unlabelled"]
        # Without the task's name, since a dataset's templates mostly drop the same rows.
        warnings.append(
            f"{task.dataset.label} drops {len(rows):,} of its {index.row_count:,} rows in split "
            f"{split.name}, which have no target, first row {rows[0]}."
        )
    if malformed := sorted(dropped.keys() & MALFORMED, key=lambda reason: dropped[reason][0]):
        count = sum(len(dropped[reason]) for reason in malformed)
        unit = "conversations" if task.prompt.shape == "messages" else "rows"
        warnings.append(
            f"{task.name} drops {count:,} of its {index.row_count:,} {unit} as malformed "
            f"({', '.join(malformed)}), first row {dropped[malformed[0]][0]}. "
            "`promptmix check` gives details."
        )
    return warnings + [
        f"{task.name}, {len(index.ignored[reason]):,} of {len(index):,} conversations: {text}"
        for reason, text in IGNORED.items()
        if reason in index.ignored
    ]
