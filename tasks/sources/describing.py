"""A sheet's `source` cell as a `Source`. Nothing here reads a file."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from .. import settings
from ..errors import SourceError
from .facts import facts_of, read_options_of, repairs_of
from .fallbacks import Fallbacks
from .hub import HubDataset
from .places import DataFolder, FileOrFolder, LocalFiles, NamedFiles
from .source import Source

_PAIR = re.compile(r"\s*(\w[\w.-]*)\s*=\s*(.*?)\s*")
_MANIFEST = re.compile(r"(?:^|(?<=[=;]))\s*manifest:\s*", re.IGNORECASE)
_HUB = re.compile(r"([\w.-]+(?:/[\w.-]+)?)(?:@(\S+))?")


def describe_source(
    dataset: str,
    subset: str | None,
    cell: Any,
    folder: Path,
    overrides: Mapping[str, Any] = MappingProxyType({}),
) -> Source:
    """The source that a sheet's `source` cell means. Relative paths start at `folder`.

    In place of text, it takes a path or rows in memory, or a mapping of splits to either.
    """
    name = f"{dataset}/{subset}" if subset else dataset
    cell = cell.strip() if isinstance(cell, str) else cell
    local: LocalFiles | None = None
    if not isinstance(cell, str):
        local = _given_in_python(name, cell, folder)
    elif names_manifests(cell):
        from .speech import SPEECH_KEYS, Manifests

        local = Manifests.describe(name, _manifests(name, cell, folder), overrides)
        overrides = {key: value for key, value in overrides.items() if key not in SPEECH_KEYS}
    elif cell.lower().startswith("hub:"):
        overrides = {**overrides, **_hub_keys(name, cell)}
    elif _PAIR.fullmatch(cell.split(";")[0]):
        local = NamedFiles(_pairs(name, cell, folder))
    elif cell:
        local = FileOrFolder(_absolute(cell, folder))
    elif root := settings.data_folder():
        local = DataFolder(root / name)
    facts = facts_of(dataset, subset, overrides)
    if stated := (options := read_options_of(facts)).stated():
        if not local or not local.takes_read_options:
            raise SourceError(
                f"{name}: {next(iter(stated))} says how to read a data file, but the dataset's "
                "source names none. Name one, or remove the key."
            )
        local = replace(local, read_options=options)
    hub = HubDataset(
        facts.get("hub", dataset), facts.get("config", subset or None), facts.get("revision")
    )
    return Source(
        name=name,
        hub=hub,
        local=local,
        official_sizes=tuple(facts.get("splits", {}).items()),
        manual=facts.get("manual"),
        chosen_eval_split=facts.get("eval_split"),
        first_rows=tuple(facts.get("first_rows", {}).items()),
        repairs=repairs_of(name, facts),
        fallbacks=_fallbacks(name, hub, facts, overrides),
    )


def names_manifests(cell: object) -> bool:
    """Whether a sheet's `source` cell is that of a speech dataset."""
    return isinstance(cell, str) and bool(_MANIFEST.search(cell))


def _given_in_python(name: str, value: Any, folder: Path) -> LocalFiles:
    if isinstance(value, os.PathLike):
        return FileOrFolder(_absolute(value, folder))
    splits = value if isinstance(value, Mapping) else {"train": value}
    are_paths = {isinstance(each, str | os.PathLike) for each in splits.values()}
    if len(are_paths) != 1:
        raise SourceError(
            f"{name}: give the source some splits, either all as files or all as rows."
        )
    if are_paths.pop():
        return NamedFiles(tuple((split, _absolute(path, folder)) for split, path in splits.items()))
    from .memory import InMemory

    return InMemory.describe(name, {str(split): rows for split, rows in splits.items()})


def _manifests(name: str, cell: str, folder: Path) -> tuple[tuple[str, Path], ...]:
    """A split may be named again, for one more manifest. Without a name it is train."""
    manifests = []
    for part in filter(str.strip, _MANIFEST.sub("", cell).split(";")):
        match = _PAIR.fullmatch(part)
        manifests.append((match[1], match[2]) if match else ("train", part.strip()))
    if not manifests or not all(path for _, path in manifests):
        raise SourceError(
            f"{name}: {cell!r} lacks a path. Write manifest:clips.json, or "
            "manifest:train=a.json;validation=b.json."
        )
    return tuple((split, _absolute(path, folder)) for split, path in manifests)


def _hub_keys(name: str, cell: str) -> dict[str, str]:
    match = _HUB.fullmatch(cell[len("hub:") :].strip())
    if not match:
        raise SourceError(
            f"{name}: {cell!r} is not a Hub id. Write hub:OWNER/NAME or hub:OWNER/NAME@REVISION."
        )
    return {"hub": match[1], "revision": match[2]} if match[2] else {"hub": match[1]}


def _fallbacks(
    name: str, first: HubDataset, facts: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Fallbacks | None:
    if not (ids := facts.get("fallbacks")):
        return None
    if wrong := [each for each in ids if not _HUB.fullmatch(each)]:
        raise SourceError(
            f"{name}: {wrong[0]!r} in fallbacks is not a Hub id. Write OWNER/NAME or "
            "OWNER/NAME@REVISION."
        )
    if not facts.get("splits"):
        raise SourceError(
            f"{name}: fallbacks are checked against the dataset's sizes. Add them, such as "
            "splits = { train = 2490 }."
        )
    # Repositories that the user lists are trusted.
    own = [each.partition("@")[0] for each in overrides.get("fallbacks", ())]
    trusted = [*own, *settings.trusted_copies()]
    return Fallbacks.of(first, ids, facts.get("fallback_columns", ()), trusted)


def _pairs(name: str, cell: str, folder: Path) -> tuple[tuple[str, Path], ...]:
    pairs: dict[str, Path] = {}
    for part in filter(str.strip, cell.split(";")):
        match = _PAIR.fullmatch(part)
        if not match or not match[2]:
            raise SourceError(
                f"{name}: {part.strip()!r} in the source is not split=path. "
                "Write, for example, train=a.csv;validation=b.csv."
            )
        if match[1] in pairs:
            raise SourceError(f"{name}: the source names the split {match[1]!r} twice. Keep one.")
        pairs[match[1]] = _absolute(match[2], folder)
    return tuple(pairs.items())


def _absolute(written: str | os.PathLike[str], folder: Path) -> Path:
    path = Path(written)
    return (folder / (path.expanduser() if path.parts[:1] == ("~",) else path)).absolute()
