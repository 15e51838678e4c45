"""What the segmenter finds. Offsets count code points of the text that it was given."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Token:
    """A token as it is written, so "don't" is one. `text` is the input's slice `[start:end]`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, slots=True)
class Sentence:
    """A sentence and its `tokens`. `text` is the input's slice `[start:end]`."""

    start: int
    end: int
    text: str
    # A row of start and end for each token. Most callers never ask for the tokens.
    _token_bounds: NDArray[np.intp] = field(repr=False, compare=False)

    @property
    def tokens(self) -> list[Token]:
        return [
            Token(start, end, self.text[start - self.start : end - self.start])
            for start, end in self._token_bounds.tolist()
        ]
