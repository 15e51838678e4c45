"""Compares files with their manifest. It needs no datasets and no framework, and writes nothing."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeVar

from . import migrations
from .checksums import is_sealed, stream_checksum, unseal
from .files import LOCAL, Files
from .manifest import FileEntry, Manifest, ManifestError
from .progress import progress

State = Literal["ok", "unverified", "left-over", "missing", "damaged"]

NO_CHECKSUM = "written without a checksum"
# Reading and hashing release the GIL, and shared file systems are fastest with many readers.
_READERS = 8
_Key = TypeVar("_Key")
_Method = Callable[[BinaryIO], str]
_UNLISTED = FileEntry(None, None)


@dataclass(frozen=True)
class Verdict:
    """The state of one file. `name` is the task, dataset or checkpoint that it belongs to."""

    name: str
    path: str
    state: State
    detail: str = ""

    @property
    def is_bad(self) -> bool:
        return self.state in ("damaged", "missing")

    def __str__(self) -> str:
        return f"{self.path} is {self.state}" + (f" ({self.detail})" if self.detail else "")


class Check(NamedTuple):
    # The bytes that it reads, for progress.
    size: int
    run: Callable[[], Verdict]

    @classmethod
    def known(cls, name: str, path: Path | str, state: State, detail: str = "") -> "Check":
        return cls(0, partial(Verdict, name, str(path), state, detail))

    @classmethod
    def of_file(
        cls,
        name: str,
        path: Path,
        entry: FileEntry = _UNLISTED,
        files: Files = LOCAL,
        method: _Method = stream_checksum,
    ) -> "Check":
        """A file with no checksum in `entry` is checked as far as its own format allows."""

        def run() -> Verdict:
            verdict = partial(Verdict, name, files.place(path))
            try:
                if (size := files.size(path)) is None:
                    return verdict("missing")
                if entry.size not in (None, size):
                    return verdict("damaged", f"{size:,} bytes in place of {entry.size:,}")
                with files.open(path) as file:
                    expected = entry.checksum
                    is_sound = method(file) == expected if expected else _is_sound(path, file)
            except OSError as error:
                return verdict("damaged", error.strerror or str(error))
            if is_sound is None:
                return verdict("unverified", NO_CHECKSUM)
            return verdict("ok") if is_sound else verdict("damaged", "its checksum differs")

        return cls(entry.size or 0, run)


def _is_sound(path: Path, file: BinaryIO) -> bool | None:
    """By the file's own checksum. None if it has none."""
    try:
        if path.suffix == ".index":
            return bool(zlib.decompress(file.read()))
        if path.suffix == ".json":
            unseal(content := file.read())
            return is_sealed(content) or None
        return migrations.is_sound_by_its_format(path, file)
    except (ValueError, zlib.error):
        return False


def run_checks(checks: Sequence[Check]) -> list[Verdict]:
    """Runs the checks in parallel, and returns their verdicts in the same order."""
    if not checks:
        return []
    verdicts, pool = [], ThreadPoolExecutor(_READERS)
    try:
        with progress("Verifying", sum(check.size for check in checks)) as advance:
            for check, verdict in zip(checks, pool.map(lambda c: c.run(), checks), strict=True):
                verdicts.append(verdict)
                advance(check.size)
    finally:
        pool.shutdown(cancel_futures=True)
    return verdicts


def find_bad(checks: Mapping[_Key, Check]) -> list[tuple[_Key, Verdict]]:
    verdicts = zip(checks, run_checks(list(checks.values())), strict=True)
    return [(key, verdict) for key, verdict in verdicts if verdict.is_bad]


def manifest_checks(
    name: str | None, path: Path, patterns: Iterable[str] = (), method: _Method = stream_checksum
) -> list[Check]:
    """The checks of the files that the manifest at `path` lists, and of others that match.

    Those others are left over, unless there is no manifest. Without a `name`, each file is named
    after its folder.
    """
    try:
        manifest = Manifest.read(path)
    except ManifestError as error:
        return [Check.known(name or path.name, path, "damaged", str(error))]
    found = {file for pattern in patterns for file in path.parent.glob(pattern) if file.is_file()}
    listed: dict[Path, FileEntry | None] = dict.fromkeys(found, _UNLISTED)
    if manifest:
        listed = {path.parent / file: entry for file, entry in manifest.files.items()}

    def check(file: Path) -> Check:
        owner = name or file.parent.name
        if file not in listed:
            return Check.known(owner, file, "left-over", f"not in {path.name}")
        if entry := listed[file]:
            return Check.of_file(owner, file, entry, method=method)
        return Check.known(owner, file, "missing", "it was never finished")

    return list(map(check, sorted({*listed, *found})))
