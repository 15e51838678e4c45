"""Lists the checks of all that is kept under `PROMPTMIX_HOME`."""

from collections.abc import Iterator

from ..sources.arrow.checked_file import blocks_checksum
from ..sources.arrow.file import ArrowFile
from ..system import settings
from ..system.files import PARTIAL_FILES
from ..system.home_cache import record_path
from ..system.manifest import FOLDER_MANIFEST
from ..system.verifying import Check, manifest_checks
from .entry import MANIFEST, EntryManifest
from .inventory import Item, list_items


def home_checks() -> Iterator[Check]:
    home = settings.home()
    for item in sorted(list_items(), key=lambda item: item.kind):
        name = "index of kept rows" if item.kind == "indexes" else "copy of rows"
        if item.kind == "entries":
            yield from _entry(item)
        elif item.kind == "indexes" and item.state == "whole":
            yield Check.of_file(name, item.path)
        elif not item.path.with_suffix(".json").exists():
            yield Check.known(name, item.path, "left-over", "from an interrupted run")
    records = record_path("copies").parent.parent.glob("*/*.json")
    for path in sorted([*records, *home.glob("tokenizers/*.json")]):
        own = Check.of_file(f"note on {path.parent.name}", path)
        # A record that lists files is reported through those files.
        lists = path.parent.name in ("copies", "hub") and not own.run().is_bad
        files = ArrowFile.listed_in(path) if lists else []
        yield from [file.check(f"rows of {file.origin or path.stem}") for file in files] or [own]
    downloads = [*home.glob("templates/v*/[!.]*/"), *home.glob("vocabularies/*/*/[!.]*/")]
    for folder in sorted(downloads):
        name = str(folder.relative_to(home))
        yield from manifest_checks(name, folder / FOLDER_MANIFEST, ["**/*.yaml", "*.model"])


def _entry(entry: Item) -> list[Check]:
    path, label = entry.path / MANIFEST, entry.label
    name = f"{label.task} ({label.split})" if label else entry.path.name
    manifest = EntryManifest.find(path)
    if entry.state == "other version" or not (manifest.is_whole if manifest else path.exists()):
        return [Check.known(name, entry.path, "left-over", entry.state)]
    return manifest_checks(name, path, ["*.arrow", PARTIAL_FILES], blocks_checksum)
