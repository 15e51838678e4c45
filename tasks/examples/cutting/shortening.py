"""Searches for the longest version of an example that fits a limit of tokens.

A search is a generator: it yields a conversation, and is sent its number of tokens. So
`Shortening` can tokenise one attempt of every long example in a single call.
"""

from bisect import bisect_right
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count
from operator import itemgetter
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ...errors import ModelError
from ...prompts.conversation import Conversation
from ...prompts.fields import SHORT_TEXT, Fields
from ...vocabulary import Tokenizer
from ..arrays import list_lengths, with_column
from .turns import Parts, Truncation

_ATTEMPTS_TO_FIT = 4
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
    tokenizer: Tokenizer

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
            search(Shortener(int(limits[at]), self.tokenizer), Attempt(each, int(sizes[at])))
            for at, each in zip(long, remake(long) if len(long) else (), strict=True)
        ]
        found, tables = self._run(searches)
        if found:
            attempts, order = pa.concat_tables(tables), np.arange(len(examples))
            shortened = long[list(found)]
            order[shortened] = [len(examples) + each.attempt.place for each in found.values()]
            lost[shortened] = [each.lost for each in found.values()]
            for name in attempts.column_names:
                both = pa.chunked_array([*examples[name].chunks, *attempts[name].chunks])
                examples = with_column(examples, name, both.take(order))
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
    tokenizer: Tokenizer

    def input(self, whole: Attempt) -> Search[Shortened | None]:
        """For a limit on the input alone. None if not even the template's words fit."""
        if whole.conversation.fields:
            return (yield from self._prompt(whole))
        try:
            return (yield from self.turns(whole))
        except ModelError:
            return None

    def sequence(self, whole: Attempt) -> Search[Shortened]:
        """For a limit on input and answer together. The answer is cut last."""
        if whole.conversation.fields:
            for search in (self._prompt, self._prompt_and_answer, self._middle):
                if best := (yield from search(whole)):
                    return best
        return (yield from self.turns(whole))

    def turns(self, whole: Attempt) -> Search[Shortened]:
        """Drops demonstrations and early turns, and then cuts the ends off the other turns."""
        conversation = whole.conversation
        parts = Parts(conversation)
        best, amount = yield from self._most_parts(parts, whole.size)
        if best is None:
            # The first character alone may be several tokens.
            parts = Parts(conversation, least=0)
            best, amount = yield from self._most_parts(parts, whole.size)
        if best is None:
            raise too_short(self.limit, amount)
        if parts.cuts_preamble(amount):
            # A long system turn or tool list must not crowd out the question, so cut both together.
            parts = Parts(conversation, parts.least, share=True)
            return (yield from self._most_parts(parts, whole.size))[0] or best
        if Truncation.INPUT in best.lost and Truncation.ANSWER not in best.lost:
            return Shortened((yield from self._by_sentences(conversation, best.attempt)), best.lost)
        return best

    def _prompt(self, whole: Attempt) -> Search[Shortened | None]:
        """Drops demonstrations, the last first, and then shortens the longest fields."""
        conversation, lost = whole.conversation, Truncation(0)
        assert conversation.fields
        if conversation.demonstrations:
            lost = Truncation.DEMONSTRATIONS
            bare = yield replace(conversation, demonstrations=[])
            if bare.size <= self.limit:
                return Shortened((yield from self._demonstrations(whole, bare)), lost)
            whole = bare
        for text in conversation.fields.briefer:
            lost = Truncation.DEMONSTRATIONS
            whole = yield whole.conversation.with_input(text)
            if whole.size <= self.limit:
                return Shortened(whole, lost)
        text, put = whole.conversation.plain_input(), whole.conversation.with_input
        if not (best := (yield from self._fields(conversation.fields, text, put, whole))):
            return None
        best = yield from self._by_sentences(conversation, best)
        return Shortened(best, lost | Truncation.INPUT)

    def _prompt_and_answer(self, whole: Attempt) -> Search[Shortened | None]:
        """For an answer that leaves no room for the template's words. It shares with the fields."""
        conversation, answer = whole.conversation, whole.conversation.plain_answer()
        assert conversation.fields
        if not (least := conversation.fields.within(0, 1).text):
            return None
        brief = conversation.with_answer("a")
        frame = yield replace(brief.with_input(least), demonstrations=brief.demonstrations and [])
        half = replace(self, limit=(frame.size + self.limit) // 2)
        short: Shortened | None = Shortened(asked := (yield brief), Truncation(0))
        if asked.size > half.limit:
            short = yield from half._prompt(asked)
        if not short:
            return None
        put, fields = short.attempt.conversation.with_answer, Fields({"": answer}, itemgetter(""))
        best = yield from self._fields(fields, answer, put, (yield put(answer)))
        return best and Shortened(best, short.lost | Truncation.ANSWER)

    def _middle(self, whole: Attempt) -> Search[Shortened | None]:
        """For an input whose fields cannot be cut enough. Its start and its end stay."""
        shown = whole.conversation.demonstrations
        bare = replace(whole.conversation, demonstrations=shown and [])
        text = bare.plain_input()
        halves = {"start": text[: len(text) // 2], "end": text[len(text) // 2 :][::-1]}
        fields = Fields(halves, lambda cut: f"{cut['start']} {cut['end'][::-1]}")
        best = yield from self._fields(fields, text, bare.with_input, whole)
        return best and Shortened(best, Truncation.INPUT | Truncation.DEMONSTRATIONS * bool(shown))

    def _demonstrations(self, whole: Attempt, bare: Attempt) -> Search[Attempt]:
        shown = whole.conversation.demonstrations or ()
        ends = list(accumulate((len(inputs) + len(target) for inputs, target in shown), initial=0))
        per_token = ends[-1] / (whole.size - bare.size)

        def make(kept: int) -> tuple[Conversation, range]:
            return replace(bare.conversation, demonstrations=shown[:kept]), range(kept, kept + 1)

        def guess(kept: int, last: Attempt) -> float:
            return bisect_right(ends, ends[kept] + (self.limit - last.size) * per_token) - 1

        return (yield from self._largest(range(1, len(shown)), whole, make, guess)) or bare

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
            wanted = int(guess(amount, last)) if last and guesses else (low + high) // 2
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

    def _most_parts(self, parts: Parts, size: int) -> Search[tuple[Shortened | None, int]]:
        """The longest version that fits, and its amount. Or None, and the fewest tokens."""

        def attempt(amount: int) -> Search[Shortened]:
            shorter, lost = parts.keep(amount)
            return Shortened((yield shorter), lost)

        limit, low, high, high_size = self.limit, 0, parts.total, size
        best = yield from attempt(low)
        if (low_size := best.attempt.size) > limit:
            return None, low_size
        misses = 0
        while (following := parts.after(low)) < high and not (
            low_size == limit and following == low + 1 and low
        ):
            guess = low + int((high - low) * (limit + 0.5 - low_size) / (high_size - low_size))
            misses += 1
            if misses > _GUESSES and misses % 2:
                guess = min((low + high) // 2, 2 * following + limit)
            amount = max(following, parts.round_down(min(guess, high - 1)))
            tried = yield from attempt(amount)
            if tried.attempt.size <= limit:
                low, low_size, best = amount, tried.attempt.size, tried
            else:
                high, high_size = amount, tried.attempt.size
        # The start of a word may take as many tokens as all of it, so the whole text may still fit.
        if (end := parts.end_of_stage(low)) - low <= SHORT_TEXT and end < parts.total:
            tried = yield from attempt(end)
            if tried.attempt.size <= limit:
                return tried, end
        return best, low

    def _by_sentences(self, whole: Conversation, cut: Attempt) -> Search[Attempt]:
        """If fitting is on, an input that ends at a sentence takes the place of `cut`."""
        if not whole.fit:
            return cut
        asked = cut.conversation.turns[-2]["content"]
        room = len(self.tokenizer.encode(asked)) + self.limit - cut.size
        for _ in range(_ATTEMPTS_TO_FIT):
            if room < 1 or (text := whole.fit(room)) is None:
                break
            tried = yield cut.conversation.with_input(text)
            if tried.size <= self.limit:
                return tried
            room -= tried.size - self.limit
        return cut


def _moved(allowance: int, characters: float, lengths: list[int]) -> float:
    """The allowance at which fields of these rising `lengths` have that many more characters."""
    left = sum(min(length, allowance) for length in lengths) + characters
    for done, length in enumerate(lengths):
        if (share := left / (len(lengths) - done)) <= length:
            return share
        left -= length
    return allowance + characters
