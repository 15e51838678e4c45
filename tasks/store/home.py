"""Lists the checks of all that is kept under `PROMPTMIX_HOME`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import settings
from ..downloads import DAMAGED_SUFFIX
from ..examples.index.files import unpack_index
from ..files import PARTIAL_SUFFIX
from ..manifest import FileEntry
from ..sources.arrow.checked_file import SUMS_SUFFIX, kept_checksum
from ..sources.arrow.file import ArrowFile
from ..sources.records import record_path
from ..verifying import Check, Verdict, folder_checks, left_overs, verify_sealed
from .entry import MANIFEST, EntryManifest, shard_check
from .inventory import list_entries, list_indexes, list_row_copies

_INTERRUPTED = "from an interrupted run"


def home_checks() -> list[Check]:
    tokenizers = sorted(settings.home().glob("tokenizers/*.json"))
    sealed = (Check(0, partial(verify_sealed, "tokenizer", path)) for path in tokenizers)
    return [*_store(), *_rows(), *_indexes(), *sealed, *_downloads()]


def _store() -> Iterator[Check]:
    for entry in list_entries():
        folder, label = entry.path, entry.label
        name = f"{label.task} ({label.split})" if label else folder.name
        manifest = EntryManifest.find(folder / MANIFEST)
        if entry.state == "other version":
            yield Check.known(name, folder, "left-over", "of another version of the store")
        elif manifest and manifest.is_whole:
            for file, recorded in manifest.files.items():
                yield from _with_sums(name, folder / file, recorded or FileEntry(None, None))
            found = {*folder.glob("*.arrow"), *folder.glob(f"*{PARTIAL_SUFFIX}")}
            unlisted = (path for path in found if path.name not in manifest.files)
            yield from left_overs(name, unlisted, f"not in {MANIFEST}")
        elif manifest or not (folder / MANIFEST).exists():
            yield Check.known(name, folder, "left-over", "unfinished")
        else:
            yield Check.known(name, folder / MANIFEST, "damaged", "it cannot be read")


def _with_sums(name: str, path: Path, entry: FileEntry) -> Iterator[Check]:
    yield shard_check(name, path, entry)
    if entry.checksum and kept_checksum(path) not in (None, entry.checksum):
        yield Check.known(name, path.with_suffix(SUMS_SUFFIX), "damaged", "its checksum differs")


def _rows() -> Iterator[Check]:
    noted = set()
    for note in sorted(record_path("copies").parent.parent.glob("*/*.json")):
        verdict = verify_sealed(f"note on {note.parent.name}", note)
        files = [] if verdict.is_bad else _files_in(note)
        if files is None:
            yield Check.known(verdict.name, note, "damaged", "it describes no file")
        # A record that lists files is reported through those files.
        elif not files:
            yield Check.known(verdict.name, note, verdict.state, verdict.detail)
        for file in files or ():
            name = f"rows of {file.origin or file.fingerprint}"
            yield from _with_sums(name, file.path, FileEntry(file.size, file.checksum))
        noted.add(note.with_suffix(".arrow"))
    copies = {copy.path for copy in list_row_copies()}
    yield from left_overs("copy of rows", copies - noted, _INTERRUPTED)


def _files_in(note: Path) -> list[ArrowFile] | None:
    if note.parent.name not in ("copies", "hub"):
        return []
    return ArrowFile.listed_in(note) or None


def _indexes() -> Iterator[Check]:
    name = "index of kept rows"

    def verify(path: Path) -> Verdict:
        try:
            unpack_index(path.read_bytes())
        except (OSError, ValueError) as error:
            return Verdict(name, str(path), "damaged", str(error))
        return Verdict(name, str(path), "ok")

    for index in list_indexes():
        if index.state == "unfinished":
            yield Check.known(name, index.path, "left-over", _INTERRUPTED)
        else:
            yield Check(index.size, partial(verify, index.path))


def _downloads() -> Iterator[Check]:
    home = settings.home()
    names = {path: f"templates of {path.name}" for path in home.glob("templates/v*/[!.]*/")}
    for path in home.glob("vocabularies/*/*/[!.]*/"):
        names[path] = f"vocabulary of {path.parent.parent.name}/{path.parent.name}"
    for folder, name in sorted(names.items()):
        if folder.name.endswith(DAMAGED_SUFFIX):
            yield Check.known(name, folder, "left-over", "set aside as damaged")
        else:
            unverified = Check.known(name, folder, "unverified", "written without checksums")
            yield from folder_checks(name, folder) or [unverified]
