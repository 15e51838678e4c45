"""An export's card, by whose header `datasets.load_dataset` finds each task's files."""

import glob
import re
from typing import Any

import pyarrow as pa
import yaml

from ..examples.fingerprints import digest
from ..sources.arrow.types import is_list
from ..sources.json_columns import is_json
from .card import Credit, Ingredient, as_text, card
from .record import RECORD, OutputManifest
from .schemas import JSON_OBJECTS, PLAIN_TURNS

_DTYPES = {pa.float16(): "float16", pa.float32(): "float32", pa.float64(): "float64"}
_NOTES = {
    "p3": "In `p3`, `targets` ends with its end token and `inputs` does not.",
    "messages": "In `messages`, demonstrations are earlier turns.",
    "prompt-completion": "In `prompt-completion`, the completion is the last answer.",
    "preference": "In `preference`, `rejected` is the row's own, or a wrong answer choice.",
    "prompt-only": "In `prompt-only`, each of the `references` is a right answer.",
    "tokens": "In `tokens`, `labels` are not shifted, and are -100 where there is no loss.",
}
_INTRODUCTION = (
    "Exported by promptmix. Each task is a configuration: `datasets.load_dataset(folder, task)`. "
    f"`{RECORD}` has each file's fingerprint and counts."
)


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


def dataset_card(manifest: OutputManifest) -> str:
    configs, infos, ingredients, forms = [], [], [], set()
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
        tokens = f", with the tokens of {as_text(task.vocabulary)}" * bool(task.vocabulary)
        forms.add(f"Schema `{task.schema}`{tokens}. {_NOTES.get(task.schema, '')}".strip())
        for split, entry in splits:
            credit, counts = task.credit or Credit(name), entry.counts
            amounts = {"examples": counts.examples}
            ingredients += [
                Ingredient(credit, split, entry.provenance.data, counts.dropped, amounts)
            ]
    header = yaml.safe_dump({"configs": configs, "dataset_info": infos}, sort_keys=False)
    body = card("Prompted tasks", [_INTRODUCTION, *sorted(forms)], ingredients)
    return f"---\n{header}---\n\n{body}"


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
