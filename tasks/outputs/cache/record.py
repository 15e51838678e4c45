"""`promptmix.json`: what a task's cache was made from, and which of its files are finished."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ...checksums import seal, unseal
from ...files import PARTIAL_SUFFIX
from ..provenance import Provenance

RECORD = "promptmix.json"
COMPLETED = "COMPLETED"
TFRECORDS = "*.tfrecord-*-of-*"
CACHE_FILES = (TFRECORDS, "info.*.json", "stats.*.json", f".*{PARTIAL_SUFFIX}")
# Raise this when the record's layout changes, or the same examples would give other files.
VERSION = 2
# A folder with an empty file for each task, so that `verify` notices a lost task. A single list
# would be unsafe, since runs that write to the same bucket hold no lock.
TASK_LIST = Path(".promptmix-tasks", "v1")

Stats = dict[str, int]


@dataclass(frozen=True)
class CachedFile:
    size: int
    stats: Stats


@dataclass(frozen=True)
class CachedSplit:
    # The source's rows, of which a template may drop some.
    rows: int
    rows_fingerprint: str
    # The fingerprint of the examples in the store.
    fingerprint: str
    # By name. None stands for a file that is not finished.
    files: dict[str, CachedFile | None]
    # The rows that any task of the dataset keeps, if rates may have to count this split.
    kept_rows: int | None = None


@dataclass(frozen=True)
class CacheRecord:
    provenance: Provenance
    # All the source's splits, cached or not.
    source_splits: tuple[str, ...]
    splits: dict[str, CachedSplit]
    # By file name. They are here because 0.2.0 ignores unknown keys here, but not in `CachedFile`.
    checksums: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, content: bytes) -> "CacheRecord | None":
        """None if it is damaged or of another version."""
        try:
            record = unseal(content)
            if record["format"] != VERSION:
                return None
            splits = {}
            for name, split in record["splits"].items():
                files = {
                    file: entry and CachedFile(**entry) for file, entry in split["files"].items()
                }
                splits[name] = CachedSplit(**split | {"files": files})
            provenance, checksums = Provenance(**record["provenance"]), record.get("checksums", {})
            return cls(provenance, tuple(record["source_splits"]), splits, checksums)
        except (ValueError, KeyError, TypeError, AttributeError):
            return None

    def text(self) -> str:
        in_order = json.loads(json_text({"format": VERSION, **asdict(self)}))
        return seal(in_order).decode()


def description_names(split: str) -> tuple[str, str]:
    """seqio's files of a split's features and of its statistics."""
    return f"info.{split}.json", f"stats.{split}.json"


def json_text(value: object) -> str:
    """Laid out as seqio lays out its own files."""
    return json.dumps(value, sort_keys=True, indent=2) + "\n"


def merge_stats(parts: Iterable[Stats]) -> Stats:
    total: Stats = {}
    for part in parts:
        for name, value in part.items():
            before = total.get(name, 0)
            total[name] = max(before, value) if name.endswith("_max_tokens") else before + value
    return total
