"""The vocabulary that a checkpoint was trained with, kept in its folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from ..errors import ModelError
from ..vocabulary import TextEncoder, VocabularySpec
from ..vocabulary.download import model_path
from ..vocabulary.location import Location

FORMAT_VERSION = 1
RECORD_FILE = "vocabulary.json"
# Not spiece.model: other tools would take that name to give the final ids, with no shift.
MODEL_FILE = "vocabulary.model"
_LAYOUT = ("shift", "newline", "extra_ids")


@dataclass(frozen=True)
class RecordedVocabulary:
    name: str
    encoder: TextEncoder
    # Whether inputs ended in EOS.
    input_eos: bool


def record_vocabulary(encoder: TextEncoder, folder: Path, input_eos: bool = False) -> None:
    spec = encoder.spec
    record = {"format": FORMAT_VERSION, "name": spec.name, "fingerprint": encoder.fingerprint}
    record |= {key: getattr(spec, key) for key in _LAYOUT} | {"input_eos": input_eos}
    (folder / MODEL_FILE).write_bytes(model_path(spec.model).read_bytes())
    (folder / RECORD_FILE).write_text(json.dumps(record, indent=1), encoding="utf-8")


def read_vocabulary(location: Location) -> RecordedVocabulary | None:
    """None for a model that promptmix did not train."""
    model = location.optional_file(MODEL_FILE)
    if not model or not (path := location.optional_file(RECORD_FILE)):
        return None
    mend = "Copy both files again from the checkpoint that training wrote."
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != FORMAT_VERSION:
            raise ModelError(
                f"{path} has format {record['format']}, and this promptmix reads "
                f"{FORMAT_VERSION}. Use the release that wrote it."
            )
        encoder = TextEncoder(VocabularySpec(model, **{key: record[key] for key in _LAYOUT}))
        if encoder.fingerprint != record["fingerprint"]:
            raise ModelError(f"{model} is not the vocabulary that {path} records. {mend}")
        return RecordedVocabulary(record["name"], encoder, record.get("input_eos", False))
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path}, which describes {MODEL_FILE}, is damaged. {mend}") from error
