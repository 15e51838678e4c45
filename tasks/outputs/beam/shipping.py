"""Pickles jobs for other machines, and sends their vocabulary or tokenizer along under `out`."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ... import settings
from ...vocabulary import ModelSpec, VocabularySpec
from ...vocabulary.huggingface.model_files import fetch_tokenizer_files
from ...vocabulary.huggingface.pretrained import open_pretrained
from ...vocabulary.huggingface.snapshot import tokenizer_files
from ...vocabulary.sentencepiece.download import model_path
from ..writer import SCRATCH
from .remote import RemoteFiles

_TOKENIZERS = SCRATCH / "tokenizers"


def pickle_jobs(jobs: Sequence[object], files: RemoteFiles, *, with_model: bool) -> bytes:
    """Unpickling them downloads the files, and gives specs that name the worker's own copies."""
    sent: dict[object, _Parcel] = {}

    class Pickler(pickle.Pickler):
        def reducer_override(self, spec: object) -> Any:
            if isinstance(spec, ModelSpec) and spec.name:
                sent[spec] = sent.get(spec) or _send(files, _model_files(spec.name))
                return _own_model, (sent[spec], _without(spec, "name"))
            if isinstance(spec, VocabularySpec) and not with_model:
                sent[spec] = sent.get(spec) or _send(files, {"model": model_path(spec.model)})
                return _own_vocabulary, (sent[spec], _without(spec, "model"))
            return NotImplemented

    Pickler(content := io.BytesIO()).dump(jobs)
    return content.getvalue()


def _without(spec: ModelSpec | VocabularySpec, name: str) -> dict[str, Any]:
    return {key: value for key, value in asdict(spec).items() if key != name}


def _model_files(name: str) -> dict[str, Path]:
    location = open_pretrained(name).location
    fetch_tokenizer_files(location)
    settings_file = location.optional_file("generation_config.json")
    paths = filter(None, [*tokenizer_files(location.folder), settings_file])
    return {path.relative_to(location.folder).as_posix(): path for path in paths}


def _send(files: RemoteFiles, paths: dict[str, Path]) -> "_Parcel":
    contents = {name: path.read_bytes() for name, path in sorted(paths.items())}
    digest = hashlib.sha256(b"".join(contents.values())).hexdigest()[:32]
    for name, content in contents.items():
        files.update(_TOKENIZERS / digest / name, content)
    return _Parcel(files, digest, tuple(contents))


@dataclass(frozen=True)
class _Parcel:
    files: RemoteFiles
    digest: str
    names: tuple[str, ...]

    def receive(self) -> Path:
        folder = settings.home() / "received" / self.digest
        for name in self.names:
            if not (folder / name).exists():
                self.files.download(_TOKENIZERS / self.digest / name, folder / name)
        return folder


def _own_model(parcel: _Parcel, fields: dict[str, Any]) -> ModelSpec:
    return ModelSpec(name=str(parcel.receive()), **fields)


def _own_vocabulary(parcel: _Parcel, fields: dict[str, Any]) -> VocabularySpec:
    return VocabularySpec(model=parcel.receive() / "model", **fields)
