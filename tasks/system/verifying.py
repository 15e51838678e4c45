"""Compares files with their manifest. It needs no datasets and no framework, and writes nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeVar

from . import migrations
from .checksums import stream_checksum
from .files import LOCAL, Files
from .manifest import FOLDER_MANIFEST, FileEntry, Manifest, ManifestError
from .progress import progress

State = Literal["ok", "unverified", "left-over", "missing", "damaged"]

NO_CHECKSUM = "written without a checksum"
# Reading and hashing release the GIL, and shared file systems are fastest with many readers.
_READERS = 8
_Key = TypeVar("_Key")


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
    def of_file(cls, name: str, path: Path, entry: FileEntry, files: Files = LOCAL) -> "Check":
        return cls(entry.size or 0, partial(verify_file, name, path, entry, files))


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


def verify_file(
    name: str,
    path: Path,
    entry: FileEntry,
    files: Files = LOCAL,
    method: Callable[[BinaryIO], str] = stream_checksum,
) -> Verdict:
    verdict = partial(Verdict, name, files.place(path))
    try:
        if (size := files.size(path)) is None:
            return verdict("missing")
        if entry.size not in (None, size):
            return verdict("damaged", f"{size:,} bytes in place of {entry.size:,}")
        with files.open(path) as file:
            if entry.checksum is None:
                return verdict(*migrations.verify_without_checksum(path, file, size))
            if method(file) != entry.checksum:
                return verdict("damaged", "its checksum differs")
    except OSError as error:
        return verdict("damaged", error.strerror or str(error))
    return verdict("ok")


def manifest_checks(
    name: str | None, path: Path, patterns: Iterable[str] = (), within: str | None = None
) -> list[Check]:
    """The checks of the files that the manifest at `path` lists. None if there is no manifest.

    An unlisted file that matches one of `patterns` is reported as left over. Without a `name`, each
    file is named after its folder. `within` keeps only the files of that subfolder.
    """
    try:
        if (manifest := Manifest.read(path)) is None:
            return []
    except ManifestError as error:
        return [Check.known(name or path.name, path, "damaged", str(error))]
    listed = {path.parent / file: entry for file, entry in manifest.files.items()}
    found = {file for pattern in patterns for file in path.parent.glob(pattern)}

    def check(file: Path) -> Check:
        owner = name or file.parent.name
        if file not in listed:
            return Check.known(owner, file, "left-over", f"not in {path.name}")
        if entry := listed[file]:
            return Check.of_file(owner, file, entry)
        return Check.known(owner, file, "missing", "it was never finished")

    return [check(file) for file in sorted({*listed, *found}) if within in (None, file.parent.name)]


def folder_checks(name: str, folder: Path, unlisted: Iterable[Path] = ()) -> list[Check]:
    """For a model or a download. If it has no manifest, the files `unlisted` are checked."""
    return manifest_checks(name, folder / FOLDER_MANIFEST) or [
        Check.of_file(name, path, FileEntry(path.stat().st_size, None))
        for path in sorted(filter(Path.is_file, unlisted))
    ]


def left_overs(name: str, paths: Iterable[Path], detail: str) -> list[Check]:
    return [Check.known(name, path, "left-over", detail) for path in sorted(paths)]
