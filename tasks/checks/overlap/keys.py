"""Hashes of the text in rows, ignoring letter case, punctuation and spacing.

Three kinds of text can match:
- A whole row of 4 words or more.
- A whole field of 13 words or more. A field of 4 to 12 words also counts, unless it is a minor part
  of its evaluation row (see `TableWords._minor`).
- A run of 13 words within one field.

So paraphrases are missed, and so is a text of under 13 words inside a longer one.
"""

import re
import unicodedata
from enum import IntEnum
from functools import cache

import numpy as np
import pyarrow as pa

from ...examples.words import texts_in
from ...system.randomness import scramble

RUN_WORDS = 13
FEWEST_WORDS = 4
_QUOTED_LENGTH = 120
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SPACE, _LETTER, _WORD = range(3)
# Thai, Lao, kana and Han have no spaces, so each of their characters counts as a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


class Kind(IntEnum):
    """What a key stands for."""

    ROW = 0
    TEXT = 1
    RUN = 2


# `context` is a hash of the field that the key comes from or, for a field of under 13 words, of its
# row. Text that recurs in many contexts is boilerplate.
KEY = np.dtype([("hash", "u8"), ("context", "u4"), ("row", "u8"), ("kind", "u1")])


class TableWords:
    """The words of every text in a table, at any depth."""

    def __init__(self, table: pa.Table) -> None:
        self._row_count = len(table)
        texts: list[str] = []
        rows = [np.empty(0, np.int64)]
        for column in table.columns:
            for strings, owners in texts_in(column.combine_chunks()):
                texts += (
                    unicodedata.normalize("NFKC", t or "").casefold() for t in strings.to_pylist()
                )
                rows.append(owners)
        self._row_of_text = np.concatenate(rows)
        self._asks = np.array([text.rstrip().endswith("?") for text in texts], bool)
        self._joined = " ".join(texts)
        self._starts, self._hashes = _hash_words(self._joined)
        text_ends = np.cumsum([len(text) + 1 for text in texts])
        self._text_of_word = np.searchsorted(text_ends, self._starts, side="right")
        self._lengths = np.bincount(self._text_of_word, minlength=len(texts))
        self._text_hashes = _hash_groups(self._hashes, self._lengths)

    def keys(self, first_row: int, *, minor_texts: bool) -> np.ndarray:
        """The keys of all rows, fields and runs. `minor_texts` includes the minor fields too."""
        lengths, row_of_text = self._lengths, self._row_of_text
        row_lengths = np.bincount(row_of_text, lengths, self._row_count)
        row_hashes = np.zeros(self._row_count, np.uint64)
        np.add.at(row_hashes, row_of_text, self._text_hashes)
        row_hashes = scramble(row_hashes)
        rows = np.flatnonzero(row_lengths >= FEWEST_WORDS)

        long = lengths >= RUN_WORDS
        counts = long | minor_texts | ~self._minor(row_lengths)
        texts = np.flatnonzero(counts & (lengths >= FEWEST_WORDS))
        contexts = np.where(long, self._text_hashes, row_hashes[row_of_text])
        firsts, run_hashes = self._runs()
        run_texts = self._text_of_word[firsts]
        keys = np.concatenate(
            [
                _keys(Kind.ROW, row_hashes[rows], row_hashes[rows], rows),
                _keys(Kind.TEXT, self._text_hashes[texts], contexts[texts], row_of_text[texts]),
                _keys(Kind.RUN, run_hashes, contexts[run_texts], row_of_text[run_texts]),
            ]
        )
        keys["row"] += np.uint64(first_row)
        return keys

    def quote(self, key: int) -> str:
        """Quotes from where the key's text starts. For a whole row, quotes its longest field."""
        firsts, run_hashes = self._runs()
        if len(found := firsts[run_hashes == key]):
            first, text = found[0], self._text_of_word[found[0]]
        else:
            text = np.argmax(np.where(self._text_hashes == key, np.inf, self._lengths))
            first = np.searchsorted(self._text_of_word, text)
        after = np.searchsorted(self._text_of_word, text, side="right")
        stop = self._starts[after] if after < len(self._starts) else None
        quoted = " ".join(self._joined[self._starts[first] : stop].split())
        return quoted if len(quoted) <= _QUOTED_LENGTH else f"{quoted[:_QUOTED_LENGTH]}..."

    def _minor(self, row_lengths: np.ndarray) -> np.ndarray:
        """Which fields say too little to identify their row.

        These are fields with under a third of the row's words, and questions whose row also has a
        statement of 5 words or more: "What is the passage about?" means nothing without the
        passage.
        """
        lengths, row_of_text = self._lengths, self._row_of_text
        context = np.zeros(self._row_count, np.int64)
        np.maximum.at(context, row_of_text, lengths * ~self._asks)
        needs_context = self._asks & (context[row_of_text] > FEWEST_WORDS)
        return np.asarray(needs_context | (3 * lengths < row_lengths[row_of_text]))

    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The first word and the hash of each run that stays within a text."""
        count = max(len(self._hashes) - RUN_WORDS + 1, 0)
        hashes = np.zeros(count, np.uint64)
        for offset in range(RUN_WORDS):
            hashes *= _MULTIPLIER
            hashes += self._hashes[offset : offset + count]
        firsts = np.flatnonzero(self._text_of_word[:count] == self._text_of_word[RUN_WORDS - 1 :])
        return firsts, scramble(hashes[firsts])


def _keys(kind: Kind, hashes: np.ndarray, contexts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    keys = np.empty(len(hashes), KEY)
    keys["hash"], keys["context"], keys["row"], keys["kind"] = hashes, contexts, rows, kind
    return keys


def _hash_words(text: str) -> tuple[np.ndarray, np.ndarray]:
    """The offset and the hash of each word."""
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    roles = _roles().take(codes, mode="clip")
    goes_on = np.zeros(len(codes), bool)
    goes_on[1:] = (roles[1:] == _LETTER) & (roles[:-1] == _LETTER)
    kept = roles != _SPACE
    starts = ~goes_on & kept
    lengths = np.diff(np.flatnonzero(starts[kept]), append=np.count_nonzero(kept))
    return np.flatnonzero(starts), _hash_groups(codes[kept].astype(np.uint64), lengths)


def _hash_groups(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """An order-sensitive hash of each consecutive group of `values`; 0 for an empty group."""
    ends = np.cumsum(lengths)
    positions = (np.arange(len(values)) - (ends - lengths).repeat(lengths)).astype(np.uint64)
    sums = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(scramble(values + positions * _MULTIPLIER), out=sums[1:])
    return np.asarray(sums[ends] - sums[ends - lengths])


@cache
def _roles() -> np.ndarray:
    """Each code point's role in splitting words. The last entry covers all above U+FFFF.

    Those, such as emoji and rare Han, count as a word each.
    """

    def role(character: str) -> int:
        if unicodedata.category(character)[0] not in "LMN":
            return _SPACE
        return _WORD if _UNSPACED.match(character) else _LETTER

    return np.array([*(role(chr(code)) for code in range(2**16)), _WORD], np.uint8)
