"""Checks all that is kept under `PROMPTMIX_HOME`. It needs no sources, and writes nothing."""

from collections.abc import Iterator
from pathlib import Path

from .. import settings
from ..checked_file import SUMS_SUFFIX, kept_checksum, verify_blocks
from ..checksums import Verdict, unseal, verify_folder, verify_sealed
from ..downloads import DAMAGED_SUFFIX
from ..examples.index.files import unpack_index
from ..files import PARTIAL_SUFFIX
from ..sources.arrow.file import ArrowFile
from ..sources.records import record_path
from .inventory import list_entries, list_indexes, list_row_copies
from .stored_split import MANIFEST, StoredSplit

_INTERRUPTED = "from an interrupted run"


def verify_home() -> Iterator[Verdict]:
    """A verdict on each file, as it is read."""
    yield from _store()
    yield from _rows()
    yield from _indexes()
    for path in sorted(settings.home().glob("tokenizers/*.json")):
        yield verify_sealed("tokenizer", path)
    yield from _downloads()


def _store() -> Iterator[Verdict]:
    for entry in list_entries():
        folder, label = entry.path, entry.label
        stored = StoredSplit.described(folder)
        named = label if stored is None else stored
        name = folder.name if named is None else f"{named.task} ({named.split})"
        if entry.state == "other version":
            yield Verdict(name, str(folder), "left-over", "of another version of the store")
        elif (manifest := verify_sealed(name, folder / MANIFEST)).state == "missing":
            yield Verdict(name, str(folder), "left-over", "unfinished")
        elif stored is None:
            yield Verdict(name, manifest.path, "damaged", manifest.detail)
        else:
            yield manifest
            for number, shard in enumerate(stored.shards):
                yield from _with_sums(name, stored.path(number), shard.checksum, shard.size)
            listed = {shard.file for shard in stored.shards}
            for path in sorted([*folder.glob("*.arrow"), *folder.glob(f"*{PARTIAL_SUFFIX}")]):
                if path.name not in listed:
                    yield Verdict(name, str(path), "left-over", "not in the manifest")


def _with_sums(name: str, path: Path, expected: str | None, size: int) -> Iterator[Verdict]:
    yield (verdict := verify_blocks(name, path, expected, size))
    if verdict.state == "ok" and kept_checksum(path) not in (None, expected):
        yield Verdict(name, str(path.with_suffix(SUMS_SUFFIX)), "damaged", "its checksum differs")


def _rows() -> Iterator[Verdict]:
    noted = set()
    for note in sorted(record_path("copies").parent.parent.glob("*/*.json")):
        verdict = verify_sealed(f"note on {note.parent.name}", note)
        files = [] if verdict.state in ("damaged", "missing") else _files_in(note)
        if files is None:
            verdict = Verdict(verdict.name, verdict.path, "damaged", "it describes no file")
        # A record that lists files is reported through those files.
        if not files:
            yield verdict
        for file in files or ():
            name = f"rows of {file.origin or file.fingerprint}"
            yield from _with_sums(name, file.path, file.checksum, file.size)
        noted.add(note.with_suffix(".arrow"))
    for copy in list_row_copies():
        if copy.path not in noted:
            yield Verdict("copy of rows", str(copy.path), "left-over", _INTERRUPTED)


def _files_in(note: Path) -> list[ArrowFile] | None:
    if note.parent.name not in ("copies", "hub"):
        return []
    value = unseal(note.read_bytes())
    records = value if isinstance(value, list) else [value]
    files = [ArrowFile.described(record, note.parent) for record in records]
    return list(filter(None, files)) if all(files) else None


def _indexes() -> Iterator[Verdict]:
    name = "index of kept rows"
    for index in list_indexes():
        if index.state == "unfinished":
            yield Verdict(name, str(index.path), "left-over", _INTERRUPTED)
            continue
        try:
            unpack_index(index.path.read_bytes())
        except (OSError, ValueError) as error:
            yield Verdict(name, str(index.path), "damaged", str(error))
        else:
            yield Verdict(name, str(index.path), "ok")


def _downloads() -> Iterator[Verdict]:
    home = settings.home()
    folders = {
        **{path: f"templates of {path.name}" for path in home.glob("templates/v*/[!.]*/")},
        **{
            path: f"vocabulary of {path.parent.parent.name}/{path.parent.name}"
            for path in home.glob("vocabularies/*/*/[!.]*/")
        },
    }
    for folder, name in sorted(folders.items()):
        if folder.name.endswith(DAMAGED_SUFFIX):
            yield Verdict(name, str(folder), "left-over", "set aside as damaged")
        else:
            yield from verify_folder(name, folder)
