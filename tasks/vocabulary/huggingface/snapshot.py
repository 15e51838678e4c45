"""A model's tokenizer as `transformers` builds it, kept in a form that `tokenizers` alone can read.

`tokenizer.json` will not do, since transformers rebuilds parts of it: SmolLM2's loses its rule for
digits. But importing transformers takes seconds and brings in torch, so a child process does that,
once for each tokenizer.
"""

import hashlib
import json
import os
import pickle
import re
import subprocess
import sys
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import msgspec

from ...system import settings
from ...system.checksums import unseal
from ...system.errors import ModelError, PromptmixError
from ...system.home_cache import read_cached, try_write_cached
from ..tokenizer import SpecialTokens
from .location import Location
from .model_files import (
    ChosenTemplate,
    fetch_tokenizer_files,
    is_encoder_decoder,
    read_config,
    read_tokenizer,
)
from .wrapper import HuggingFaceTokenizer

# Raise this when `Snapshot` or its making changes.
_VERSION = 4
_FILE = re.compile(r"config\.json|token|tekken|vocab|merges|chat_template|\.(model|spm|codes)$")
# A module that is None in `sys.modules` counts as not installed. The child is short-lived, so it
# collects no garbage, while it runs or when it ends.
_CHILD = (
    "import gc, sys; gc.disable(); sys.modules.update(torch=None, tensorflow=None); "
    f"from {__name__} import _child; _child(); gc.freeze()"
)


@dataclass(frozen=True)
class Snapshot:
    is_encoder_decoder: bool
    # The JSON of `tokenizers`. None if part of the tokenizer is written in Python.
    rules: str | None
    # Whether `ByteLevelEncoder` passed its check on these rules.
    is_byte_level: bool
    fingerprint: str
    vocab_size: int
    pad_id: int
    unk_id: int | None
    eos_id: int | None
    special: SpecialTokens | None
    # Each added token, and whether it is special.
    added: dict[str, bool]
    # What a chat template may name, such as `bos_token`.
    named: dict[str, Any]
    chat_templates: dict[str, str]


def tokenizer_files(folder: Path) -> list[Path]:
    """The files in `folder` that may affect tokenisation. Empty if it is not a folder."""
    try:
        paths = sorted(path for path in folder.iterdir() if _FILE.search(path.name))
    except OSError:
        return []
    if (more := folder / "additional_chat_templates") in paths:
        paths += sorted(more.glob("*"))
    return [path for path in paths if path.is_file()]


def load_snapshot(location: Location, template: ChosenTemplate | None) -> Snapshot:
    path = settings.home() / "tokenizers" / f"{_key(location, template)}.json"
    if known := read_cached(path, lambda content: msgspec.convert(unseal(content), Snapshot)):
        return cast(Snapshot, known)
    imported = "transformers" in sys.modules or "torch" in sys.modules
    snapshot = (_take if imported else _take_in_child)(location, template)
    # Without a network, the Hub's cache may lack a file that the commit has.
    if location.online or not location.commit or snapshot.chat_templates:
        try_write_cached(path, asdict(snapshot))
    return snapshot


def _key(location: Location, template: ChosenTemplate | None) -> str:
    parts = [_VERSION, location.commit, *map(version, ("transformers", "tokenizers", "fastokens"))]
    parts.append(repr(template))
    try:
        for path in [] if location.commit else tokenizer_files(location.folder):
            parts += [path.name, hashlib.sha256(path.read_bytes()).hexdigest()]
    except OSError as error:
        raise location.unreadable("tokenizer", error) from error
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _take(location: Location, template: ChosenTemplate | None) -> Snapshot:
    from transformers import PreTrainedTokenizerFast

    from .byte_level import suits_byte_level_encoder

    has_encoder = is_encoder_decoder(location.name, read_config(location))
    loaded = read_tokenizer(location, template)
    tokenizer = HuggingFaceTokenizer(loaded)
    is_rust = not loaded.split_special_tokens and all(
        getattr(type(loaded), name, None) is getattr(PreTrainedTokenizerFast, name, None)
        for name in ("__call__", "_encode_plus", "_decode")
    )
    rules = _rules(loaded.backend_tokenizer.to_str()) if is_rust else None
    templates, special = loaded.chat_template or {}, set(loaded.all_special_tokens)
    added = loaded.added_tokens_decoder.values()
    return Snapshot(
        is_encoder_decoder=has_encoder,
        rules=rules,
        is_byte_level=rules is not None and suits_byte_level_encoder(rules),
        fingerprint=tokenizer.fingerprint,
        vocab_size=tokenizer.vocab_size,
        pad_id=tokenizer.pad_id,
        unk_id=tokenizer.unk_id,
        eos_id=loaded.eos_token_id,
        special=None if loaded.eos_token_id is None else tokenizer.special,
        added={token.content: token.special or token.content in special for token in added},
        named=dict(loaded.special_tokens_map),
        chat_templates=templates if isinstance(templates, dict) else {"default": templates},
    )


def _rules(text: str) -> str:
    # The post-processor adds BOS, and trims the spaces off offsets.
    rules = json.loads(text) | dict.fromkeys(("padding", "truncation", "post_processor"))
    # Merges load faster in their older form, which cannot hold a space or what looks like a header.
    merges = list(map(" ".join, rules["model"].get("merges", ())))
    if merges and all(each.count(" ") == 1 and "#version" not in each for each in merges):
        rules["model"]["merges"] = merges
    return json.dumps(rules, ensure_ascii=False, separators=(",", ":"))


def _take_in_child(location: Location, template: ChosenTemplate | None) -> Snapshot:
    fetch_tokenizer_files(location)  # In this process, so that the user sees any wait for the Hub.
    done = subprocess.run(
        # -P: the working folder may be a model's, with code in it.
        [sys.executable, "-P", "-c", _CHILD],
        input=pickle.dumps((location, template)),
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))},
        capture_output=True,
        check=False,
    )
    if done.returncode:
        return _take(location, template)  # It meets the same fault, and explains it.
    answer: Snapshot | str = msgspec.json.decode(done.stdout.splitlines()[-1], type=Snapshot | str)
    if isinstance(answer, str):
        raise ModelError(answer)
    return answer


def _child() -> None:
    """Writes the snapshot, or the message of an error, as the last line."""
    try:
        answer: object = asdict(_take(*pickle.load(sys.stdin.buffer)))
    except PromptmixError as error:
        answer = str(error)
    sys.stdout.write(f"\n{json.dumps(answer)}\n")
