"""Searches for the longest version of an example that fits a limit of tokens.

A search is a generator: it yields a conversation, and is sent its number of tokens. So
`Shortening` can tokenise one attempt of every long example in a single call.
"""

from bisect import bisect_right
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation, is_trained
from ...prompts.fields import SHORT_TEXT, Fields
from ...system.errors import ModelError
from ..arrays import list_lengths, with_rows
from .turns import STEPS, Step, Truncation, demonstrations, question

# After this many guesses the tokens must be spread unevenly, so every other attempt bisects.
_GUESSES = 6


class Attempt(NamedTuple):
    conversation: Conversation
    size: int
    # Its row among all that were encoded.
    place: int = -1


class Shortened(NamedTuple):
    attempt: Attempt
    lost: Truncation


_T = TypeVar("_T")
Search = Generator[Conversation, Attempt, _T]


@dataclass(frozen=True)
class Shortening:
    """Shortens the long examples of a table."""

    # The columns whose lengths add up to an example's size.
    counted: Sequence[str]
    # Gives those columns, and any that change with them.
    encode: Callable[[list[Conversation]], pa.Table]

    def __call__(
        self,
        examples: pa.Table,
        limits: np.ndarray,
        remake: Callable[[np.ndarray], Sequence[Conversation]],
        search: Callable[["Shortener", Attempt], Search[Shortened | None]],
    ) -> tuple[pa.Table, np.ndarray]:
        """The examples, and what each lost. One that cannot be shortened enough stays whole."""
        sizes, lost = self._sizes(examples), np.zeros(len(examples), np.uint8)
        long = np.flatnonzero(sizes > limits)
        searches = [
            search(Shortener(int(limits[at])), Attempt(each, int(sizes[at])))
            for at, each in zip(long, remake(long) if len(long) else (), strict=True)
        ]
        found, tables = self._run(searches)
        if found:
            shortened, places = long[list(found)], [each.attempt.place for each in found.values()]
            lost[shortened] = [each.lost for each in found.values()]
            examples = with_rows(examples, shortened, pa.concat_tables(tables).take(places))
        return examples, lost

    def _run(
        self, searches: Sequence[Search[Shortened | None]]
    ) -> tuple[dict[int, Shortened], list[pa.Table]]:
        """The results of the searches that succeed, by number, and the tables of all attempts."""
        found, tables, places = {}, list[pa.Table](), count()
        replies: dict[int, Attempt | None] = dict.fromkeys(range(len(searches)))
        while True:
            asked = {}
            for number, reply in replies.items():
                search = searches[number]
                try:
                    asked[number] = search.send(reply) if reply else next(search)
                except StopIteration as stop:
                    if stop.value:
                        found[number] = stop.value
            if not asked:
                return found, tables
            tables.append(self.encode(list(asked.values())))
            attempts = map(Attempt, asked.values(), self._sizes(tables[-1]).tolist(), places)
            replies = dict(zip(asked, attempts, strict=True))

    def _sizes(self, table: pa.Table) -> np.ndarray:
        return np.asarray(np.sum([list_lengths(table[name]) for name in self.counted], axis=0))


def too_short(limit: int, frame: int) -> ModelError:
    return ModelError(
        f"A length of {limit} tokens is too short: the prompt format's frame, with one token "
        f"of input and one of answer, takes {frame}. Raise the length."
    )


@dataclass(frozen=True)
class Shortener:
    """The searches for one limit. Each starts from an example that is too long."""

    limit: int

    def input(self, whole: Attempt) -> Search[Shortened | None]:
        """For a limit on the input alone. None if not even the template's words fit."""
        return (yield from (self._prompt if whole.conversation.fields else self._turns)(whole))

    def demonstrations(self, whole: Attempt) -> Search[Shortened]:
        """Drops as many as it must, the last first. Without any, it may still be too long."""
        step = demonstrations(whole.conversation)
        bare = yield step.keep(0)
        fits = bare.size <= self.limit
        return Shortened((yield from self._most(step, bare, whole)) if fits else bare, step.lost)

    def passage(self, whole: Attempt, cuts_end: bool) -> Search[Shortened | None]:
        """For a limit on input and answer together, which the first answer ends beyond."""
        turns, lost = whole.conversation.turns, Truncation(0)
        first = next(number for number, turn in enumerate(turns) if number and is_trained(turn))
        if first + 1 < len(turns):
            whole = yield replace(whole.conversation, turns=turns[: first + 1])
            lost = Truncation.TURNS
        has_fields = whole.conversation.fields and not cuts_end
        for search in (self._prompt, self._middle) if has_fields else (self._turns,):
            if best := (yield from search(whole)):
                return Shortened(best.attempt, best.lost | lost)
        return None

    def _turns(self, whole: Attempt) -> Search[Shortened | None]:
        """Drops demonstrations and early turns, and then shortens the other turns."""
        lost = Truncation(0)
        for make_step in STEPS:
            if len((step := make_step(whole.conversation)).sizes) == 1:
                continue
            least = yield step.keep(0)
            if least.size <= self.limit:
                return Shortened((yield from self._most(step, least, whole)), lost | step.lost)
            # If cutting the question is not enough, it shares the room with the preamble.
            if make_step is not question:
                whole, lost = least, lost | step.lost
        return None

    def _prompt(self, whole: Attempt) -> Search[Shortened | None]:
        """Drops demonstrations, the last first, and then shortens the longest fields."""
        conversation, lost = whole.conversation, Truncation(0)
        assert conversation.fields
        if conversation.demonstrations:
            whole, lost = fewer = yield from self.demonstrations(whole)
            if whole.size <= self.limit:
                return fewer
        for text in conversation.fields.briefer:
            lost = Truncation.DEMONSTRATIONS
            whole = yield whole.conversation.with_input(text)
            if whole.size <= self.limit:
                return Shortened(whole, lost)
        text, put = whole.conversation.turns[-2]["content"], whole.conversation.with_input
        best = yield from self._fields(conversation.fields, text, put, whole)
        return best and Shortened(best, lost | Truncation.INPUT)

    def _middle(self, whole: Attempt) -> Search[Shortened | None]:
        """For an input whose fields cannot be cut enough. Its start and its end stay."""
        shown = whole.conversation.demonstrations
        bare = replace(whole.conversation, demonstrations=shown and [])
        text = bare.turns[-2]["content"]
        halves = {"start": text[: len(text) // 2], "end": text[len(text) // 2 :][::-1]}
        fields = Fields(halves, lambda cut: f"{cut['start']} {cut['end'][::-1]}")
        best = yield from self._fields(fields, text, bare.with_input, whole)
        return best and Shortened(best, Truncation.INPUT | Truncation.DEMONSTRATIONS * bool(shown))

    def _most(self, step: Step, least: Attempt, whole: Attempt) -> Search[Attempt]:
        """The most of a step's part that fits, given that `least` of it does."""
        sizes = step.sizes
        per_token = sizes[-1] / max(1, whole.size - least.size)

        def make(amount: int) -> tuple[Conversation, range]:
            return step.keep(amount), range(amount, amount + 1)

        def guess(amount: int, last: Attempt) -> float:
            return bisect_right(sizes, sizes[amount] + (self.limit - last.size) * per_token) - 1

        return (yield from self._largest(range(1, len(sizes) - 1), whole, make, guess)) or least

    def _fields(
        self, fields: Fields, text: str, put: Callable[[str], Conversation], whole: Attempt
    ) -> Search[Attempt | None]:
        """`text` is what the fields give uncut, and `put` makes a conversation of such a text."""
        longest, lengths = fields.lengths(text)
        kept = len(text)

        def make(allowance: int) -> tuple[Conversation | None, range]:
            nonlocal kept
            shorter, same = fields.within(allowance, longest)
            kept = len(shorter or "")
            return put(shorter) if shorter else None, same

        def guess(allowance: int, last: Attempt) -> float:
            saved = whole.size - last.size
            per_token = (len(text) - kept) / saved if saved > SHORT_TEXT else len(text) / whole.size
            return _moved(allowance, (self.limit + 0.5 - last.size) * per_token, lengths)

        return (yield from self._largest(range(longest), whole, make, guess))

    def _largest(
        self,
        amounts: range,
        whole: Attempt,
        make: Callable[[int], tuple[Conversation | None, range]],
        guess: Callable[[int, Attempt], float],
    ) -> Search[Attempt | None]:
        """The attempt with the largest of `amounts` that fits. `whole` has the next amount.

        `make` gives an amount's conversation, and the amounts that give the same one. `guess` gives
        the amount to try after the last.
        """
        low, high, amount = amounts.start, amounts.stop, amounts.stop
        last: Attempt | None = whole
        best, tried, rounds = None, [whole], 0
        while low < high and not (best and best.size == self.limit):
            rounds += 1
            guesses = rounds <= _GUESSES or rounds % 2 == 0
            # Doubling from below keeps the attempts short, however long the text is.
            middle = min((low + high) // 2, 2 * low + self.limit)
            wanted = int(guess(amount, last)) if last and guesses else middle
            shorter, same = make(min(max(wanted, low), high - 1))
            amount = same.start
            if shorter is None:
                # The template needs more of a field than this.
                low, last = same.stop, None
                continue
            # Cutting a field that is not printed changes nothing.
            last = next((each for each in tried if each.conversation == shorter), None)
            if last is None:
                tried.append(last := (yield shorter))
            if last.size <= self.limit:
                best, low = last, same.stop
            else:
                high = same.start
        return best


def _moved(allowance: int, characters: float, lengths: list[int]) -> float:
    """The allowance at which fields of these rising `lengths` have that many more characters."""
    left = sum(min(length, allowance) for length in lengths) + characters
    for done, length in enumerate(lengths):
        if (share := left / (len(lengths) - done)) <= length:
            return share
        left -= length
    return allowance + characters
