"""Finds evaluation text in training rows, word for word.

Each evaluation row gives *keys*, which are hashes of its text. A key points to an *item*: a long
text, or else the whole row. So a passage that has many questions is one item, and a key with many
items is boilerplate.
"""

from enum import IntEnum

import numpy as np

from ...examples.words import FEWEST_WORDS
from ...system.randomness import scramble
from .sides import MATCH, SPLIT_ROWS
from .texts import Part, RowTexts, expanded, opens_group

RUN_WORDS = 13
# The fewest words by which a question, and any other text, is known within a longer one.
_QUESTION_WORDS, _STATEMENT_WORDS = 6, 9
# Short pieces must be this share of a prompt's, and of the text that has them, and so many words.
_OF_PROMPT, _OF_TEXT, _PIECES_WORDS = 0.75, 0.05, 5
_BOILERPLATE_ITEMS, _BOILERPLATE_ROWS = 5, 3
_FILTER_SHIFT = np.uint64(64 - 23)
_KEY = np.dtype([("hash", "u8"), ("item", "u8"), ("row", "u4"), ("way", "u1"), ("words", "u1")])


class Way(IntEnum):
    ROW = 0
    FIELD = 1
    RUN = 2
    INSIDE = 3
    PIECES = 4


WAYS = (
    "the whole row",
    "a whole field",
    f"a run of {RUN_WORDS} words",
    "within a longer text",
    "with its options",
)


def keys_of(rows: RowTexts, wholes: np.ndarray, stride: int) -> np.ndarray:
    """The keys of evaluation rows, whose hashes are `wholes`, with one in `stride` of runs."""
    words, places = rows.words, rows.places
    lengths, hashes = words.lengths * (rows.parts != Part.ASIDE), words.whole()
    is_long = lengths >= RUN_WORDS
    items = np.where(is_long, hashes, rows.row_totals(scramble(hashes)))
    is_major = (3 * lengths >= rows.row_totals(lengths)) & ~rows.leans_on_passage
    is_known = rows.is_main & (lengths >= np.where(rows.asks, _QUESTION_WORDS, _STATEMENT_WORDS))
    runs, owners = words.runs(RUN_WORDS)
    sampled = is_long[owners] & (runs % np.uint64(stride) == 0)

    def keys(way: Way, chosen: np.ndarray, own: np.ndarray) -> np.ndarray:
        columns = [own, items[chosen], rows.numbers.start + places[chosen]]
        sizes = lengths[chosen].clip(max=RUN_WORDS)
        return np.rec.fromarrays([*columns, np.full(len(own), way), sizes], _KEY)

    fields = (lengths >= FEWEST_WORDS) & (is_long | is_major)
    # Without its long text, a row's short ones may well be another's.
    is_short = ~rows.row_totals(is_long & (rows.parts == Part.PROMPT))
    pieces = is_short & (lengths > 0) & ~is_long & (rows.parts <= Part.OPTION)
    of_rows = np.zeros(np.count_nonzero(wholes), _KEY)
    of_rows["hash"] = of_rows["item"] = wholes[wholes > 0]
    of_rows["row"] = rows.numbers.start + np.flatnonzero(wholes)
    return np.concatenate(
        [
            of_rows,
            keys(Way.FIELD, fields, scramble(hashes[fields])),
            keys(Way.RUN, owners[sampled], runs[sampled]),
            keys(Way.INSIDE, is_known & ~is_long, hashes[is_known & ~is_long]),
            keys(Way.PIECES, pieces, hashes[pieces]),
        ]
    )


class CopyIndex:
    def __init__(self, splits: dict[int, tuple[np.ndarray, int]]) -> None:
        """Takes the keys and the number of rows of each evaluation split, by its position."""
        parts, members, count = [np.empty(0, _KEY)], [np.empty((2, 0), np.int64)], 0
        for position, (keys, size) in splits.items():
            distinct, items = np.unique(keys["item"], return_inverse=True)
            keys["item"] = count + items
            parts.append(_without_boilerplate(keys, size))
            pairs = np.unique(items * SPLIT_ROWS + keys["row"])
            items, rows = np.divmod(pairs, SPLIT_ROWS)
            members.append(np.array([count + items, position * SPLIT_ROWS + rows]))
            count += len(distinct)
        keys = np.concatenate(parts)
        keys = keys[np.argsort(keys["hash"], kind="stable")]
        self._hashes, self._ways, self._words = (keys[x].copy() for x in ("hash", "way", "words"))
        self._items = keys["item"].astype(np.int32)
        # The evaluation rows of item n are `_rows[_firsts[n] : _firsts[n + 1]]`.
        items, self._rows = np.concatenate(members, axis=1)
        self._firsts = np.searchsorted(items, np.arange(count + 1))
        self._splits = self._rows[self._firsts[:-1]] // SPLIT_ROWS
        # Most hashes that are no key fail this test, which is far quicker than a search.
        self._may_be_key = np.zeros(2 ** (64 - int(_FILTER_SHIFT)), bool)
        self._may_be_key[self._hashes >> _FILTER_SHIFT] = True
        self._lengths = np.unique(self._words[self._ways >= Way.RUN]).tolist()
        sizes, longest = self._words * (self._ways == Way.PIECES), np.zeros(count, np.uint8)
        np.maximum.at(longest, self._items, sizes)
        # One piece alone is never enough.
        total = np.bincount(self._items, sizes, count)
        self._needed = np.maximum(_OF_PROMPT * total, longest + 1).clip(min=_PIECES_WORDS)

    def search(self, rows: RowTexts, wholes: np.ndarray, compared: np.ndarray) -> np.ndarray:
        """Each training row with each item that it holds, in the splits that are `compared`."""
        words, found = rows.words, []
        keys, places = self._look_up(wholes, np.arange(len(wholes)), compared)
        found.append((places, self._items[keys], self._ways[keys]))
        runs = [(scramble(words.whole()), np.arange(len(rows.texts)))]
        hits = [self._look_up(*run, compared) for run in (*runs, *map(words.runs, self._lengths))]
        keys, texts = map(np.concatenate, zip(*hits, strict=True))
        alone = self._ways[keys] != Way.PIECES
        found.append((rows.places[texts[alone]], self._items[keys[alone]], self._ways[keys[alone]]))

        keys, texts = keys[~alone], texts[~alone]
        pairs, which = np.unique(texts * SPLIT_ROWS + self._items[keys], return_inverse=True)
        shared, (texts, items) = np.bincount(which, self._words[keys]), np.divmod(pairs, SPLIT_ROWS)
        enough = (shared >= self._needed[items]) & (shared >= _OF_TEXT * words.lengths[texts])
        found.append((rows.places[texts[enough]], items[enough], np.full(enough.sum(), Way.PIECES)))

        places, items, ways = map(np.concatenate, zip(*found, strict=True))
        matches = np.sort(np.rec.fromarrays([rows.numbers.start + places, items, ways], MATCH))
        return np.asarray(matches[opens_group(matches["row"], matches["other"])])

    def with_rows(self, matches: np.ndarray) -> np.ndarray:
        """The matches of `search`, with evaluation rows in place of items.

        Only an item's first match gets all its rows, so copies on both sides never multiply.
        """
        items = matches["other"].astype(np.int64)
        starts, stops = self._firsts[items], self._firsts[items] + 1
        first = np.unique(items, return_index=True)[1]
        stops[first] = self._firsts[items[first] + 1]
        members, owners = expanded(starts, stops)
        matches = matches[owners]
        matches["other"] = self._rows[members]
        return np.asarray(matches)

    def _look_up(
        self, hashes: np.ndarray, owners: np.ndarray, compared: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The position of each key that is among `hashes`, once for each of their `owners`."""
        likely = np.flatnonzero(self._may_be_key[hashes >> _FILTER_SHIFT])
        likely = likely[np.argsort(hashes[likely], kind="stable")]
        likely = likely[opens_group(hashes[likely], owners[likely])]
        ends = (np.searchsorted(self._hashes, hashes[likely], side) for side in ("left", "right"))
        keys, which = expanded(*ends)
        wanted = compared[self._splits[self._items[keys]]]
        return keys[wanted], owners[likely[which[wanted]]]


def _without_boilerplate(keys: np.ndarray, split_rows: int) -> np.ndarray:
    """Each key of a split once for each of its items, unless it has 5, or is in most rows."""
    keys = keys[np.lexsort([keys[name] for name in ("row", "item", "way", "hash")])]
    group = opens_group(keys["hash"], keys["way"]).cumsum() - 1
    is_first = opens_group(group, keys["item"])
    rows = np.bincount(group, opens_group(group, keys["item"], keys["row"]))
    in_most = (rows >= _BOILERPLATE_ROWS) & (2 * rows > split_rows)
    is_boilerplate = in_most | (np.bincount(group, is_first) >= _BOILERPLATE_ITEMS)
    return np.asarray(keys[is_first & (~is_boilerplate[group] | (keys["way"] == Way.ROW))])
