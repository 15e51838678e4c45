"""What the data needs of a Hugging Face model: its tokenizer and configuration, not its weights."""

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...system.errors import ModelError
from ...system.extras import require_extra
from ..spec import PromptFormat
from .location import Location, locate, tokens_name
from .model_files import ChosenTemplate, read_tokenizer
from .snapshot import load_snapshot, tokenizer_files

if TYPE_CHECKING:
    from .chat_template import ChatTemplate
    from .model_tokenizer import ModelTokenizer

_POSITIONS = (
    *("max_position_embeddings", "max_encoder_position_embeddings"),
    *("n_positions", "max_seq_len", "context_length"),
)
# What is taken for a special token in a template's file, such as `<|im_end|>` or `<end_of_turn>`.
_SPECIAL = re.compile(r"<[|\uff5c][^<>\s'\"]+>|<\w+\|>|<(?:start|end)_of_\w+>")


class Pretrained:
    def __init__(self, name: str, template_name: str = "") -> None:
        require_extra("models", "A model's tokenizer", "transformers", "fastokens")
        self.name, self._template_name = name, template_name
        self._chosen = _chosen_template(template_name) if template_name else None
        self.location: Location = locate(tokens_name(name))
        self.config = self._json("config.json")
        self._snapshot = load_snapshot(self.location, self._chosen)
        self.is_encoder_decoder = self._snapshot.is_encoder_decoder
        # Each added token, and whether it is special.
        self.added_tokens = self._snapshot.added

    @functools.cached_property
    def tokenizer(self) -> "ModelTokenizer":
        from .model_tokenizer import ModelTokenizer

        return ModelTokenizer(self.name, self._snapshot, self.trained_tokenizer)

    def trained_tokenizer(self) -> Any:
        """That of `transformers`, with the chosen template and its tokens."""
        return read_tokenizer(self.location, self._chosen)

    @property
    def chat_template(self) -> str | None:
        return self._snapshot.chat_templates.get("default")

    @functools.cached_property
    def template(self) -> "ChatTemplate":
        from .chat_template import ChatTemplate

        owner = self._template_name or self.name
        return ChatTemplate(owner, self._snapshot.chat_templates, self._snapshot.named)

    @functools.cached_property
    def stop_ids(self) -> frozenset[int]:
        """The tokens at which the model's own `generate` stops."""
        ends = (self._json("generation_config.json") or self.config).get("eos_token_id")
        return frozenset(ends if isinstance(ends, list) else () if ends is None else [ends])

    @property
    def positions(self) -> int | None:
        return positions_in(self.config)

    def prompt_format(self, chosen: PromptFormat | None) -> PromptFormat:
        if self.is_encoder_decoder:
            if chosen not in (None, "seq2seq"):
                raise ModelError(
                    f"{self.name} is an encoder-decoder, and {chosen} is a format for decoder-only "
                    "models. Use the prompt format seq2seq."
                )
            return "seq2seq"
        if chosen == "chat" and not self.chat_template:
            raise ModelError(
                f"{self.name} has no chat template. Use the prompt format completion, or name a "
                "template as chat_template in the experiment's settings."
            )
        return chosen or ("chat" if self.chat_template else "completion")

    def _json(self, name: str) -> dict[str, Any]:
        path = self.location.optional_file(name)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise self.location.unreadable(name, error) from error


def positions_in(config: Mapping[str, Any]) -> int | None:
    """The most tokens that a model can read, if its configuration sets a limit."""
    config = config.get("text_config") or config
    # T5's positions are relative. Its `n_positions` is only the length that it was trained at.
    if "relative_attention_num_buckets" in config and config.get("is_encoder_decoder"):
        return None
    limits = (config.get(key) for key in _POSITIONS)
    return max((each for each in limits if isinstance(each, int) and each > 0), default=None)


def _chosen_template(name: str) -> ChosenTemplate:
    """That of a Jinja file, or of another model."""
    if (path := Path(name).expanduser()).is_file() or path.suffix == ".jinja":
        try:
            source = path.read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ModelError(f"Cannot read the chat_template {name}: {error}") from error
        return ChosenTemplate({"default": source}, dict.fromkeys(_SPECIAL.findall(source), True))
    other = open_pretrained(name)
    if not other.chat_template:
        raise ModelError(f"chat_template names {name}, which has no chat template. Name another.")
    sources, added = dict(other.template.sources), other.added_tokens
    written = (token for token in added if token.strip() and token in "".join(sources.values()))
    return ChosenTemplate(sources, {token: added[token] for token in written})


def open_pretrained(name: str, chat_template: str = "") -> Pretrained:
    """Opens a model, and reuses the object until its tokenizer's or template's files change."""
    paths = tokenizer_files(Path(name).expanduser())
    if chat_template and (own := Path(chat_template).expanduser()).exists():
        paths += [own, *tokenizer_files(own)]
    stats = [(path.name, path.stat()) for path in paths]
    files = tuple((n, s.st_ino, s.st_size, s.st_ctime_ns) for n, s in stats)
    return _open(name, chat_template, files)


@functools.lru_cache(maxsize=8)
def _open(name: str, chat_template: str, files: object) -> Pretrained:
    return Pretrained(name, chat_template)
