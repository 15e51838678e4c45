"""A model's tokenizer, which can also say where in its ids a stretch of text lies."""

import functools
import json
import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..tokenizer import SpecialTokens, Tokenizer
from .snapshot import Snapshot
from .word_cache import ID_BYTES, WordCache, allows_word_cache, any_of
from .wrapper import HuggingFaceTokenizer, without_eos

if TYPE_CHECKING:
    import pyarrow as pa

# A start and an end, in characters or in tokens.
Span = tuple[int, int]
# The ids as int32, and for each span of characters the tokens that overlap it.
Located = tuple[np.ndarray, list[Span]]
_LONGEST_REMEMBERED = 128


class ModelTokenizer(Tokenizer, Protocol):
    def locate(self, text: str, spans: Sequence[Span] = ()) -> Located:
        """The text's ids, and the token span of each character span. `spans` must be in order."""

    def locate_among(
        self, parts: Sequence[str], markers: frozenset[str], spans: Sequence[Span] = ()
    ) -> Located:
        """Like `locate` for the joined parts, of which those at odd indices are markers.

        Those keep their special ids. A marker inside any other part is encoded as ordinary text.
        """

    def decode_verbatim(self, ids: Iterable[int]) -> str:
        """The text with its special tokens."""


class RustTokenizer:
    """Runs on `tokenizers` alone."""

    def __init__(self, name: str, snapshot: Snapshot) -> None:
        self._name, self._snapshot = name, snapshot
        self.pad_id, self.unk_id = snapshot.pad_id, snapshot.unk_id
        self.vocab_size, self.fingerprint = snapshot.vocab_size, snapshot.fingerprint
        self._renamed: dict[frozenset[str], tuple[_Backend, dict[str, str]]] = {}

    @property
    def eos_id(self) -> int:
        if self._snapshot.eos_id is None:
            raise without_eos(self._name)
        return self._snapshot.eos_id

    @functools.cached_property
    def special(self) -> SpecialTokens:
        _ = self.eos_id
        return SpecialTokens(*map(tuple, self._snapshot.around))

    def encode(self, text: str) -> list[int]:
        return list(self.locate(text)[0].tolist())

    def encode_literally(self, text: str) -> list[int]:
        if not self._special_tokens.search(text):
            return self.encode(text)
        special = frozenset(
            token for token, is_special in self._snapshot.added.items() if is_special
        )
        return list(self.locate_among([text], special)[0].tolist())

    def encode_batch(self, texts: "pa.StringArray", *, eos: bool = False) -> "pa.ListArray":
        import pyarrow as pa

        if self._backend.words and len(texts) and not (eos or texts.null_count):
            return self._backend.words.encode_batch(texts)
        end = [self.eos_id] if eos else []
        return pa.array([self.encode(t) + end for t in texts.to_pylist()], pa.list_(pa.int32()))

    def decode(self, ids: Iterable[int]) -> str:
        return str(self._backend.rust.decode(list(map(int, ids)), skip_special_tokens=True))

    def decode_verbatim(self, ids: Iterable[int]) -> str:
        return str(self._backend.rust.decode(list(map(int, ids)), skip_special_tokens=False))

    def locate(self, text: str, spans: Sequence[Span] = ()) -> Located:
        return self._backend.locate(text, spans)

    def locate_among(
        self, parts: Sequence[str], markers: frozenset[str], spans: Sequence[Span] = ()
    ) -> Located:
        if markers not in self._renamed:
            self._renamed[markers] = _rename(self._rules(), markers, self.fingerprint)
        backend, names = self._renamed[markers]
        renamed = [names[part] if number % 2 else part for number, part in enumerate(parts)]
        old, new = (np.cumsum([0, *map(len, each)]).tolist() for each in (parts, renamed))

        def moved(place: int) -> int:
            number = bisect_right(old, place) - 1
            return int(new[number] + place - old[number])

        return backend.locate("".join(renamed), [(moved(a), moved(b)) for a, b in spans])

    @functools.cached_property
    def _special_tokens(self) -> re.Pattern[str]:
        return any_of(token for token, is_special in self._snapshot.added.items() if is_special)

    @functools.cached_property
    def _backend(self) -> "_Backend":
        return _Backend(self._rules())

    def _rules(self) -> dict[str, Any]:
        # The post-processor adds BOS, and trims the spaces off offsets.
        unused = dict.fromkeys(("padding", "truncation", "post_processor"))
        return dict(json.loads(self._snapshot.rules or "") | unused)


class PythonTokenizer(HuggingFaceTokenizer):
    """For the few tokenizers that need `transformers` to run. They give no offsets."""

    def locate(self, text: str, spans: Sequence[Span] = ()) -> Located:
        return _by_prefixes(lambda length: self.encode(text[:length]), len(text), spans)

    def locate_among(
        self, parts: Sequence[str], markers: frozenset[str], spans: Sequence[Span] = ()
    ) -> Located:
        # Only markers inside the data are encoded separately. They are the runs at odd indices.
        runs, spelled = [""], any_of(markers)
        for number, part in enumerate(parts):
            first, *later = [part] if number % 2 else spelled.split(part)
            runs[-1:] = [runs[-1] + first, *later]

        def encode(length: int) -> list[int]:
            ids = []
            for number, run in enumerate(runs):
                if run := run[:length]:
                    ids += self.encode_literally(run) if number % 2 else self.encode(run)
                length -= len(run)
            return ids

        return _by_prefixes(encode, sum(map(len, parts)), spans)


def _by_prefixes(encode: Callable[[int], list[int]], length: int, spans: Sequence[Span]) -> Located:
    """`encode(n)` gives the ids of the text's first n characters."""
    ids = encode(length)

    def count(place: int) -> int:
        return len(list(takewhile(bool, map(operator.eq, ids, encode(place)))))

    return np.array(ids, np.int32), [(count(start), count(end)) for start, end in spans]


class _Backend:
    def __init__(self, rules: dict[str, Any]) -> None:
        import tokenizers

        self.rust = tokenizers.Tokenizer.from_str(json.dumps(rules))
        self._added = {token["id"] for token in rules["added_tokens"]}
        self.words = WordCache(self.rust, rules) if allows_word_cache(rules) else None
        self._remembered = functools.lru_cache(2**14)(self._count_in_piece)

    def locate(self, text: str, spans: Sequence[Span]) -> Located:
        if self.words is None:
            encoding = self.rust.encode(text)
            ids, offsets = encoding.ids, encoding.offsets if spans else []
            found = [(self._start(text, ids, offsets, a), _end(offsets, b)) for a, b in spans]
            return np.array(ids, np.int32), found
        pieces = self.words.pieces(text)
        encoded = list(map(self.words.ids_of_piece, pieces))
        joined = b"".join(encoded)
        # From the end, where the answers are.
        counts, characters, size = [], len(text), len(joined)
        for span in reversed(spans):
            for place, is_end in ((span[1], True), (span[0], False)):
                while characters > place:
                    piece = pieces.pop()
                    characters -= len(piece)
                    size -= len(encoded.pop())
                count = size // ID_BYTES
                if place > characters:
                    is_short = len(piece) <= _LONGEST_REMEMBERED
                    inside = self._remembered if is_short else self._count_in_piece
                    count += inside(piece, place - characters, is_end)
                counts.append(count)
        return np.frombuffer(joined, np.int32), list(zip(counts[::-2], counts[-2::-2], strict=True))

    def _count_in_piece(self, piece: str, place: int, is_end: bool) -> int:
        assert self.words is not None
        start, stop = self.words.word_around(piece, place)
        before = len(self.words.ids_of_piece(piece[:start])) // ID_BYTES
        word, place = piece[start:stop], place - start
        encoding = self.rust.encode(word)
        ids, offsets = encoding.ids, encoding.offsets
        return before + (_end(offsets, place) if is_end else self._start(word, ids, offsets, place))

    def _start(self, text: str, ids: list[int], offsets: list[Span], place: int) -> int:
        count = bisect_right(offsets, place, key=lambda span: span[1])
        # A header's token may swallow the whitespace after it.
        swallows = count < len(ids) and ids[count] in self._added
        return count + bool(swallows and text[offsets[count][0] : place].strip())


def _end(offsets: list[Span], place: int) -> int:
    return bisect_left(offsets, place, key=lambda span: span[0])


def _rename(
    rules: dict[str, Any], markers: frozenset[str], salt: str
) -> tuple[_Backend, dict[str, str]]:
    """The same tokenizer, with its markers renamed to strings that occur in no text."""
    names = {marker: f"<{salt[:24]}-{number}>" for number, marker in enumerate(sorted(markers))}
    for token in rules["added_tokens"]:
        token["content"] = names.get(token["content"], token["content"])
    # The model may have them too, and would find them in text.
    model = rules["model"]
    if isinstance(vocab := model["vocab"], dict):
        model["vocab"] = {names.get(piece, piece): id_ for piece, id_ in vocab.items()}
    else:
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in vocab]
    if "merges" in model:
        model["merges"] = [m for m in model["merges"] if markers.isdisjoint([*m, "".join(m)])]
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    return _Backend(rules), names
