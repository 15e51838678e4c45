"""The dataset card, by which `datasets.load_dataset` finds each task's files."""

import glob
import hashlib
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from ..examples.fingerprints import digest
from ..sources.arrow.types import is_list
from ..sources.json_columns import is_json
from ..system.files import LOCAL
from ..system.overwriting import OverwriteGuard
from ..system.verifying import Verdict
from .record import RECORD, OutputManifest
from .schemas import JSON_OBJECTS, PLAIN_TURNS

CARD = "README.md"
_SPARE_CARD = "README.promptmix.md"
_DAMAGED_CARD = "README.damaged.md"
# People edit the card, so only what no editor writes counts as damage.
_ZEROS = bytes(8)
_DTYPES = {pa.float16(): "float16", pa.float32(): "float32", pa.float64(): "float64"}
_NOTES = {
    "p3": "In `p3`, `targets` ends with its end token and `inputs` does not.",
    "messages": "In `messages`, demonstrations are earlier turns.",
    "prompt-completion": "In `prompt-completion`, the completion is the last answer.",
    "preference": "In `preference`, `rejected` is the row's own, or a wrong answer choice.",
    "prompt-only": "In `prompt-only`, each of the `references` is a right answer.",
    "tokens": "In `tokens`, `labels` are not shifted, and are -100 where there is no loss.",
}
_INTRODUCTION = """
# Prompted tasks

Exported by promptmix, with the schemas listed below. Each task is a configuration:

```python
datasets.load_dataset(folder, task_name)
```

{notes} `{manifest}` has each file's fingerprint and counts.
The text is under the licences of the datasets and templates that it was made from.

| Task | Split | Examples | Schema, and whose tokens |
|---|---|--:|---|
"""


def card_features(schema: pa.Schema, file_format: str) -> list[dict[str, Any]]:
    def feature(kind: pa.DataType) -> dict[str, Any]:
        # In JSON Lines, `datasets` would take a struct's text for a timestamp if it is a date.
        if kind == JSON_OBJECTS or (kind == PLAIN_TURNS and file_format == "jsonl"):
            return {"list": "json"}
        if pa.types.is_struct(kind):
            return {"struct": card_features(pa.schema(kind), file_format)}
        if not is_list(kind):
            return {
                "dtype": "json"
                if is_json(kind)
                else _DTYPES.get(kind, str(kind).removesuffix("[day]"))
            }
        [(form, item)] = feature(kind.value_type).items()
        return {"list": item if form in ("dtype", "struct") else {form: item}}

    return [{"name": column.name, **feature(column.type)} for column in schema]


def verify_card(out: Path) -> Verdict:
    path = out / CARD
    if (content := LOCAL.read(path)) is None:
        return Verdict(CARD, str(path), "missing", "`datasets` finds the tasks by it")
    if _ZEROS in content:
        return Verdict(CARD, str(path), "damaged", "it holds zero bytes")
    if _is_ours(content):
        return Verdict(CARD, str(path), "ok")
    return Verdict(CARD, str(path), "unverified", "edited")


def write_card(manifest: OutputManifest, out: Path, guard: OverwriteGuard) -> list[str]:
    """Returns warnings. A README that someone else wrote or edited is left alone."""
    text = _card(manifest).encode()
    text += _signature(text)
    state = "unverified" if (out / CARD).is_symlink() else verify_card(out).state
    if state == "damaged":
        # It may hold someone's edits.
        guard.check(out / _DAMAGED_CARD, is_ours=False)
        (out / CARD).replace(out / _DAMAGED_CARD)
        LOCAL.update(out / CARD, text)
        return [f"{out / CARD} is damaged, so it is kept as {_DAMAGED_CARD} and written again."]
    if state in ("ok", "missing"):
        LOCAL.update(out / CARD, text)
        return []
    guard.check(out / _SPARE_CARD, lambda path: _is_ours(path.read_bytes()))
    LOCAL.update(out / _SPARE_CARD, text)
    return [
        f"{out / CARD} was written or edited by someone else, so the dataset card is in "
        f"{_SPARE_CARD}. For load_dataset to find the tasks, copy its header into {CARD}."
    ]


def _card(manifest: OutputManifest) -> str:
    configs, infos, lines = [], [], []
    for name, task in sorted(manifest.tasks.items()):
        splits = sorted(item for item in task.splits.items() if manifest.is_whole(item[1]))
        # `datasets` cannot open a task that lists a split without examples.
        if filled := [split for split, entry in splits if entry.examples]:
            files = [
                {"split": listed, "path": glob.escape(f"{name}/{split}.{manifest.file_format}")}
                for listed, split in _split_names(filled).items()
            ]
            # `datasets` keys its cache by this header and not by the files, so after a new export
            # it would give the old examples unless the header changed too.
            content = digest([entry.provenance.fingerprint for _, entry in splits])
            description = f"Fingerprint {content}"
            configs.append({"config_name": name, "description": description, "data_files": files})
            infos.append({"config_name": name, "features": task.features})
        last = ", ".join(filter(None, [f"`{task.schema}`", _as_text(task.vocabulary)]))
        lines += [f"| `{name}` | `{s}` | {x.examples:,} | {last} |\n" for s, x in splits]
    header = yaml.safe_dump({"configs": configs, "dataset_info": infos}, sort_keys=False)
    used = {task.schema for task in manifest.tasks.values()}
    notes = " ".join(text for name, text in _NOTES.items() if name in used)
    introduction = _INTRODUCTION.format(notes=notes, manifest=RECORD)
    return f"---\n{header}---\n{introduction}{''.join(lines)}\n"


def _split_names(splits: list[str]) -> dict[str, str]:
    """Maps names that `datasets` accepts (word characters, and not `all`) to our splits."""
    names = {split: split for split in splits if re.fullmatch(r"\w+", split) and split != "all"}
    for split in splits:
        if names.get(split) != split:
            name = re.sub(r"\W", "_", split)
            while name in names or name == "all":
                name += "_"
            names[name] = split
    return dict(sorted(names.items(), key=lambda item: item[1]))


def _as_text(text: str) -> str:
    return re.sub(r"[^\w ,.()-]|_", lambda match: f"&#{ord(match[0])};", text)


def _signature(content: bytes) -> bytes:
    digest = hashlib.sha256(content).hexdigest()[:16]
    return f"<!-- promptmix rewrites this card unless it has been edited: {digest} -->\n".encode()


def _is_ours(content: bytes) -> bool:
    body = content.rpartition(b"<!--")[0]
    return content == body + _signature(body)
