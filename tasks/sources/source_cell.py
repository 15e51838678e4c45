"""A sheet's `source` cell as a `Source`. Nothing here reads a file."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec

from ..system import settings
from ..system.errors import SourceError
from .facts import FirstRows, facts_of, repairs_of
from .formats.options import ReadOptions
from .hub.dataset import HubDataset
from .hub.place import OnHub
from .local import DataFolder, FileOrFolder, LocalFiles, NamedFiles
from .source import Source
from .split_column import SplitByColumn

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

        local = Manifests.describe(name, _pairs(name, cell, folder), overrides)
        overrides = {key: value for key, value in overrides.items() if key not in SPEECH_KEYS}
    elif cell.lower().startswith("hub:"):
        repository, revision = _hub_id(name, cell[len("hub:") :])
        overrides = {**overrides, "hub": repository, **({"revision": revision} if revision else {})}
    elif _PAIR.fullmatch(cell.split(";")[0]):
        local = NamedFiles(_pairs(name, cell, folder))
    elif cell:
        local = FileOrFolder(_absolute(cell, folder))
    elif root := settings.data_folder():
        local = DataFolder(root / name)
    facts = facts_of(dataset, subset, overrides)
    if local and (stated := (options := msgspec.convert(facts, ReadOptions)).stated()):
        if not local.takes_read_options:
            raise SourceError(
                f"{name}: {next(iter(stated))} says how to read a data file, but the dataset's "
                "source names none. Name one, or remove the key."
            )
        local = replace(local, read_options=options)
    if column := facts.get("split_column"):
        if not local or local.has_audio:
            raise SourceError(f"{name}: split_column needs a data file as the source. Name one.")
        local = SplitByColumn(local, column)
    return Source(
        name=name,
        hub=_on_hub(dataset, subset, facts, overrides),
        local=local,
        chosen_eval_split=facts.get("eval_split"),
        first_rows=_first_rows(facts),
        repairs=repairs_of(name, facts),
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


def _pairs(name: str, cell: str, folder: Path) -> tuple[tuple[str, Path], ...]:
    """A split may have several manifests, and one without a split's name is for train."""
    is_speech, pairs = names_manifests(cell), list[tuple[str, Path]]()
    example = f"{'manifest:' if is_speech else ''}train=a.json;validation=b.json"
    for part in [*filter(str.strip, _MANIFEST.sub("", cell).split(";"))] or [""]:
        match = _PAIR.fullmatch(part)
        split, path = match.groups() if match else ("train", part.strip())
        if not path or not (match or is_speech):
            raise SourceError(
                f"{name}: {part.strip() or cell!r} in the source is not split=path. "
                f"Write, for example, {example}."
            )
        if split in dict(pairs) and not is_speech:
            raise SourceError(f"{name}: the source names the split {split!r} twice. Keep one.")
        pairs.append((split, _absolute(path, folder)))
    return tuple(pairs)


def _hub_id(name: str, written: str) -> tuple[str, str | None]:
    """The repository and the revision."""
    if not (match := _HUB.fullmatch(written.strip())):
        raise SourceError(
            f"{name}: {written!r} is not a Hub id. Write OWNER/NAME or OWNER/NAME@REVISION."
        )
    return match[1], match[2]


def _on_hub(
    dataset: str, subset: str | None, facts: Mapping[str, Any], overrides: Mapping[str, Any]
) -> OnHub:
    name, config = f"{dataset}/{subset}" if subset else dataset, facts.get("config", subset or None)
    copies = [_hub_id(name, each) for each in facts.get("fallbacks", ())]
    if copies and not facts.get("splits"):
        raise SourceError(
            f"{name}: fallbacks are checked against the dataset's sizes. Add them, such as "
            "splits = { train = 2490 }."
        )
    # Repositories that the user lists are trusted.
    trusted = dict(copies) if "fallbacks" in overrides else settings.trusted_copies()
    return OnHub(
        name=name,
        dataset=HubDataset(
            repository=facts.get("hub", dataset),
            config=config,
            revision=facts.get("revision"),
            read_options=msgspec.convert(facts, ReadOptions),
            first_rows=_first_rows(facts),
        ),
        official_sizes=tuple(facts.get("splits", {}).items()),
        manual=facts.get("manual"),
        fallbacks=tuple(HubDataset(each, config, revision) for each, revision in copies),
        fallback_columns=tuple(facts.get("fallback_columns", ())),
        trusted=frozenset(each for each, _ in copies if each in trusted),
    )


def _first_rows(facts: Mapping[str, Any]) -> FirstRows:
    counts = facts.get("first_rows", {})
    return FirstRows(counts if isinstance(counts, int) else tuple(counts.items()))


def _absolute(written: str | os.PathLike[str], folder: Path) -> Path:
    path = Path(written)
    return (folder / (path.expanduser() if path.parts[:1] == ("~",) else path)).absolute()
