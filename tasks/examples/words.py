"""The words of rows, without case, punctuation and spacing, and a hash of each row's."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from itertools import chain, pairwise
from unicodedata import category, normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from ..sources import Rows
from ..sources.arrow.types import is_list, is_text
from ..sources.json_columns import is_json, texts_within
from ..system.errors import SourceError
from ..system.settings import packaged_table

# Shorter texts are equal by chance.
FEWEST_WORDS = 4
# Thai, Lao, kana and Han have no spaces, so each of their characters counts as a word.
UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\U00010000-\U0010ffff]")
_ASCII = bytes(c if c > 127 or chr(c).isalnum() else ord(" ") for c in range(256)).lower()
# Who speaks a turn is no part of its text.
_SPOKEN_BY = chain(*packaged_table("spellings.toml")["roles"].values())
_ROLES = np.array([xxh3_64_intdigest(x.replace("_", "").encode()) for x in _SPOKEN_BY], np.uint64)


def plain_texts(texts: pa.Array) -> pa.Array:
    """Each text as words in lower case, with one or more spaces after each."""
    texts = pc.fill_null(texts.cast(pa.large_string()), "")
    if (others := pc.invert(pc.string_is_ascii(texts))).true_count:
        spaced = pa.array(_spaced(texts.filter(others).to_pylist()), texts.type)
        texts = pc.replace_with_mask(texts, others, spaced)
    ended = pc.binary_join_element_wise(texts, *pa.array(["", " "], texts.type))
    _, offsets, content = ended.buffers()
    content = pa.py_buffer(content.to_pybytes().translate(_ASCII))
    return pa.Array.from_buffers(texts.type, len(texts), [None, offsets, content])


def _spaced(texts: list[str]) -> list[str]:
    """Leaves only words and spaces. It works on all at once, as `str.translate` is far slower."""
    joined = "\0".join([normalize("NFKC", text).replace("\0", " ") for text in texts]).casefold()
    codes = np.frombuffer(joined.encode("utf-32-le"), "<u4")
    widths = _widths().take(codes, mode="clip")
    codes = np.where(widths, codes, ord(" "))
    if (alone := np.flatnonzero(widths > 1)).size:
        codes = np.insert(codes, np.stack([alone, alone + 1], axis=1).ravel(), ord(" "))
    return codes.tobytes().decode("utf-32-le").split("\0")


@cache
def _widths() -> np.ndarray:
    """By code point: 0 for punctuation, 1 within a word, and 3 for a word between two spaces."""
    characters = map(chr, range(1, 0x10001))
    widths = (3 if UNSPACED.match(x) else category(x)[0] in "LMN" for x in characters)
    return np.array([1, *widths], np.uint8)


def row_hashes(rows: Rows, run: range, columns: Mapping[str, bool]) -> np.ndarray:
    """A hash of each row's texts, in whichever columns. 0 for a row with too few words.

    `columns` says of each whether its numbers count as text.
    """
    hashes, words = np.zeros(len(run), np.uint64), np.zeros(len(run), np.int64)
    try:
        table = rows.read(run.start, run.stop, columns)
        for name, with_numbers in columns.items():
            for texts, owners in texts_in(table[name].combine_chunks(), numbers=with_numbers):
                own, counts = _text_hashes(plain_texts(texts))
                counts[np.isin(own, _ROLES)] = 0
                np.add.at(hashes, owners, own * (counts > 0))
                np.add.at(words, owners, counts)
    except SourceError:  # Making the example reports the bad row.
        halves = (run[: len(run) // 2], run[len(run) // 2 :]) if len(run) > 1 else ()
        parts = [row_hashes(rows, half, columns) for half in halves]
        return np.concatenate(parts) if parts else np.zeros(1, np.uint64)
    return np.asarray(hashes * (words >= FEWEST_WORDS))


def _text_hashes(plain: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The hash of each text's letters and digits, and how many words it has."""
    offsets = np.frombuffer(plain.buffers()[1], np.int64, len(plain) + 1)
    content = np.frombuffer(plain.buffers()[2], np.uint8, offsets[-1])
    spaces = np.flatnonzero(content == ord(" "))
    word_ends = spaces[content[spaces - 1] != ord(" ")] - 1
    # "don't" is "dont", but 1 + 23 is not 12 + 3: so the digit that ends a word is marked.
    marked = content.copy()
    marked[word_ends[content[word_ends] <= ord("9")]] |= 128
    letters = marked.tobytes().translate(None, b" ")
    bounds = (offsets - np.searchsorted(spaces, offsets)).tolist()
    hashes = [xxh3_64_intdigest(letters[start:end]) for start, end in pairwise(bounds)]
    return np.array(hashes, np.uint64), np.diff(np.searchsorted(word_ends, offsets))


def texts_in(
    values: pa.Array, rows: np.ndarray | None = None, *, numbers: bool = False
) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Each array of text within a column, however deeply nested, with the row of each text."""
    kind, rows = values.type, np.arange(len(values)) if rows is None else rows
    inner: Collection[pa.Array] = ()
    if is_text(kind):
        yield values, rows
    elif pa.types.is_string_view(kind) or pa.types.is_dictionary(kind):
        inner = [values.cast(getattr(kind, "value_type", pa.large_string()))]
    elif numbers and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        inner = [values.cast(pa.string())]
    elif is_json(kind):
        inner = [texts_within(values)]
    elif pa.types.is_struct(kind):
        inner = values.flatten()
    elif pa.types.is_map(kind):
        inner = [values.cast(pa.list_(kind.field(0)))]
    elif is_list(kind) or pa.types.is_fixed_size_list(kind):
        sizes = pc.fill_null(pc.list_value_length(values), 0).to_numpy()
        inner, rows = [values.flatten()], rows.repeat(sizes)
    for each in filter(len, inner):
        yield from texts_in(each, rows, numbers=numbers)
