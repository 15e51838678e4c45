"""Which local files hold which split."""

import re
from pathlib import Path

from ..errors import SourceError
from .formats import SUFFIXES

SplitFiles = dict[str, tuple[Path, ...]]

_FILE = re.compile(
    r"(?P<split>.+?)(?:-(?P<shard>\d+)-of-(?P<shards>\d+)(?:-[0-9a-f]+)?)?"
    rf"\.(?P<format>{'|'.join(SUFFIXES)})(?:\.gz)?",
    re.IGNORECASE,
)
*_OTHERS, _LAST = SUFFIXES
_FORMATS = f".{', .'.join(_OTHERS)} or .{_LAST}, with or without .gz"
_USUAL_SPLITS = ("train", "validation", "val", "dev", "test")
# What `datasets` and other tools write beside the data, as .json.
_DESCRIPTIONS = ("dataset_info", "dataset_infos", "dataset_dict", "state", "metadata", "config")


def suffix_of(path: Path) -> str:
    """Such as `csv`, also for a compressed file."""
    if match := _FILE.fullmatch(path.name):
        return match["format"].lower()
    raise SourceError(f"{path}: unknown file type. Use {_FORMATS}.")


def files_at(path: Path) -> SplitFiles:
    """The splits of a file or folder that the user named, which must hold some."""
    if path.is_file():
        return {"train": (path,)}
    if not path.is_dir():
        raise SourceError(f"{path}: no such file or folder. Check the sheet's source column.")
    if files := files_in(path):
        return files
    raise SourceError(f"{path}: no data files here. Name each after its split, with {_FORMATS}.")


def files_in(folder: Path) -> SplitFiles:
    """The splits of a folder, the usual ones first; none if there is no such folder."""
    try:
        names = sorted(path.name for path in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise SourceError(f"{folder}: {error.strerror}. Check the path.") from error
    found: dict[str, list[re.Match[str]]] = {}
    for match in _data_files(names):
        split = match["split"].lower()
        found.setdefault(split if split in _USUAL_SPLITS else match["split"], []).append(match)
    for split, matches in found.items():
        _check_whole(folder, split, matches)
    order = dict.fromkeys([*(split for split in _USUAL_SPLITS if split in found), *found])
    return {split: tuple(folder / match.string for match in found[split]) for split in order}


def _data_files(names: list[str]) -> list[re.Match[str]]:
    """Beside data in another format, a .json file is taken for a description or the raw form."""
    visible = (name for name in names if not name.startswith((".", "~$")))
    matches = list(filter(None, map(_FILE.fullmatch, visible)))
    others = [match for match in matches if match["format"].lower() != "json"]
    return others or [match for match in matches if match["split"].lower() not in _DESCRIPTIONS]


def _check_whole(folder: Path, split: str, matches: list[re.Match[str]]) -> None:
    totals = {int(match["shards"] or 1) for match in matches}
    if len(totals) > 1 or len({match["shard"] for match in matches}) < len(matches):
        names = ", ".join(match.string for match in matches[:4])
        raise SourceError(f"{folder}: the split {split!r} is here twice ({names}). Keep one.")
    if totals != {len(matches)}:
        raise SourceError(
            f"{folder}: the split {split!r} has {len(matches)} of its {totals.pop()} files. "
            "Copy it again."
        )
