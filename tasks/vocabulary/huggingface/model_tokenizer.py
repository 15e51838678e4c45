"""A model's tokenizer, which can also say where in its ids a stretch of text lies."""

import functools
import json
import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tokenizer import SpecialTokens
from .byte_level import ByteLevelEncoder
from .snapshot import Snapshot
from .wrapper import HuggingFaceTokenizer, without_eos

if TYPE_CHECKING:
    import pyarrow as pa

# A start and an end, in characters or in tokens.
Span = tuple[int, int]
# The ids as int32, and for each span of characters the tokens that overlap it.
Located = tuple[np.ndarray, list[Span]]


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the leftmost and longest, as group 1."""
    longest_first = sorted(tokens, key=lambda token: (-len(token), token))
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def spans_of(pieces: Sequence[str]) -> list[Span]:
    """Where the pieces at odd indices are in the joined text."""
    ends = list(accumulate(map(len, pieces)))
    return list(zip(ends[:-1:2], ends[1::2], strict=True))


class ModelTokenizer:
    """Runs on the fastest of `fastokens`, `tokenizers` and `transformers` that is exact."""

    def __init__(self, name: str, snapshot: Snapshot, load: Callable[[], Any]) -> None:
        """`load` gives the tokenizer of `transformers`, for one that needs it."""
        self._name, self._snapshot, self._load = name, snapshot, load
        self.pad_id, self.unk_id = snapshot.pad_id, snapshot.unk_id
        self.vocab_size, self.fingerprint = snapshot.vocab_size, snapshot.fingerprint

    @property
    def eos_id(self) -> int:
        if self._snapshot.eos_id is None:
            raise without_eos(self._name)
        return self._snapshot.eos_id

    @property
    def special(self) -> SpecialTokens:
        if self._snapshot.special is None:
            raise without_eos(self._name)
        return self._snapshot.special

    def encode(self, text: str) -> list[int]:
        fast = self._fast and self._fast.encode([text])
        return list((fast or self._backend.locate(text, ()))[0].tolist())

    def encode_literally(self, text: str) -> list[int]:
        special = frozenset(filter(self._snapshot.added.get, self._snapshot.added))
        return list(self.locate_among([text], special)[0].tolist())

    def encode_batch(self, texts: "pa.StringArray", *, eos: bool = False) -> "pa.ListArray":
        import pyarrow as pa

        ids, sizes, _ = self.locate_all([[text] for text in texts.to_pylist()])
        if eos:
            ids, sizes = np.insert(ids, np.cumsum(sizes), self.eos_id), sizes + 1
        return pa.ListArray.from_arrays(np.cumsum([0, *sizes], dtype=np.int32), ids)

    def decode(self, ids: Iterable[int]) -> str:
        return self._backend.decode(list(map(int, ids)), skip_special=True)

    def decode_verbatim(self, ids: Iterable[int]) -> str:
        """The text with its special tokens."""
        return self._backend.decode(list(map(int, ids)), skip_special=False)

    @property
    def is_byte_level(self) -> bool:
        """If so, a text has the same ids after another as at the start."""
        return self._snapshot.is_byte_level

    def locate_all(self, texts: Sequence[Sequence[str]]) -> tuple[np.ndarray, ...]:
        """Encodes texts that are each given as an odd number of pieces.

        Returns their ids, how many each text has, and the start and end in its text's ids of each
        piece at an odd index. A token that two pieces share counts for that one.
        """
        if self._fast and (found := self._fast.locate_all(texts)):
            return found
        if len(texts) != 1:
            # Most texts stay on the fast path, though one among them cannot.
            parts = [texts[: len(texts) // 2], texts[len(texts) // 2 :]] if texts else []
            located = [[np.zeros(0, np.int32)] * 3, *map(self.locate_all, parts)]
            return tuple(map(np.concatenate, zip(*located, strict=True)))
        ids, spans = self._backend.locate("".join(texts[0]), spans_of(texts[0]))
        return ids, np.array([len(ids)]), np.array(spans, np.int32).ravel()

    def locate_among(
        self, parts: Sequence[str], markers: frozenset[str], spans: Sequence[Span] = ()
    ) -> Located:
        """The ids and token spans of the joined parts, of which those at odd indices are markers.

        Those keep their special ids. A marker inside any other part is encoded as ordinary text.
        """
        return self._backend.locate_among(parts, markers, spans)

    @functools.cached_property
    def _fast(self) -> ByteLevelEncoder | None:
        rules = self._snapshot.rules
        return ByteLevelEncoder(rules) if rules and self._snapshot.is_byte_level else None

    @functools.cached_property
    def _backend(self) -> "_RustBackend | _PythonBackend":
        if self._snapshot.rules:
            return _RustBackend(self._snapshot.rules, self.fingerprint)
        return _PythonBackend(self._load())


class _RustBackend:
    def __init__(self, rules: str, salt: str) -> None:
        import tokenizers

        self._rust = tokenizers.Tokenizer.from_str(rules)
        self._added = set(self._rust.get_added_tokens_decoder())
        self._renamed = functools.cache(functools.partial(_rename, rules, salt))

    def decode(self, ids: list[int], skip_special: bool) -> str:
        return str(self._rust.decode(ids, skip_special_tokens=skip_special))

    def locate(self, text: str, spans: Sequence[Span]) -> Located:
        encoding = self._rust.encode(text)
        ids, offsets, found = encoding.ids, encoding.offsets if spans else [], []
        for start, end in spans:
            first = bisect_right(offsets, start, key=lambda span: span[1])
            # A header's token may swallow the whitespace after it.
            if first < len(ids) and ids[first] in self._added:
                before, own = text[offsets[first][0] : start], text[start : offsets[first][1]]
                first += bool(before.strip()) and own.isspace()
            found.append((first, bisect_left(offsets, end, key=lambda span: span[0])))
        return np.array(ids, np.int32), found

    def locate_among(
        self, parts: Sequence[str], markers: frozenset[str], spans: Sequence[Span]
    ) -> Located:
        backend, names = self._renamed(markers)
        renamed = [names[part] if number % 2 else part for number, part in enumerate(parts)]
        old, new = (np.cumsum([0, *map(len, each)]).tolist() for each in (parts, renamed))

        def moved(place: int) -> int:
            number = bisect_right(old, place) - 1
            return int(new[number] + place - old[number])

        return backend.locate("".join(renamed), [(moved(a), moved(b)) for a, b in spans])


def _rename(source: str, salt: str, markers: frozenset[str]) -> tuple[_RustBackend, dict[str, str]]:
    """The same tokenizer, with its markers renamed to strings that occur in no text."""
    rules = json.loads(source)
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
    return _RustBackend(json.dumps(rules), salt), names


class _PythonBackend(HuggingFaceTokenizer):
    """For the few tokenizers that need `transformers` to run. They give no offsets."""

    def locate(self, text: str, spans: Sequence[Span]) -> Located:
        return self.locate_among([text], frozenset(), spans)

    def locate_among(
        self, parts: Sequence[str], markers: frozenset[str], spans: Sequence[Span]
    ) -> Located:
        # Only markers inside the data are encoded separately. They are the runs at odd indices.
        runs, spelled = [""], any_of(markers)
        for number, part in enumerate(parts):
            first, *later = [part] if number % 2 else spelled.split(part)
            runs[-1:] = [runs[-1] + first, *later]
        ids = self._encode_start(runs, sum(map(len, parts)))

        def count(place: int) -> int:
            same = map(operator.eq, ids, self._encode_start(runs, place))
            return len(list(takewhile(bool, same)))

        return np.array(ids, np.int32), [(count(start), count(end)) for start, end in spans]

    def _encode_start(self, runs: list[str], characters: int) -> list[int]:
        ids = []
        for number, run in enumerate(runs):
            if run := run[:characters]:
                ids += self.encode_literally(run) if number % 2 else self.encode(run)
            characters -= len(run)
        return ids
