"""Lists the checks of all that is kept under `PROMPTMIX_HOME`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..examples.index.split_index import decompress_index
from ..sources.arrow.checked_file import SUMS_SUFFIX, kept_checksum
from ..sources.arrow.file import ArrowFile
from ..system import settings
from ..system.checksums import is_sealed, unseal
from ..system.downloads import DAMAGED_SUFFIX
from ..system.files import PARTIAL_SUFFIX
from ..system.home_cache import record_path
from ..system.manifest import FileEntry
from ..system.verifying import NO_CHECKSUM, Check, Verdict, folder_checks, left_overs
from .entry import MANIFEST, EntryManifest, shard_check
from .inventory import Item, list_items


def home_checks() -> Iterator[Check]:
    for item in sorted(list_items(), key=lambda item: item.kind):
        name = "index of kept rows" if item.kind == "indexes" else "copy of rows"
        if item.kind == "entries":
            yield from _entry(item)
        elif item.kind == "indexes" and item.state == "whole":
            yield Check(item.size, partial(_verify, name, item.path, decompress_index))
        elif not item.path.with_suffix(".json").exists():
            yield Check.known(name, item.path, "left-over", "from an interrupted run")
    for record in sorted(record_path("copies").parent.parent.glob("*/*.json")):
        yield from _record(record)
    for path in sorted(settings.home().glob("tokenizers/*.json")):
        yield Check(0, partial(_verify, "tokenizer", path, unseal))
    yield from _downloads()


def _verify(name: str, path: Path, unpack: Callable[[bytes], object]) -> Verdict:
    """For a file that holds its own checksum."""
    try:
        unpack(content := path.read_bytes())
    except (OSError, ValueError) as error:
        return Verdict(name, str(path), "damaged", getattr(error, "strerror", None) or str(error))
    if unpack is unseal and not is_sealed(content):
        return Verdict(name, str(path), "unverified", NO_CHECKSUM)
    return Verdict(name, str(path), "ok")


def _entry(entry: Item) -> Iterator[Check]:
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


def _record(path: Path) -> Iterator[Check]:
    """A record that lists files is reported through those files."""
    verdict = _verify(f"note on {path.parent.name}", path, unseal)
    if verdict.is_bad or path.parent.name not in ("copies", "hub"):
        yield Check(0, lambda: verdict)
    elif files := ArrowFile.listed_in(path):
        for file in files:
            name = f"rows of {file.origin or file.fingerprint}"
            yield from _with_sums(name, file.path, FileEntry(file.size, file.checksum))
    else:
        yield Check.known(verdict.name, path, "damaged", "it describes no file")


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
