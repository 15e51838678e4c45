"""Makes a long input fit by shortening its data, so that the question at its end survives."""

import functools
import math
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from typing import Any

from ..vocabulary import Tokenizer
from .conversation import Pair, with_demonstrations
from .fields import Fields
from .jinja.sentences import segmenter
from .nested import leaves, map_leaves
from .prompt import NATURAL_INSTRUCTIONS
from .renderer import Renderer
from .rows import RowBatch, hide_separators, reveal_separators
from .shapes.natural_instructions import Instance, read_instance

# A field of at most this many tokens, and at most half the length, is short and stays whole.
SHORT_FIELD_TOKENS = 64
# Text beyond this many characters for each token of the length is not even segmented.
_CHARACTERS_PER_TOKEN = 16


def row_fields(renderer: Renderer, batch: RowBatch) -> Callable[[int], Fields]:
    """Gives the fields of any row of `batch`, by its number."""
    rows, prompt = dict(zip(batch.numbers, batch.written, strict=True)), renderer.prompt
    # After the cut, which could otherwise fall inside the stand-in for a separator.
    hidden = hide_separators if batch.hides_separators and not prompt.shape else lambda row: row

    def fields(number: int) -> Fields:
        row = rows[number]
        if prompt.shape == NATURAL_INSTRUCTIONS:
            return _instance_fields(read_instance(row, prompt.template.name))
        whole = hidden(row)
        return Fields(row, lambda cut: renderer.input_of_changed_row(number, whole, hidden(cut)))

    return fields


def _instance_fields(instance: Instance) -> Fields:
    counts = reversed(range(len(instance.examples)))
    return Fields(
        {"definition": instance.definition, "input": instance.input},
        lambda cut: replace(instance, examples=(), **cut).text(),
        [replace(instance, examples=instance.examples[:count]).text() for count in counts],
    )


@dataclass(frozen=True)
class _Cuts:
    """The offsets at which a field may be cut, and the number of tokens before each.

    They are the word ends in its first sentence, and then the sentence ends.
    """

    ends: list[int]
    tokens: list[int]

    def end_within(self, tokens: int) -> int:
        return self.ends[max(0, bisect_right(self.tokens, tokens) - 1)]


class Fitter:
    def __init__(self, encoder: Tokenizer, length: int) -> None:
        self._encoder, self._length = encoder, length

    def fit(
        self,
        inputs: str,
        demonstrations: Sequence[Pair],
        row: dict[str, Any],
        choices: Sequence[str],
        render: Callable[[dict[str, Any]], str | None],
    ) -> str | None:
        """The longest input that fits, or None. `render` gives the input of a changed row."""
        if demonstrations and self._fits(inputs):
            shown = _largest(
                len(demonstrations) - 1,
                lambda count: self._fits(with_demonstrations(demonstrations[:count], inputs)),
            )
            return with_demonstrations(demonstrations[: shown or 0], inputs)

        cuts = {
            text: found
            for text in leaves(row)
            if isinstance(text, str)
            and not any(reveal_separators(text).strip() in choice for choice in choices)
            and (found := _cuts(self._encoder, self._length, text[: self._reach + 1]))
        }

        @functools.cache
        def attempt(ends: tuple[int, ...]) -> str | None:
            shortened = {text: text[:end] for text, end in zip(cuts, ends, strict=True)}
            candidate = render(
                map_leaves(lambda x: shortened.get(x, x) if type(x) is str else x, row)
            )
            return candidate if candidate and self._fits(candidate) else None

        # All fields get the same token allowance, so the longest are cut first.
        def with_allowance(tokens: int) -> str | None:
            return attempt(tuple(field.end_within(tokens) for field in cuts.values()))

        allowance = _largest(self._length, lambda tokens: with_allowance(tokens) is not None)
        return None if allowance is None else with_allowance(allowance)

    def fit_instance(self, instance: Instance, demonstrations: Sequence[Pair]) -> str | None:
        """Drops its examples, last first.

        Then shortens its input, and finally the definition too.
        """
        if demonstrations and self._fits(whole := instance.text()):
            return self.fit(whole, demonstrations, {}, (), lambda _: None)
        for count in range(len(instance.examples), -1, -1):
            instance = replace(instance, examples=instance.examples[:count])
            if self._fits(text := instance.text()):
                return text

        def shorten(**fields: str) -> str | None:
            return self.fit(text, (), fields, (), lambda cut: replace(instance, **cut).text())

        return shorten(input=instance.input) or shorten(
            input=instance.input, definition=instance.definition
        )

    @property
    def _reach(self) -> int:
        return self._length * _CHARACTERS_PER_TOKEN

    def _fits(self, text: str) -> bool:
        return len(self._encoder.encode(text)) <= self._length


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
