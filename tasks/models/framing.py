"""Text to the ids that each family of model is given, cut to fit."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import ModelError
from ..prompts.conversation import ANSWER_SEPARATOR, Conversation
from ..vocabulary.tokenizer import Ids, Tokenizer
from .options import DEFAULT_INPUT_TOKENS, ModelOptions

UNLIMITED = sys.maxsize
Input = str | Conversation


@dataclass(frozen=True)
class Request:
    context: Ids
    truncated: bool
    # The most tokens that may follow the context.
    room: int
    choices: tuple[Ids, ...] = ()
    # For each choice, how many leading ids are really context. They are read but not scored.
    unscored: tuple[int, ...] = ()


def common_start(rows: Sequence[Ids]) -> Ids:
    low, high = min(rows), max(rows)
    return next((low[:at] for at, id_ in enumerate(low) if id_ != high[at]), low)


def ends_line(tokenizer: Tokenizer, ids: Sequence[int]) -> bool:
    return "\n" in tokenizer.decode(ids[-1:]) and "\n" in tokenizer.decode(ids).lstrip()


def first_line(text: str) -> str:
    return text.partition("\n")[0].strip()


def _plain(given: Input) -> str:
    return given if isinstance(given, str) else given.plain_input()


class Framing:
    """For encoder-decoders: inputs and choices are encoded separately, and cut at the end."""

    def __init__(self, tokenizer: Tokenizer, options: ModelOptions, positions: int) -> None:
        special = tokenizer.special
        self._tokenizer = tokenizer
        self._positions = positions
        self._max_new_tokens = options.max_new_tokens
        self._before = special.before_input
        self._after = (tokenizer.eos_id,) * options.input_eos + special.after_input
        self._added = len(self._before) + len(self._after)
        self._limit = min(options.max_input_tokens or DEFAULT_INPUT_TOKENS, positions)
        if self._limit <= self._added:
            raise ModelError(
                f"max_input_tokens is {self._limit}, which special tokens alone would fill. "
                f"Allow at least {self._added + 1}."
            )

    def for_ranking(
        self, inputs: Sequence[Input], choices: Sequence[Sequence[str]]
    ) -> list[Request]:
        texts = list({text for row in choices for text in row})
        encoded = dict(zip(texts, self._encode_choices(texts), strict=True))
        requests = []
        for ids, row in zip(map(self._encode_input, map(_plain, inputs)), choices, strict=True):
            longest = max((len(encoded[text]) for text in row), default=0)
            context, cut, room = self._fit(ids, longest)
            kept = tuple(encoded[text][:room] for text in row)
            requests.append(Request(context, cut or room < longest, room, kept))
        return requests

    def for_generation(self, inputs: Sequence[Input]) -> list[Request]:
        encoded = map(self._encode_input, map(_plain, inputs))
        return [Request(*self._fit(ids, self._max_new_tokens)) for ids in encoded]

    def ends_answer(self, ids: Sequence[int]) -> bool:
        """Whether the answer is complete although the model has not written EOS."""
        return False

    def answer(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids).strip()

    def _encode(self, text: str) -> Ids:
        return tuple(self._tokenizer.encode(text))

    def _encode_input(self, text: str) -> Ids:
        """One at a time, so that only one long input is ever held uncut."""
        return self._encode(text)

    def _encode_choices(self, texts: Sequence[str]) -> list[Ids]:
        return [(*self._encode(text), self._tokenizer.eos_id) for text in texts]

    def _fit(self, ids: Ids, wanted: int) -> tuple[Ids, bool, int]:
        """The context, whether it was cut, and how many of the `wanted` tokens can follow."""
        kept = ids[: self._limit - self._added]
        room = self._positions - len(self._tokenizer.special.before_target)
        return self._wrap(kept), len(kept) < len(ids), min(wanted, room)

    def _wrap(self, ids: Ids) -> Ids:
        # Attention needs at least one token.
        return self._before + ids + self._after or (self._tokenizer.eos_id,)


class ContinuationFraming(Framing):
    """For decoder-only models: an answer follows its input after a space, and ends with its line.

    Inputs and choices are tokenised apart, so no choice can change the tokens of its input.
    """

    def ends_answer(self, ids: Sequence[int]) -> bool:
        return ends_line(self._tokenizer, ids)

    def answer(self, ids: Sequence[int]) -> str:
        return first_line(super().answer(ids))

    def _encode_input(self, text: str) -> Ids:
        # A trailing space would be a token of its own, but the model expects it to start a word.
        return self._encode(text.rstrip(" "))

    def _encode_choices(self, texts: Sequence[str]) -> list[Ids]:
        return self._encode_after("a", [f" {text}".rstrip() for text in texts])

    def _encode_after(self, start: str, texts: Sequence[str]) -> list[Ids]:
        # Some tokenizers add a space to the start of a text, so choices are encoded after a word.
        word, joined = self._encode(start), (self._encode(start + text) for text in texts)
        apart = [
            ids[len(word) :] if ids[: len(word)] == word else self._encode(text)
            for text, ids in zip(texts, joined, strict=True)
        ]
        return [ids or (self._tokenizer.eos_id,) for ids in apart]

    def _fit(self, ids: Ids, wanted: int) -> tuple[Ids, bool, int]:
        # Input and answer share the model's positions. The input always gets at least half.
        limit = min(self._limit, max(self._positions - wanted, self._positions // 2))
        kept = ids[-(limit - self._added) :]
        context = self._wrap(kept)
        return context, len(kept) < len(ids), min(wanted, self._positions - len(context))


class FewShotFraming(ContinuationFraming):
    """For decoder-only models: an answer starts a new line, as in the demonstrations.

    The line feed belongs to the input: it is not scored, and a cut input still ends with it.
    """

    def _encode_input(self, text: str) -> Ids:
        return self._encode(text + ANSWER_SEPARATOR)

    def _encode_choices(self, texts: Sequence[str]) -> list[Ids]:
        return self._encode_after(f"a{ANSWER_SEPARATOR}", [text.strip() for text in texts])
