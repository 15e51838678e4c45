"""`split_column`: the splits of a file whose rows each name their own."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from ..system.errors import SourceError, suggest
from .facts import Repairs, column_name
from .layout import SplitFiles
from .local import LocalFiles

if TYPE_CHECKING:
    import numpy as np

    from .rows import Rows

_SYNONYMS = {"training": "train", "testing": "test"}


def split_name(value: object) -> str:
    name = "" if value is None else str(value).strip().lower()
    return _SYNONYMS.get(name, name)


@dataclass(frozen=True)
class SplitByColumn(LocalFiles):
    """Divides the split `train` of `whole`. Its other splits stay as they are."""

    whole: LocalFiles
    column: str

    def files(self) -> SplitFiles:
        return self.whole.files()

    def origin(self) -> str:
        return self.whole.origin()

    def splits(self) -> tuple[str, ...]:
        return (*self._parts, *(split for split in self.whole.splits() if split != "train"))

    def size(self, split: str) -> int:
        return len(self._parts[split]) if split in self._parts else self.whole.size(split)

    def is_on_this_machine(self, split: str) -> bool:
        return self.whole.is_on_this_machine("train")

    def address(self, split: str) -> Hashable:
        return self.whole.address("train" if split in self._parts else split), self.column, split

    def open(self, split: str, repairs: Repairs) -> "Rows":
        if split in self._parts:
            return self.whole.open("train", repairs).subset(self._parts[split])
        return self.whole.open(split, repairs)

    @cached_property
    def _parts(self) -> dict[str, "np.ndarray"]:
        import numpy as np

        from .json_columns import python_values

        start, splits = f"{self.origin()}: split_column is {self.column!r}", self.whole.splits()
        if "train" not in splits:
            raise SourceError(f"{start}, but there is no split train to divide. Remove the key.")
        rows, column = self.whole.open("train", Repairs()), column_name(self.column)
        if column not in rows.columns:
            raise SourceError(f"{start}, which it lacks. {suggest(column, rows.columns)}")
        parts = defaultdict(list)
        for row, value in enumerate(python_values(rows.read(0, len(rows), [column])[0], str)):
            parts[split_name(value)].append(row)
        for name, (row, *_) in parts.items():
            if not re.fullmatch(r"\w[\w.-]{,40}", name) or (name != "train" and name in splits):
                raise SourceError(
                    f"{start}, where row {row} has {name!r:.60}. Write a word, such as train or "
                    "test, that no other file has as its split."
                )
        return {name: np.array(numbers) for name, numbers in parts.items()}
