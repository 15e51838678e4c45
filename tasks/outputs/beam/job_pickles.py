"""Pickles jobs for other machines, and sends their vocabulary or tokenizer along under `out`."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ...system import settings
from ...vocabulary import ModelSpec, VocabularySpec
from ...vocabulary.huggingface.model_files import fetch_tokenizer_files
from ...vocabulary.huggingface.pretrained import open_pretrained
from ...vocabulary.huggingface.snapshot import tokenizer_files
from ...vocabulary.sentencepiece.download import model_path
from ..writer import SCRATCH
from .remote import RemoteFiles

_TOKENIZERS = SCRATCH / "tokenizers"
# The file or folder that `chat_template` names.
_TEMPLATE = "chosen"
_Spec = ModelSpec | VocabularySpec


def pickle_jobs(jobs: Sequence[Any], files: RemoteFiles, tokens: _Spec) -> bytes:
    """Unpickling them downloads the files of `tokens`, and gives specs that name those copies."""
    contents = {name: path.read_bytes() for name, path in sorted(_files_of(tokens).items())}
    digest = hashlib.sha256(b"".join(contents.values())).hexdigest()[:32]
    for name, content in contents.items():
        files.update(_TOKENIZERS / digest / name, content)

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, type(tokens)):
                return _receive, (pickle.dumps(value), files, digest, list(contents))
            return NotImplemented

    Pickler(pickled := io.BytesIO()).dump(jobs)
    return pickled.getvalue()


def _files_of(tokens: _Spec) -> dict[str, Path]:
    if isinstance(tokens, VocabularySpec):
        return {"model": model_path(tokens.model)}
    location = open_pretrained(tokens.name).location
    fetch_tokenizer_files(location)
    settings_file = location.optional_file("generation_config.json")
    paths = filter(None, [*tokenizer_files(location.folder), settings_file])
    files = {path.relative_to(location.folder).as_posix(): path for path in paths}
    if (template := Path(tokens.chat_template)).is_file():
        return files | {_TEMPLATE: template}
    other = _files_of(ModelSpec(tokens.chat_template)) if tokens.chat_template else {}
    return files | {f"{_TEMPLATE}/{name}": path for name, path in other.items()}


def _receive(pickled: bytes, files: RemoteFiles, digest: str, names: list[str]) -> _Spec:
    folder, spec = settings.home() / "received" / digest, pickle.loads(pickled)
    for name in names:
        if not (folder / name).exists():
            files.download(_TOKENIZERS / digest / name, folder / name)
    if isinstance(spec, ModelSpec):
        template = spec.chat_template and str(folder / _TEMPLATE)
        return replace(spec, name=str(folder), chat_template=template)
    return replace(cast(VocabularySpec, spec), model=folder / "model")
