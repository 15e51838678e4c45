"""The guard that stops every command from replacing or deleting a file that is the user's."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from .errors import PromptmixError, option

_FOREIGN = "is not a file that this command wrote"


class OverwriteError(PromptmixError):
    """An output would take the place of a file that is not ours to replace."""


class OverwriteGuard:
    def __init__(self, sources: Iterable[Path] = (), keyword: str = "out") -> None:
        """`sources` are the experiment's data files. `keyword` is the option that names the output.

        `sources` is read only when a file is about to be replaced, so it may be a generator.
        """
        self._sources, self._keyword = sources, keyword

    def check(self, path: Path, is_ours: bool | Callable[[Path], bool]) -> None:
        """Raises unless `path` is free, or promptmix wrote it and no dataset reads it."""
        if path.is_symlink():
            raise self.refusal(path, "is a symbolic link")
        if not path.exists():
            return
        if not path.is_file():
            raise self.refusal(path, "is not a regular file")
        if _identity(path) in self._source_identities:
            raise self.refusal(path, "holds a dataset of this experiment")
        if not (is_ours(path) if callable(is_ours) else is_ours):
            raise self.refusal(path)

    def refusal(self, path: Path | str, cause: str = _FOREIGN) -> OverwriteError:
        return OverwriteError(
            f"{path} {cause}, and would be replaced. Move it away, or name another place with "
            f"{option(self._keyword)}."
        )

    @cached_property
    def _source_identities(self) -> set[tuple[int, int]]:
        return {_identity(path) for path in self._sources if path.exists()}


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell what wrote it."""
    with path.open("rb") as file:
        return file.read(4096)


def _identity(path: Path) -> tuple[int, int]:
    """Equal for all names of a file: through links, and in any case where case is ignored."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino
