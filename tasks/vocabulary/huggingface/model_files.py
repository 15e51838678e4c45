"""A model's files through `transformers`. Code that comes with a model is never run."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from ...system.errors import ModelError
from ...system.hub_access import with_retries
from .location import Location

# If the Hub refuses one of these, transformers silently builds a different tokenizer.
_OPTIONAL_FILES = (
    *("tokenizer_config.json", "tokenizer.json", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.json"),
)
_MISTRAL = re.compile(r'"model_type":\s*"(mi[sx]tral|ministral|pixtral|voxtral)')
# Either has a whole tokenizer.
_WHOLE = ("tokenizer.json", "tekken.json")
# In the order that it looks for them.
_WEIGHTS = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


@dataclass(frozen=True)
class ChosenTemplate:
    """A chat template that takes the place of a model's own."""

    sources: dict[str, str]
    # The tokens that it writes, each with whether it is special. A tokenizer gets those it lacks.
    tokens: dict[str, bool]


def read_part(location: Location, part: str, loader: Any, **arguments: Any) -> Any:
    load = partial(
        loader.from_pretrained,
        location.name if location.online else location.folder,
        revision=location.commit if location.online else None,
        local_files_only=not location.online,
        trust_remote_code=False,
        **arguments,
    )
    try:
        with quiet_transformers():
            return with_retries(location.name, load)
    # Each format of file has a library, and errors, of its own.
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise ModelError(
                f"{location.name} needs code of its own, which promptmix never runs. "
                "Use a model whose architecture is part of transformers."
            ) from error
        raise location.unreadable(part, error) from error


def read_config(location: Location) -> Any:
    from transformers import AutoConfig

    return read_part(location, "configuration", AutoConfig)


def read_weights(location: Location, architecture: Any, **arguments: Any) -> Any:
    # transformers mistakes a refused file for a missing one, so fetch first to get the real error.
    for name in _WEIGHTS:
        if location.optional_file(name):
            break
    location.optional_file("generation_config.json")
    return read_part(location, "weights", architecture, **arguments)


def fetch_tokenizer_files(location: Location) -> None:
    for name in _OPTIONAL_FILES:
        location.optional_file(name)


def read_tokenizer(location: Location, template: ChosenTemplate | None = None) -> Any:
    from transformers import AddedToken, AutoTokenizer

    fetch_tokenizer_files(location)
    # mistral-common's tokenizer has no chat template. transformers only warns of the wrong pattern
    # in older Mistral tokenizers, and mends it on request.
    config = location.optional_file("config.json")
    is_mistral = config and _MISTRAL.search(config.read_text("utf-8"))
    options = {"mistral_format": False, "fix_mistral_regex": True} if is_mistral else {}
    tokenizer = read_part(location, "tokenizer", AutoTokenizer, **options)
    # Without its files, transformers makes a tokenizer that knows only special tokens.
    needed = list(tokenizer.vocab_files_names.values())
    if needed and not any((location.folder / n).exists() for n in [*needed, *_WHOLE]):
        raise ModelError(
            f"{location.name} has no tokenizer: none of {', '.join(needed)} is there. "
            "Save the tokenizer beside the model with its save_pretrained."
        )
    # tekken.json lists its special tokens, but does not say what they are for.
    if not tokenizer.eos_token and (location.folder / "tekken.json").is_file():
        tokenizer.bos_token, tokenizer.eos_token, tokenizer.add_bos_token = "<s>", "</s>", True
    # A model that also takes images may keep its template with its processor.
    if not tokenizer.chat_template and (path := location.folder / "chat_template.json").is_file():
        tokenizer.chat_template = json.loads(path.read_bytes()).get("chat_template")
    if template:
        tokenizer.chat_template = template.sources["default"]
        if len(template.sources) > 1:
            tokenizer.chat_template = template.sources
        known = tokenizer.get_added_vocab()
        tokenizer.add_tokens(
            [
                AddedToken(token, special=is_special, normalized=False)
                for token, is_special in template.tokens.items()
                if token not in known
            ]
        )
    return tokenizer


def is_encoder_decoder(name: str, config: Any) -> bool:
    """Raises if the model is neither an encoder-decoder nor decoder-only."""
    # Import it by name: reaching it as an attribute of its package requires torch.
    known, kind = import_module("transformers.models.auto.modeling_auto"), config.model_type
    if config.is_encoder_decoder and kind in known.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        return True
    # BERT and its kin can be loaded as causal models, but were not trained as such.
    masked = kind in known.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    masked &= not getattr(config, "is_decoder", False)
    causal = kind in known.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    causal |= kind in known.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    if causal and not (masked or config.is_encoder_decoder):
        return False
    raise ModelError(
        f"{name} is {'an encoder-only' if masked else 'a'} {kind} model, "
        "which does not generate text from text. Use an encoder-decoder such as T5, or a "
        "decoder-only model such as GPT-2."
    )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides the library's log lines and its bar for loading, but not the bars of downloads."""
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars
    from transformers.utils import logging

    library: Any = logging
    verbosity, had_bars = library.get_verbosity(), library.is_progress_bar_enabled()
    library.set_verbosity_error()
    silence = had_bars and not are_progress_bars_disabled()
    if silence:
        library.disable_progress_bar()
        enable_progress_bars()
    try:
        yield
    finally:
        library.set_verbosity(verbosity)
        if silence:
            library.enable_progress_bar()
