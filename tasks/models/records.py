"""What a checkpoint records of its training: the prompt format, or a T5's vocabulary."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from ..system.errors import ModelError
from ..vocabulary import TextEncoder, VocabularySpec
from ..vocabulary.huggingface.location import Location
from ..vocabulary.huggingface.pretrained import open_pretrained
from ..vocabulary.sentencepiece.download import model_path
from ..vocabulary.spec import ModelSpec, PromptFormat

FORMAT_VERSION = 1
# A name that ends in config.json is part of a model's fingerprint.
FORMAT_FILE = "promptmix_config.json"
VOCABULARY_FILE = "vocabulary.json"
# Not spiece.model: other tools would take that name to give the final ids, with no shift.
MODEL_FILE = "vocabulary.model"
_MEND = "Copy it again from the checkpoint that training wrote."


class _Record(msgspec.Struct):
    format: int


class _Format(_Record):
    prompt_format: PromptFormat
    system: str | None
    chat_template_kwargs: str = "{}"


class _Vocabulary(_Record):
    name: str
    fingerprint: str
    shift: int
    newline: str | None
    extra_ids: int
    input_eos: bool = False


_Kind = TypeVar("_Kind", bound=_Record)


@dataclass(frozen=True)
class RecordedVocabulary:
    name: str
    encoder: TextEncoder
    # Whether inputs ended in EOS.
    input_eos: bool


def record_format(model: ModelSpec, folder: Path) -> None:
    """Records the format actually used, even if it was detected from the model."""
    chosen = model.prompt_format or open_pretrained(model.name).prompt_format(None)
    record = _Format(FORMAT_VERSION, chosen, model.system, model.chat_template_kwargs)
    _write(folder / FORMAT_FILE, record)


def read_format(location: Location) -> ModelSpec | None:
    """None for a model without a record. The name is that of `location`."""
    if not (record := _read(location, FORMAT_FILE, _Format)):
        return None
    kwargs = record.chat_template_kwargs
    return ModelSpec(location.name, record.prompt_format, record.system, "", kwargs)


def record_vocabulary(encoder: TextEncoder, folder: Path, input_eos: bool = False) -> None:
    spec = encoder.spec
    layout = spec.shift, spec.newline, spec.extra_ids
    record = _Vocabulary(FORMAT_VERSION, spec.name, encoder.fingerprint, *layout, input_eos)
    (folder / MODEL_FILE).write_bytes(model_path(spec.model).read_bytes())
    _write(folder / VOCABULARY_FILE, record)


def read_vocabulary(location: Location) -> RecordedVocabulary | None:
    """None for a model that promptmix did not train."""
    model = location.optional_file(MODEL_FILE)
    if not model or not (record := _read(location, VOCABULARY_FILE, _Vocabulary)):
        return None
    encoder = TextEncoder(VocabularySpec(model, record.shift, record.newline, record.extra_ids))
    if encoder.fingerprint != record.fingerprint:
        raise ModelError(f"{model} is not the vocabulary that {VOCABULARY_FILE} records. {_MEND}")
    return RecordedVocabulary(record.name, encoder, record.input_eos)


def _write(path: Path, record: _Record) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(record), indent=1))


def _read(location: Location, name: str, kind: type[_Kind]) -> _Kind | None:
    if not (path := location.optional_file(name)):
        return None
    try:
        version = msgspec.json.decode(path.read_bytes(), type=_Record).format
        if version == FORMAT_VERSION:
            return msgspec.json.decode(path.read_bytes(), type=kind)
    except ValueError as error:
        raise ModelError(f"{path} is damaged ({error}). {_MEND}") from error
    raise ModelError(
        f"{path} has format {version}, and this promptmix reads {FORMAT_VERSION}. "
        "Use the release that wrote it."
    )
