"""`promptmix.json`: the finished files of an export, and what each was made from."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...checksums import checksum
from ...errors import StoreError
from ..folder import content_of, update_text
from ..provenance import Provenance

MANIFEST = "promptmix.json"
# Raise this when the manifest's layout changes, or the same examples would give other files.
VERSION = 1
# Defaults, which are not written to the manifest.
_IMPLIED = {"schema": "p3", "model": "", "counts": {}, "checksums": {}, "pending": []}


@dataclass(frozen=True)
class ExportedSplit:
    # A digest of everything that decides the file.
    fingerprint: str
    rows_fingerprint: str
    size: int
    examples: int
    inputs_tokens: int
    targets_tokens: int
    dropped: dict[str, int]
    # For a text export, the counts that the store would keep. For tokens, how many special tokens
    # are written out in the data.
    counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ExportedTask:
    provenance: Provenance
    # The name of the vocabulary or of the model. Empty for a text export.
    vocabulary: str
    # Each column's name with its type, as a dataset card gives them.
    features: list[dict[str, Any]]
    splits: dict[str, ExportedSplit] = field(default_factory=dict)
    schema: str = "p3"
    model: str = ""


@dataclass(frozen=True)
class Manifest:
    file_format: str
    tasks: dict[str, ExportedTask] = field(default_factory=dict)
    # By file name. They are here because 0.2.0 ignores unknown keys here, but not in
    # `ExportedSplit`.
    checksums: dict[str, str] = field(default_factory=dict)
    # Files that a run has begun, which are ours even if it was killed before it could list them.
    pending: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, out: Path) -> "Manifest | None":
        if (content := content_of(out / MANIFEST)) is None:
            return None
        try:
            manifest = json.loads(content)
            recorded = manifest.pop("checksum", None)  # 0.2.0 wrote none.
            if manifest["format"] == VERSION and recorded in (None, _checksum_of(manifest)):
                tasks = {
                    name: ExportedTask(
                        Provenance(**task["provenance"]),
                        task["vocabulary"],
                        task["features"],
                        {split: ExportedSplit(**entry) for split, entry in task["splits"].items()},
                        **{key: task[key] for key in ("schema", "model") if key in task},
                    )
                    for name, task in manifest["tasks"].items()
                }
                checksums, pending = manifest.get("checksums", {}), manifest.get("pending", [])
                return cls(manifest["file_format"], tasks, dict(checksums), list(pending))
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise StoreError(
            f"{out / MANIFEST} is damaged, or is not from this version of `promptmix export`. "
            "Delete the export and make it again, or name another folder with --out."
        )

    def write(self, out: Path) -> None:
        def stated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: value for key, value in pairs if (key, value) not in _IMPLIED.items()}

        content = {"format": VERSION, **asdict(self, dict_factory=stated)}
        text = json.dumps(content | {"checksum": _checksum_of(content)}, sort_keys=True, indent=1)
        update_text(out / MANIFEST, text + "\n")

    def file(self, task: str, split: str) -> str:
        return f"{task}/{split}.{self.file_format}"


def _checksum_of(content: dict[str, Any]) -> str:
    """Of the values, so that a manifest that was only reformatted stays sound."""
    return checksum(json.dumps(content, sort_keys=True).encode())
