"""A dataset's place on this machine: a file, a folder, or a file for each split."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..system.errors import SourceError
from .facts import Repairs
from .formats.options import ReadOptions
from .layout import SplitFiles, files_at, files_in, split_worksheets, suffix_of

if TYPE_CHECKING:
    from .rows import Rows


@dataclass(frozen=True)
class LocalFiles:
    """A subclass says which files hold which split."""

    read_options: ReadOptions = field(default=ReadOptions(), kw_only=True)

    has_audio = False
    takes_read_options = True

    def files(self) -> SplitFiles:
        raise NotImplementedError

    def origin(self) -> str:
        """Where the rows are, for messages. It never raises."""
        raise NotImplementedError

    def is_used(self) -> bool:
        """Whether to read these files. If not, the rows come from the Hub."""
        return True

    def splits(self) -> tuple[str, ...]:
        return tuple(self.files())

    def size(self, split: str) -> int:
        from .copies import count_rows

        return sum(count_rows(path, self._options(split)) for path in self.files()[split])

    def is_on_this_machine(self, split: str) -> bool:
        return all(path.exists() for path in self.files().get(split, ()))

    def address(self, split: str) -> Hashable:
        # One file may hold several tables.
        options = self._options(split)
        parts = filter(None, (options.rows_at, options.worksheet))
        return (*(path.resolve() for path in self.files()[split]), *parts)

    def open(self, split: str, repairs: Repairs) -> "Rows":
        from .copies import arrow_copies
        from .rows import Rows

        paths = self.files()[split]
        copies = partial(arrow_copies, paths, self._options(split))
        return Rows(", ".join(map(str, paths)), copies, repairs)

    def _options(self, split: str) -> ReadOptions:
        files, options = self.files(), self.read_options
        for key in options.stated():
            suffixes = {suffix_of(path) for paths in files.values() for path in paths}
            if not any(key in options.for_format(suffix).stated() for suffix in suffixes):
                raise SourceError(
                    f"{self.origin()}: {key} has no effect on a .{min(suffixes)} file. Remove it."
                )
        if options.worksheet or not files[split][0].is_file():
            return options
        return replace(options, worksheet=split_worksheets(files[split][0]).get(split))


@dataclass(frozen=True)
class FileOrFolder(LocalFiles):
    path: Path

    def files(self) -> SplitFiles:
        if self.read_options.worksheet and self.path.is_file():
            return {"train": (self.path,)}
        return files_at(self.path)

    def origin(self) -> str:
        return str(self.path)

    def is_on_this_machine(self, split: str) -> bool:
        return self.path.exists() and super().is_on_this_machine(split)


class DataFolder(FileOrFolder):
    """The dataset's folder under PROMPTMIX_DATA, which counts only if it holds data."""

    def is_used(self) -> bool:
        try:
            return bool(files_in(self.path))
        except SourceError:
            return True  # Reading it reports what is wrong.


@dataclass(frozen=True)
class NamedFiles(LocalFiles):
    # (split, file) pairs. The files of one split are read in order.
    pairs: tuple[tuple[str, Path], ...]

    def files(self) -> SplitFiles:
        splits = dict.fromkeys(split for split, _ in self.pairs)
        return {name: tuple(p for split, p in self.pairs if split == name) for name in splits}

    def origin(self) -> str:
        return "; ".join(f"{split}={path}" for split, path in self.pairs)
