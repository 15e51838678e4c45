"""Conversations as the ids of a decoder-only model. Training and scoring both get them here."""

import functools
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence as Many
from dataclasses import replace
from itertools import accumulate, cycle, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation, is_trained
from ...system.errors import TemplateError
from ...vocabulary.huggingface.model_tokenizer import ModelTokenizer
from ..arrays import IDS, lists_of, with_rows
from .markers import BREAK, Markers
from .rule import REACH
from .sequence import Note, Sequence

# Columns besides `inputs` and `targets`. `ending` has the ids after the last answer,
# `earlier_answers` the start and end in `inputs` of each earlier answer, `spelled` the number of
# special tokens that the data has as text, and `notes` the flags of `Note`.
EXTRA_COLUMNS = {"ending": IDS, "earlier_answers": IDS, "spelled": pa.int32(), "notes": pa.int32()}
ENCODED = ("inputs", "targets", *EXTRA_COLUMNS)
# The characters of a token, as a first guess.
USUAL_CHARACTERS = 5


class Encoded(NamedTuple):
    # The generation prompt of the last answer, and that answer with its stop token.
    context: np.ndarray
    answer: np.ndarray


class RowError(TemplateError):
    """It names a conversation by its `place` among those that were given."""

    place = 0


class ConversationEncoder(ABC):
    """A prompt format."""

    # All that decides the ids and the loss, apart from the tokenizer, as JSON values.
    recipe: list[object]
    # The tokens at which a turn stops, that of a text answer first.
    end_ids: tuple[int, ...]
    # The added tokens that a chat template writes.
    template_ids: tuple[int, ...] = ()
    # The text before and after the model's reasoning, if the format knows of any.
    reasoning: tuple[str, str] | None = None
    # The number of tokens between the user's text and the answer.
    header_length = 0
    # The text of the token that ends an answer.
    _eos: str
    # The ids before the text, and after the last answer's.
    _before: tuple[int, ...] = ()
    _after: tuple[int, ...] = ()

    def __init__(self, tokenizer: ModelTokenizer, markers: Markers) -> None:
        self.tokenizer, self.markers = tokenizer, markers

    @abstractmethod
    def sequence(self, conversation: Conversation, part: int = -1) -> tuple[Sequence, int]:
        """One of a conversation's sequences, with its markers hidden, and how many it has."""

    def is_one_sequence(self, conversation: Conversation) -> bool:
        """Whether that is known without rendering, as for most plain questions and answers."""
        turns = conversation.turns[conversation.turns[0]["role"] == "system" :]
        if conversation.tools or not self.keeps_plain_whole(conversation.template_kwargs):
            return len(turns) == 2 and turns[0]["role"] == "user" and "tool_calls" not in turns[1]
        return all(
            len(turn) == 2 and turn["role"] == role and not (text[:1].isspace() or "think>" in text)
            for turn, role in zip(turns, cycle(("user", "assistant")), strict=False)
            for text in [turn["content"]]
        )

    def keeps_plain_whole(self, template_kwargs: dict[str, Any] | None) -> bool:
        """Whether questions and answers in turn are one sequence.

        Reasoning, or whitespace that may join a header's last token, makes a text not plain.
        """
        return True

    def trains_bare_texts(self, exchanges: int) -> bool:
        """Whether so many questions and answers get no token that the format itself leaves out.

        The loss is then on just each answer's text and its ending.
        """
        return exchanges == 1

    def encode(self, conversation: Conversation) -> Encoded:
        table = self.encode_all([conversation])
        return Encoded(*(table[name][0].values.to_numpy() for name in ("inputs", "targets")))

    def encode_all(
        self, conversations: Many[Conversation], parts: Many[int] = (), limit: int | None = None
    ) -> pa.Table:
        """The `ENCODED` columns of one sequence of each conversation, by default the last.

        A sequence of over `limit` tokens may end early. It is then still too long, and has the same
        answers within the limit.
        """
        parts, room = parts or [-1] * len(conversations), USUAL_CHARACTERS * (limit or 2**50)
        return self._within(conversations, parts, limit or 2**50, room)

    def _within(
        self, conversations: Many[Conversation], parts: Many[int], limit: int, room: int
    ) -> pa.Table:
        """Tries with `room` characters, and then with more for those that had tokens to spare."""
        sequences, shortened = list[Sequence](), []
        for conversation, part in zip(conversations, parts, strict=True):
            is_long = len(conversation.turns) > 8
            start = self._first_turns(conversation, room) if is_long else conversation
            try:
                sequence, count = self.sequence(start, part)
                if count > 1 and self.is_one_sequence(start):
                    raise TemplateError("The chat template rewrites earlier turns for their text.")
            except TemplateError as error:
                failure = RowError(str(error))
                failure.place = len(sequences)
                raise failure from error
            if conversation.demonstrations:
                sequence = sequence._replace(notes=sequence.notes | Note.FEW_SHOT.value)
            if sum(map(len, sequence.pieces)) > room or start is not conversation:
                ends = list(accumulate(map(len, sequence.pieces)))
                kept = sequence.pieces[: bisect_left(ends, room) // 2 * 2 + 4]
                if len(kept) < len(ends) or start is not conversation:
                    shortened.append(len(sequences))
                sequence = sequence._replace(pieces=[self._enough_of(p, limit) for p in kept])
            sequences.append(sequence)
        table = self._tokenise(sequences)
        # The last answer of a shortened sequence may not be written as it is in the whole one.
        spans = table["earlier_answers"].take(np.array(shortened, int)).to_pylist()
        again = [
            at for at, own in zip(shortened, spans, strict=True) if max(own, default=0) <= limit
        ]
        if not again:
            return table
        given = [conversations[at] for at in again], [parts[at] for at in again]
        return with_rows(table, np.array(again), self._within(*given, limit, 2 * room))

    def _enough_of(self, piece: str, limit: int) -> str:
        """A huge piece's start, if that alone is too long. Tokenising all may take gigabytes."""
        start = piece[: 2 * USUAL_CHARACTERS * limit]
        is_enough = (
            len(piece) > 2 * len(start) and self._locate([[start]], [1])[1][0] > limit + REACH
        )
        return start if is_enough else piece

    def _first_turns(self, conversation: Conversation, room: int) -> Conversation:
        """Without the answers that start well after `room` characters, if it is one sequence."""
        turns, size, spare = conversation.turns, 0, 2
        for number, turn in enumerate(turns):
            size += len(turn["content"]) + REACH
            spare -= size > room and is_trained(turn)
            if not spare and number + 1 < len(turns):
                is_one = self.is_one_sequence(conversation)
                return replace(conversation, turns=turns[: number + 1]) if is_one else conversation
        return conversation

    def _tokenise(self, sequences: list[Sequence]) -> pa.Table:
        """A prompt and its answer are tokenised apart, since the model gets the prompt alone."""
        prompts, answers = [s.pieces[:-1] for s in sequences], [s.pieces[-1:] for s in sequences]
        spelled = ["".join(each.pieces).count(BREAK) for each in sequences]
        ids, sizes, spans = self._locate(prompts, spelled)
        if self._before:
            starts = np.repeat(np.cumsum(sizes) - sizes, len(self._before))
            ids = np.insert(ids, starts, self._before * len(sizes))
            sizes, spans = sizes + len(self._before), spans + len(self._before)
        if self.tokenizer.is_byte_level:
            own, counts, _ = self._locate(answers, spelled)
        else:
            # A template's answers are often a few labels.
            continued = functools.cache(self._continued)
            after = [continued(_tail(s.pieces[-2]), s.pieces[-1]) for s in sequences]
            own, counts = np.concatenate([ids[:0], *after]), np.array([*map(len, after)], int)
        if self._after:
            own, counts = np.insert(own, np.cumsum(counts), self._after[0]), counts + 1
        endings = pa.array([each.ending for each in sequences], pa.string()).dictionary_encode()
        known: list[Many[int] | np.ndarray] = [
            self._continued(_tail(self._eos), e) if e else []
            for e in endings.dictionary.to_pylist()
        ]
        columns = [
            lists_of(ids, sizes),
            lists_of(own, counts),
            pa.array(known, IDS).take(endings.indices),
            lists_of(spans.astype(np.int32), np.array([len(each) - 1 for each in prompts], int)),
            pa.array(spelled, pa.int32()),
            pa.array([each.notes for each in sequences], pa.int32()),
        ]
        return pa.table(columns, list(ENCODED))

    def _locate(self, texts: list[list[str]], spelled: Many[int]) -> tuple[np.ndarray, ...]:
        if not any(spelled):
            return self.tokenizer.locate_all(texts)
        found: list[tuple[np.ndarray, ...]] = []
        for is_hidden, run in groupby(texts, key=lambda pieces: BREAK in "".join(pieces)):
            own = list(run)
            found += (
                map(self.markers.locate, own) if is_hidden else [self.tokenizer.locate_all(own)]
            )
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def _continued(self, prompt_end: str, text: str) -> np.ndarray:
        """The ids of a text after a prompt. Alone, many tokenizers would start it with a space."""
        for tail in (prompt_end, self._eos, ""):
            known, both = (self._locate([[each]], [1])[0] for each in (tail, tail + text))
            if np.array_equal(both[: len(known)], known):
                break
        return both[len(known) :]


def _tail(prompt: str) -> str:
    return prompt.replace(BREAK, "")[-REACH:]
