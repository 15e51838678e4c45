"""Where a dataset's rows are, as a value that costs nothing to make."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from .. import settings
from ..errors import SourceError
from .facts import Repairs, facts_of, repairs_of
from .hub import HubDataset
from .layout import SplitFiles, files_at, files_in

if TYPE_CHECKING:
    from .rows import Rows
    from .speech import Speech

_EVAL_SPLITS = ("validation", "val", "dev", "test", "train")
_PAIR = re.compile(r"\s*(\w[\w.-]*)\s*=\s*(.*?)\s*")
_MANIFEST = re.compile(r"(?:^|(?<=[=;]))\s*manifest:\s*", re.IGNORECASE)
_HUB = re.compile(r"([\w.-]+(?:/[\w.-]+)?)(?:@(\S+))?")


@dataclass(frozen=True)
class Source:
    """One dataset. It holds all it needs, so another process reads the same rows from it."""

    name: str
    hub: HubDataset
    path: Path | None = None
    pairs: tuple[tuple[str, Path], ...] = ()
    data_folder: Path | None = None
    official_sizes: tuple[tuple[str, int], ...] = ()
    manual: str | None = None
    chosen_eval_split: str | None = None
    aliases: tuple[tuple[str, str], ...] | None = None
    repairs: Repairs = field(default_factory=Repairs)
    speech: "Speech | None" = None

    @property
    def is_speech(self) -> bool:
        return self.speech is not None

    def with_splits(self, splits: Mapping[str, str]) -> "Source":
        """A source that offers only the given splits, each under its key."""
        chosen = self.chosen_eval_split
        if chosen not in splits:
            chosen = next((new for new, old in splits.items() if old == chosen), None)
        if self.aliases is not None:
            stored = dict(self.aliases)
            splits = {new: stored[old] for new, old in splits.items() if old in stored}
        return replace(self, aliases=tuple(splits.items()), chosen_eval_split=chosen)

    def splits(self) -> tuple[str, ...]:
        return tuple(self._stored_names(self._files()))

    def eval_split(self) -> str:
        split = self.eval_split_among(self.splits())
        self._stored_name(split, self._files())
        return split

    def eval_split_among(self, splits: tuple[str, ...]) -> str:
        usual = next((split for split in _EVAL_SPLITS if split in splits), splits[0])
        return self.chosen_eval_split or usual

    def size(self, split: str) -> int:
        """The split's number of rows: the official one for a known Hub dataset, else counted."""
        files = self._files()
        stored = self._stored_name(split, files)
        if self.speech:
            from .speech_rows import count_clips

            return count_clips(files[stored], self.speech.options)
        if files:
            from .copies import count_rows

            return sum(map(count_rows, files[stored]))
        return dict(self.official_sizes)[stored] if self.official_sizes else len(self.open(split))

    def origin(self) -> str:
        if self.speech:
            return "manifest:" + "; ".join(f"{name}={path}" for name, path in self.speech.manifests)
        if self.pairs:
            return "; ".join(f"{split}={path}" for split, path in self.pairs)
        if self.path:
            return str(self.path)
        if self.data_folder:
            try:
                if files_in(self.data_folder):
                    return str(self.data_folder)
            except SourceError:
                return str(self.data_folder)
        return "manual download" if self.manual else str(self.hub)

    def is_on_this_machine(self, split: str) -> bool:
        """Whether `open` has the files it needs without a download."""
        if self.path and not self.path.exists():
            return False
        stored = dict(self.aliases or ()).get(split, split)
        if files := self._files():
            return all(path.exists() for path in files.get(stored, ()))
        return self.hub.is_downloaded(stored)

    def open(self, split: str) -> "Rows":
        from .copies import arrow_copy
        from .rows import Rows

        files = self._files()
        stored = self._stored_name(split, files)
        if self.speech:
            from .speech_rows import SpeechRows

            return SpeechRows(files[stored], self.speech, self.repairs)
        if files:
            parts = [arrow_copy(path) for path in files[stored]]
            return Rows(", ".join(map(str, files[stored])), parts, self.repairs)
        if self.manual:
            folder = self.data_folder or f"$PROMPTMIX_DATA/{self.name}"
            raise SourceError(
                f"{self.name} needs a manual download. {self.manual} Put the files in {folder}, "
                "or name their folder in the sheet's source column."
            )
        return Rows(f"{self.hub}, split {stored}", self.hub.download(stored), self.repairs)

    def _files(self) -> SplitFiles:
        """The local files of each split; none if the rows are on the Hub."""
        if self.speech:
            return self.speech.files()
        if self.pairs:
            return {split: (path,) for split, path in self.pairs}
        if self.path:
            return files_at(self.path)
        return files_in(self.data_folder) if self.data_folder else {}

    def _stored_names(self, files: SplitFiles) -> dict[str, str]:
        """Each split on offer, with its name in the files or on the Hub."""
        stored = tuple(files or dict(self.official_sizes) or self.hub.splits())
        if self.aliases is None:
            return {split: split for split in stored}
        if offered := {new: old for new, old in self.aliases if old in stored}:
            return offered
        raise SourceError(
            f"{self.name} ({self.origin()}) has none of the splits "
            f"{', '.join(old for _, old in self.aliases)}. It has {', '.join(stored)}."
        )

    def _stored_name(self, split: str, files: SplitFiles) -> str:
        names = self._stored_names(files)
        if split not in names:
            raise SourceError(
                f"{self.name} ({self.origin()}) has no split {split!r}. "
                f"Use one of {', '.join(names)}."
            )
        return names[split]


def describe_source(
    dataset: str,
    subset: str | None,
    cell: str,
    folder: Path,
    overrides: Mapping[str, Any] = MappingProxyType({}),
) -> Source:
    """The source that a sheet's `source` cell means. Relative paths start at `folder`."""
    name = f"{dataset}/{subset}" if subset else dataset
    cell = cell.strip()
    path = data_folder = speech = None
    pairs: tuple[tuple[str, Path], ...] = ()
    if names_manifests(cell):
        from .speech import SPEECH_KEYS, Speech

        speech = Speech.describe(name, _manifests(name, cell, folder), overrides)
        overrides = {key: value for key, value in overrides.items() if key not in SPEECH_KEYS}
    elif cell.lower().startswith("hub:"):
        overrides = {**overrides, **_hub_keys(name, cell)}
    elif _PAIR.fullmatch(cell.split(";")[0]):
        pairs = _pairs(name, cell, folder)
    elif cell:
        path = _absolute(cell, folder)
    elif root := settings.data_folder():
        data_folder = root / name
    facts = facts_of(dataset, subset, overrides)
    return Source(
        name=name,
        hub=HubDataset(
            facts.get("hub", dataset), facts.get("config", subset or None), facts.get("revision")
        ),
        path=path,
        pairs=pairs,
        data_folder=data_folder,
        official_sizes=tuple(facts.get("splits", {}).items()),
        manual=facts.get("manual"),
        chosen_eval_split=facts.get("eval_split"),
        repairs=repairs_of(name, facts),
        speech=speech,
    )


def names_manifests(cell: str) -> bool:
    """Whether a sheet's `source` cell is that of a speech dataset."""
    return bool(_MANIFEST.search(cell))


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


def _absolute(written: str, folder: Path) -> Path:
    path = Path(written)
    return (folder / (path.expanduser() if path.parts[:1] == ("~",) else path)).absolute()
