"""Describes where a dataset's rows are. Creating a `Source` does no I/O."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, cast

from ..system.errors import SourceError
from .facts import FirstRows, Repairs
from .hub.place import OnHub
from .layout import HELD_OUT_SPLITS, split_names
from .local import LocalFiles

if TYPE_CHECKING:
    import numpy as np

    from .rows import Rows
    from .speech import Manifests


@dataclass(frozen=True)
class Source:
    """One dataset. It holds all it needs, so another process reads the same rows from it."""

    name: str
    # What is known of the dataset on the Hub, even if its rows are read from local files.
    hub: OnHub
    # Files that are read in place of the Hub.
    local: LocalFiles | None = None
    chosen_eval_split: str | None = None
    aliases: tuple[tuple[str, str], ...] | None = None
    repairs: Repairs = field(default_factory=Repairs)
    first_rows: FirstRows = field(default_factory=FirstRows)
    # How many rows of `train` make a split `validation`, if there is no such split.
    holdout: int = 0
    # If set, each row is a piece of a text, of up to this many characters.
    piece_length: int = 0

    @property
    def place(self) -> LocalFiles | OnHub:
        """Where the rows are read. It names the splits as they are stored."""
        return self.local if self.local and self.local.is_used() else self.hub

    @property
    def speech(self) -> "Manifests | None":
        return cast("Manifests", self.local) if self.is_speech else None

    @property
    def is_speech(self) -> bool:
        return self.local is not None and self.local.has_audio

    def with_splits(self, splits: Mapping[str, str]) -> "Source":
        """A source that offers only the given splits, each under its key."""
        chosen = self.chosen_eval_split
        if chosen not in splits:
            chosen = next((new for new, old in splits.items() if old == chosen), None)
        if self.aliases is not None:
            stored = dict(self.aliases)
            splits = {new: stored[old] for new, old in splits.items() if old in stored}
        return replace(self, aliases=tuple(splits.items()), chosen_eval_split=chosen)

    def splits(self) -> tuple[str, ...]:
        return tuple(self._stored_names())

    def eval_split(self) -> str:
        split = self.eval_split_among(self.splits())
        self._stored_name(split)
        return split

    def eval_split_among(self, splits: tuple[str, ...]) -> str:
        names = (*HELD_OUT_SPLITS, "train")
        usual = (split for name in names for split in splits if split.lower() == name)
        alike = (split for name in names for split in splits if split.startswith(f"{name}_"))
        return self.chosen_eval_split or next(chain(usual, alike, splits))

    def evaluation_splits(self, is_scored: bool) -> list[str]:
        """The splits that a model may be scored on. `train` is one only if it `is_scored`."""
        held_out = (split for split in self.splits() if _purpose(split) in HELD_OUT_SPLITS)
        splits = dict.fromkeys([self.eval_split(), *held_out])
        return [split for split in splits if split != "train" or is_scored]

    def held_out_rows(self, count: int) -> "np.ndarray":
        """Which of the `count` rows of `train` are its validation split, whatever the seed."""
        import numpy as np

        from ..system.randomness import derive_key, permute
        from .pieces import whole_texts

        size = self.holdout if self._is_held_out("validation") else 0
        drawn = permute(np.arange(min(size, count)), count, derive_key("holdout"))
        if size and self.piece_length:
            drawn = whole_texts(self.open("train"), drawn)
        if size and len(drawn) == count:
            whole = ", since each text is held out whole" if self.piece_length else ""
            raise SourceError(
                f"{self.name}: holdout = {size} would leave none of its {count:,} rows to train "
                f"on{whole}. Give this dataset a smaller holdout, or 0."
            )
        return np.sort(drawn)

    def size(self, split: str) -> int:
        """The split's number of rows: the official one for a known Hub dataset, else counted."""
        if self.piece_length and self.is_on_this_machine(split):
            return len(self.open(split))
        if self._is_held_out(split):
            return self.holdout
        size, most = self.place.size(self._stored_name(split)), self._most_rows(split)
        return size if most is None else min(size, most)

    def origin(self) -> str:
        return self.place.origin()

    def is_on_this_machine(self, split: str) -> bool:
        """Whether `open` has the files it needs without a download."""
        split = "train" if self._is_held_out(split) else split
        return self.place.is_on_this_machine(dict(self.aliases or ()).get(split, split))

    def address(self, split: str) -> Hashable:
        """Equal for splits with the same files, even under other repairs or another revision."""
        address = self.place.address(self._stored_name(split))
        return (address, self.holdout) if self._is_held_out(split) else address

    def open(self, split: str) -> "Rows":
        rows, most = self.place.open(self._stored_name(split), self.repairs), self._most_rows(split)
        rows = rows if most is None else rows.first(most)
        if self.piece_length:
            from .pieces import divided

            rows = divided(rows, self.piece_length, f"{self.name} ({self.origin()})")
        return rows.subset(self.held_out_rows(len(rows))) if self._is_held_out(split) else rows

    def _is_held_out(self, split: str) -> bool:
        if not self.holdout or split != "validation":
            return False
        names = self._stored_names()
        return "train" in names and names.get(split) == names["train"]

    def _most_rows(self, split: str) -> int | None:
        return self.first_rows.of(self._stored_name(split), self.place.splits(), self.origin())

    def _stored_names(self) -> dict[str, str]:
        """Maps each available split to its name in the files or on the Hub."""
        stored = self.place.splits()
        if self.aliases is None:
            names = split_names(stored)
        elif not (names := {new: old for new, old in self.aliases if old in stored}):
            raise SourceError(
                f"{self.name} ({self.origin()}) has none of the splits "
                f"{', '.join(old for _, old in self.aliases)}. It has {', '.join(stored)}."
            )
        validates = {*map(_purpose, names)}.intersection(HELD_OUT_SPLITS) - {"test"}
        if self.holdout and "train" in names and not validates:
            return {**names, "validation": names["train"]}
        return names

    def _stored_name(self, split: str) -> str:
        names = self._stored_names()
        if split not in names:
            raise SourceError(
                f"{self.name} ({self.origin()}) has no split {split!r}. "
                f"Use one of {', '.join(names)}."
            )
        return names[split]


def _purpose(split: str) -> str:
    """`test` for `Test` or `test_matched`."""
    return split.lower().partition("_")[0]
