"""Makes a long input fit by shortening its data, so that the question at its end survives."""

import functools
import math
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import Any

from ..vocabulary import Tokenizer
from .conversation import Pair, with_demonstrations
from .fields import Fields
from .jinja.filters import segmenter
from .nested import leaves, map_leaves
from .prompt import PLAIN_SHOTS, ShotFormat
from .rows import reveal_separators

# A field of at most this many tokens, and at most half the length, is short and stays whole.
SHORT_FIELD_TOKENS = 64
# Text beyond this many characters for each token of the length is not even segmented.
_CHARACTERS_PER_TOKEN = 16


@dataclass(frozen=True)
class _Cuts:
    """The offsets at which a field may be cut, and the number of tokens before each.

    They are the word ends in its first sentence, and then the sentence ends.
    """

    ends: list[int]
    tokens: list[int]

    def end_within(self, tokens: int) -> int:
        return self.ends[max(0, bisect_right(self.tokens, tokens) - 1)]


@dataclass(frozen=True)
class Fitter:
    encoder: Tokenizer
    length: int
    shot_format: ShotFormat = PLAIN_SHOTS

    def fits(self, text: str, shown: Sequence[Pair] = ()) -> bool:
        whole = with_demonstrations(shown, text, self.shot_format)
        return len(self.encoder.encode(whole)) <= self.length

    def demonstrations(self, shown: list[Pair], inputs: str) -> list[Pair]:
        """The first of them that fit before `inputs`, given that not all do."""
        most = len(shown) - 1
        count = _largest(most, lambda n: self.fits(inputs, shown[:n]))
        return shown[: count or 0]

    def shorten(self, fields: Fields, choices: Sequence[str]) -> str | None:
        """The longest input that fits, or None."""
        if brief := next(filter(self.fits, fields.briefer), None):
            return brief
        attempts = (self._cut(row, fields, choices) for row in fields.stages)
        return next(filter(None, attempts), None)

    def _cut(self, row: dict[str, Any], fields: Fields, choices: Sequence[str]) -> str | None:
        """Shortens the texts in `row`, which is all or some of the fields."""
        reach = self.length * _CHARACTERS_PER_TOKEN
        cuts = {
            text: found
            for text in leaves(row)
            if isinstance(text, str)
            and not any(reveal_separators(text).strip() in choice for choice in choices)
            and (found := _cuts(self.encoder, self.length, text[: reach + 1]))
        }

        @functools.cache
        def attempt(ends: tuple[int, ...]) -> str | None:
            shortened = {text: text[:end] for text, end in zip(cuts, ends, strict=True)}
            changed = map_leaves(lambda x: shortened.get(x, x) if type(x) is str else x, row)
            candidate = fields.render(changed)
            return candidate if candidate and self.fits(candidate) else None

        # All fields get the same token allowance, so the longest are cut first.
        def with_allowance(tokens: int) -> str | None:
            return attempt(tuple(field.end_within(tokens) for field in cuts.values()))

        allowance = _largest(self.length, lambda tokens: with_allowance(tokens) is not None)
        return None if allowance is None else with_allowance(allowance)


def _largest(most: int, holds: Callable[[int], bool]) -> int | None:
    """The largest number up to `most` for which `holds`, which holds for smaller ones too."""
    count = bisect_right(range(most + 1), False, key=lambda number: not holds(number))
    return count - 1 if count else None


# Cached, since a dataset's templates cut the same fields one after another.
@functools.lru_cache(maxsize=2**13)
def _cuts(encoder: Tokenizer, length: int, text: str) -> _Cuts | None:
    """None for a short field."""
    whole = len(text) <= length * _CHARACTERS_PER_TOKEN
    if whole and len(encoder.encode(text)) <= min(SHORT_FIELD_TOKENS, math.ceil(length / 2)):
        return None
    (found,) = segmenter().segment([text])
    if not found:
        return None
    words = [word.end() for word in islice(re.finditer(r"\S+", text[: found[0].end]), length)]
    # If the text was clipped before segmenting, its last sentence is incomplete.
    later = [sentence.end for sentence in (found[1:] if whole else found[1:-1])]
    ends = words + later
    sizes = (len(encoder.encode(text[start:end])) for start, end in pairwise([0, *ends]))
    return _Cuts(ends, list(accumulate(sizes)))
