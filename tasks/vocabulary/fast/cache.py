"""Remembers phrases and words, because the templates of a dataset repeat both."""

from collections.abc import Callable
from itertools import compress, count, repeat
from operator import is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .words import LIMIT_UNIT, TOKEN, WordEncoder

MEMORY_LIMIT = 64 << 20
"""Bytes of phrases, and as many of words, past which that cache starts again."""

# Neither byte occurs in UTF-8.
_CUT = b"\xfe"
_END = b"\xff"
# Id -1. A real token ends in a zero byte, so a search cannot find this across two tokens.
_END_TOKEN = b"\xff" * TOKEN.itemsize
_ENTRY_OVERHEAD = 130


class _Memo:
    def __init__(self, encode: Callable[[list[bytes]], list[bytes]]) -> None:
        self._encode = encode
        self._forget()

    def tokens(self, keys: list[bytes]) -> bytes:
        """The tokens of all the keys, joined. Only a miss costs a step in the interpreter."""
        known = self._known  # Another thread may replace it.
        found: list[Any] = list(map(known.get, keys))
        if None in found:
            missing = list(compress(count(), map(is_, found, repeat(None))))
            self._learn(known, list(dict.fromkeys(map(keys.__getitem__, missing))))
            for i in missing:
                found[i] = known[keys[i]]
        return b"".join(found)

    def _learn(self, known: dict[bytes, bytes], keys: list[bytes]) -> None:
        encoded = self._encode(keys)
        known.update(zip(keys, encoded, strict=True))
        self._size += sum(map(len, keys)) + sum(map(len, encoded)) + _ENTRY_OVERHEAD * len(keys)
        if self._size > MEMORY_LIMIT:
            self._forget()

    def _forget(self) -> None:
        self._known = {_END: _END_TOKEN}
        self._size = 0


class PhraseCache:
    """Cuts rows into phrases, and only the phrases that it has not seen into words."""

    def __init__(self, words: WordEncoder) -> None:
        self._cuts_at_line_feeds = b"\n" in words.separators
        self._to_spaces = bytes.maketrans(words.separators, b" " * len(words.separators))
        self._words = _Memo(words.encode)
        self._phrases = _Memo(self._encode_phrases)

    def encode(self, rows: list[bytes]) -> tuple[NDArray[np.int32], NDArray[np.intp], list[int]]:
        """The ids with a -1 after each row, where those lie, and the rows that may be wrong."""
        tokens = np.frombuffer(self._phrases.tokens(self._cut(rows)), TOKEN)
        ids = tokens["id"].copy()
        ends = np.flatnonzero(ids < 0)
        return ids, ends, _rows_past_a_limit(tokens, ends)

    def _cut(self, rows: list[bytes]) -> list[bytes]:
        """Cuts where a template's own words tend to meet a row's: after punctuation, at lines."""
        text = np.frombuffer(bytearray(_CUT + _END + _CUT).join([*rows, b""]), np.uint8)
        before, after = text[:-1], text[1:]
        cuts = (before == ord(".")) | (before == ord("?")) | (before == ord(":"))
        cuts &= after == ord(" ")
        if self._cuts_at_line_feeds:
            cuts |= after == ord("\n")
        after[np.flatnonzero(cuts)] = ord(_CUT)
        return text.tobytes().split(_CUT)

    def _encode_phrases(self, phrases: list[bytes]) -> list[bytes]:
        words = (b" " + _END + b" ").join(phrases).translate(self._to_spaces).split(b" ")
        return self._words.tokens(words).split(_END_TOKEN)


def _rows_past_a_limit(tokens: NDArray[np.void], ends: NDArray[np.intp]) -> list[int]:
    costs, limits = tokens["cost"], tokens["limit"]
    starts = np.concatenate([[0], ends[:-1] + 1])
    totals = np.add.reduceat(costs, starts, dtype=np.int64) - costs[ends]
    # Few words have a limit within reach of any row, so only those are looked at closely.
    reach = min(int(totals.max()) // LIMIT_UNIT, np.iinfo(limits.dtype).max)
    near = np.flatnonzero(limits <= reach)
    rows = np.searchsorted(ends, near)
    doubtful = []
    for row in dict.fromkeys(rows[totals[rows] / LIMIT_UNIT > limits[near]].tolist()):
        span = slice(starts[row], ends[row])
        if (np.cumsum(costs[span]) / LIMIT_UNIT > limits[span]).any():
            doubtful.append(row)
    return doubtful
