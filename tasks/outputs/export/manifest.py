"""`promptmix.json`: the finished files of an export, and what each was made from."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ...errors import StoreError
from ..folder import content_of, update_text
from ..provenance import Provenance

MANIFEST = "promptmix.json"
# Raise this when the manifest's layout changes, or the same examples would give other files.
VERSION = 1


@dataclass(frozen=True)
class ExportedSplit:
    # That of the examples in the store.
    fingerprint: str
    rows_fingerprint: str
    size: int
    examples: int
    inputs_tokens: int
    targets_tokens: int
    dropped: dict[str, int]


@dataclass(frozen=True)
class ExportedTask:
    provenance: Provenance
    vocabulary: str
    # Each column's name with its type, as a dataset card gives them.
    features: list[dict[str, str]]
    splits: dict[str, ExportedSplit] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    file_format: str
    tasks: dict[str, ExportedTask] = field(default_factory=dict)

    @classmethod
    def read(cls, out: Path) -> "Manifest | None":
        if (content := content_of(out / MANIFEST)) is None:
            return None
        try:
            manifest = json.loads(content)
            if manifest["format"] == VERSION:
                tasks = {
                    name: ExportedTask(
                        Provenance(**task["provenance"]),
                        task["vocabulary"],
                        task["features"],
                        {split: ExportedSplit(**entry) for split, entry in task["splits"].items()},
                    )
                    for name, task in manifest["tasks"].items()
                }
                return cls(manifest["file_format"], tasks)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise StoreError(
            f"{out / MANIFEST} is damaged, or is not from this version of `promptmix export`. "
            "Delete it and export every task again, or name another folder with --out."
        )

    def write(self, out: Path) -> None:
        text = json.dumps({"format": VERSION, **asdict(self)}, sort_keys=True, indent=1)
        update_text(out / MANIFEST, text + "\n")

    def file(self, task: str, split: str) -> str:
        return f"{task}/{split}.{self.file_format}"
