"""A vocabulary or a model as a value. Creating one reads no file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from ..system.errors import ModelError, VocabularyError, suggest

PEGASUS_SHIFT = 103
PEGASUS_NEWLINE = "<n>"
SENTINELS = 100
PromptFormat = Literal["seq2seq", "completion", "chat"]
PROMPT_FORMATS: tuple[PromptFormat, ...] = get_args(PromptFormat)


@dataclass(frozen=True)
class HubModel:
    """The `spiece.model` of a Hugging Face repository."""

    repository: str
    revision: str = "main"


@dataclass(frozen=True)
class VocabularySpec:
    """A SentencePiece model and the layout of its ids. Creating one reads no file.

    Args:
        model: The model's path, or its repository on the Hub.
        shift: Ids from 2 on move up by this much, and the freed ids are reserved.
        newline: The piece that stands for a line feed, such as `"<n>"`.
        extra_ids: How many sentinels to add after the model's last id, as in T5.
    """

    model: Path | HubModel
    shift: int = 0
    newline: str | None = None
    extra_ids: int = 0

    def __post_init__(self) -> None:
        if self.shift < 0 or self.extra_ids < 0:
            raise VocabularyError(
                f"Vocabulary {self.name}: the shift and the number of extra ids must be 0 or more."
            )
        if self.newline is not None and self.newline.split() != [self.newline]:
            raise VocabularyError(
                f"Vocabulary {self.name}: the newline piece must be text without whitespace, "
                f"such as {PEGASUS_NEWLINE!r}."
            )

    @classmethod
    def parse(cls, text: str, folder: Path) -> "VocabularySpec":
        """The vocabulary that a setting names.

        Args:
            text: A preset (`"t5"`, `"t5-shifted"` or `"pegasus"`), or the path of a SentencePiece
                model, which keeps its own ids and gets no sentinels.
            folder: The folder that a relative path starts from.
        """
        if text in PRESETS:
            return PRESETS[text]
        path = folder / _expanded(text)
        if not path.is_file():
            raise VocabularyError(
                f"The vocabulary {text!r} is neither a preset nor a SentencePiece file "
                f"(there is no file {path}). {suggest(text, PRESETS)}"
            )
        return cls.from_file(path)

    @classmethod
    def from_file(
        cls, path: str | Path, shift: int = 0, newline: str | None = None
    ) -> "VocabularySpec":
        """The vocabulary of a SentencePiece file.

        Args:
            path: The model's file. It must have padding at id 0 and EOS at id 1.
            shift: How far to move up the ids from 2 on.
            newline: The piece that stands for a line feed.
        """
        return cls(_expanded(path).absolute(), shift, newline)

    @property
    def name(self) -> str:
        """For display: the preset, or the model with its settings."""
        for name, preset in PRESETS.items():
            if preset == self:
                return name
        model = self.model.name if isinstance(self.model, Path) else self.model.repository
        settings = {"shift": self.shift, "newline": self.newline, "extra ids": self.extra_ids}
        changed = ", ".join(f"{key} {value!r}" for key, value in settings.items() if value)
        return f"{model} ({changed})" if changed else model


@dataclass(frozen=True)
class ModelSpec:
    """A Hugging Face model whose tokenizer is used. Creating one reads no file.

    Args:
        name: A name on the Hub, or a folder. If empty, the experiment's vocabulary is used.
        prompt_format: `"seq2seq"`, `"completion"` or `"chat"`. The default is `"seq2seq"` for an
            encoder-decoder, `"chat"` for a model with a chat template, and otherwise
            `"completion"`.
        system: The text of a system turn, for conversations that have none.
        chat_template: A Jinja file or another model, whose template takes the place of its own.
        chat_template_kwargs: Variables for the template, as the JSON of an object.
    """

    name: str = ""
    prompt_format: PromptFormat | None = None
    system: str | None = None
    chat_template: str = ""
    chat_template_kwargs: str = "{}"

    def __post_init__(self) -> None:
        if (chosen := self.prompt_format) not in (None, *PROMPT_FORMATS):
            raise ModelError(
                f"There is no prompt format {chosen!r}. {suggest(str(chosen), PROMPT_FORMATS)}"
            )


def _expanded(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on ~nobody)


_T5 = HubModel("google-t5/t5-small", "df1b051c49625cf57a3d0d8d3863ed4d13564fe4")

PRESETS = {
    "t5": VocabularySpec(_T5, extra_ids=SENTINELS),
    "t5-shifted": VocabularySpec(_T5, shift=PEGASUS_SHIFT),
    "pegasus": VocabularySpec(HubModel("google/pegasus-large"), PEGASUS_SHIFT, PEGASUS_NEWLINE),
}
