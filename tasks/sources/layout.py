"""Which local files hold which split."""

import json
import re
from pathlib import Path

from ..system import log
from ..system.errors import SourceError
from ..system.home_cache import cached, record_path
from ..system.text_files import open_text
from .contents import content_hash
from .formats import JSON_SUFFIXES, SUFFIXES, reader
from .formats.tables import read_table

SplitFiles = dict[str, tuple[Path, ...]]

_FILE = re.compile(
    r"(?P<split>.+?)(?:-(?P<shard>\d+)-of-(?P<shards>\d+)(?:-[0-9a-f]+)?)?"
    rf"\.(?P<format>{'|'.join(SUFFIXES)})(?P<packing>\.gz|\.zst)?",
    re.IGNORECASE,
)
*_OTHERS, _LAST = SUFFIXES
_FORMATS = f".{', .'.join(_OTHERS)} or .{_LAST}, with or without .gz or .zst"
# In the order in which one is chosen for evaluation.
HELD_OUT_SPLITS = ("validation", "valid", "val", "dev", "eval", "evaluation", "test")
_USUAL_SPLITS = ("train", *HELD_OUT_SPLITS)
# What `datasets` and other tools write beside the data, as .json.
_DESCRIPTIONS = ("dataset_info", "dataset_infos", "dataset_dict", "state", "metadata", "config")
# In order of preference, after all other formats. A file is ignored if the folder has data in a
# preferred format: it is probably metadata, a cache or the raw data.
_LATER_FORMATS = ("json", "arrow", "xlsx")
_JSON_KEY = re.compile(r'[{,]\s*"([^"\\]+)"\s*:')
_SAMPLE_CHARACTERS = 2**16


def suffix_of(path: Path) -> str:
    """Such as `csv`, also for a compressed file."""
    if match := _FILE.fullmatch(path.name):
        return match["format"].lower()
    raise SourceError(f"{path}: unknown file type. Use {_FORMATS}.")


def files_at(path: Path) -> SplitFiles:
    """The splits of a file or folder that the user named, which must hold some."""
    if path.is_file():
        return dict.fromkeys(split_worksheets(path) or ["train"], (path,))
    if not path.is_dir():
        raise SourceError(f"{path}: no such file or folder. Check the dataset's source.")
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
    visible = [name for name in names if not name.startswith((".", "~$"))]
    if saved := _saved_files(folder):
        # Use the files of `save_to_disk` only if the folder has no other data files.
        visible = [name for name in visible if not name.endswith((".arrow", ".json"))]
    found: dict[str, list[re.Match[str]]] = {}
    for match in _data_files(folder, visible):
        found.setdefault(_split_of(match), []).append(match)
    for split, matches in found.items():
        _check_whole(folder, split, matches)
    files = {split: tuple(folder / match.string for match in found[split]) for split in found}
    if saved and not files:
        return {"train": saved}
    files = files or {name: saved for name in visible if (saved := _saved_files(folder / name))}
    usual = [split for split in _USUAL_SPLITS if split in files]
    return {
        split: files[split]
        for split in dict.fromkeys([*usual, *files])
        if split in usual or not (usual and _is_stray(files[split][0], files[usual[0]][0]))
    }


def split_names(stored: tuple[str, ...]) -> dict[str, str]:
    """The stored split for each name. `train_sft` and `test_sft` also serve as train and test."""
    endings = {split.removeprefix("train") for split in stored if split.startswith("train_")}
    ending, *others = endings & {"_sft"} or endings or {""}
    pairs = {name: name + ending for name in _USUAL_SPLITS if name + ending in stored}
    return ({} if others or "train" in stored else pairs) | {split: split for split in stored}


def split_worksheets(path: Path) -> dict[str, str]:
    """The title of each split's worksheet, if a workbook's several tables are named as splits."""
    if not path.name.lower().endswith((".xlsx", ".xlsx.gz", ".xlsx.zst")):
        return {}
    record = record_path("worksheets", content_hash(path))
    titles = cached(record, lambda: reader("xlsx").table_titles(path))
    by_name = {title.strip().lower(): title for title in titles}
    splits = {split: by_name[split] for split in _USUAL_SPLITS if split in by_name}
    return splits if len(splits) == len(titles) > 1 else {}


def passed_over(place: Path) -> list[str]:
    """The names of a folder's files and subfolders that belong to no split."""
    if not place.is_dir():
        return []
    read = {path.relative_to(place).parts[0] for each in files_in(place).values() for path in each}
    names = {path.name for path in place.iterdir() if not path.name.startswith(".")}
    return sorted(names - read - {f"{name}.json" for name in _DESCRIPTIONS})


def _split_of(match: re.Match[str]) -> str:
    split = match["split"]
    return split.lower() if split.lower() in _USUAL_SPLITS else split


def _saved_files(folder: Path) -> tuple[Path, ...]:
    """The files that `Dataset.save_to_disk` lists here, and not the caches beside them."""
    try:
        listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
        return tuple(folder / Path(each["filename"]).name for each in listed)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return ()


def _data_files(folder: Path, names: list[str]) -> list[re.Match[str]]:
    matches = [
        match
        for match in filter(None, map(_FILE.fullmatch, names))
        if match["format"].lower() != "json" or match["split"].lower() not in _DESCRIPTIONS
    ]

    def rank(match: re.Match[str]) -> int:
        suffix = match["format"].lower()
        return _LATER_FORMATS.index(suffix) if suffix in _LATER_FORMATS else -1

    def is_zst(match: re.Match[str]) -> bool:
        return (match["packing"] or "").lower() == ".zst"

    # Judge by the usual splits, so that labels.csv does not hide train.json.
    best = min(
        map(rank, [m for m in matches if _split_of(m) in _USUAL_SPLITS] or matches), default=0
    )
    unpacked = {(_split_of(m), m["shard"]) for m in matches if rank(m) <= best and not is_zst(m)}
    kept = []
    for match in matches:
        if rank(match) > best:
            _warn_passed_over(folder / match.string, "the folder has data in another format")
        elif is_zst(match) and (_split_of(match), match["shard"]) in unpacked:
            _warn_passed_over(folder / match.string, "another file holds that split")
        else:
            kept.append(match)
    return kept


def _is_stray(path: Path, usual: Path) -> bool:
    """Whether a file, such as a list of ids, shares no column with the file of a usual split."""
    suffixes = {suffix_of(path), suffix_of(usual)}
    if suffixes - {"csv", "tsv", *JSON_SUFFIXES}:
        return False
    try:
        names, usual_names = map(_first_names, (path, usual))
    except SourceError:
        return False  # Reading it reports what is wrong.
    are_tables = suffixes.isdisjoint(JSON_SUFFIXES)
    if are_tables and len(names) == len(usual_names) and not all(map(str.isdigit, names)):
        return False  # Both may lack a header.
    shared = {*map(str.casefold, names)} & {*map(str.casefold, usual_names)}
    if stray := bool(usual_names) and not shared:
        _warn_passed_over(path, f"it has none of the columns of {usual.name}")
    return stray


def _first_names(path: Path) -> tuple[str, ...]:
    """A table's header, or the keys at any depth near the start of a JSON file."""
    if suffix_of(path) not in JSON_SUFFIXES:
        # With the quoting given, only the first lines are read.
        return read_table(path, quoting=True).header
    with open_text(path) as file:
        return tuple(_JSON_KEY.findall(file.read(_SAMPLE_CHARACTERS)))


def _warn_passed_over(path: Path, reason: str) -> None:
    log.warn_once(f"passed over {path}, since {reason}.")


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
