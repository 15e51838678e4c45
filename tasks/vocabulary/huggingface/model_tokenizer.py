"""A model's tokenizer, which can also say where in its ids a stretch of text lies."""

import functools
import json
import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from ..tokenizer import SpecialTokens
from .byte_level import ByteLevelEncoder, Located, Span
from .location import Location
from .model_files import read_tokenizer
from .snapshot import Snapshot
from .wrapper import HuggingFaceTokenizer, without_eos

if TYPE_CHECKING:
    import pyarrow as pa


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the leftmost and longest, as group 1."""
    longest_first = sorted(tokens, key=lambda token: (-len(token), token))
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


class ModelTokenizer:
    """Runs on the fastest of `fastokens`, `tokenizers` and `transformers` that is exact."""

    def __init__(self, name: str, location: Location, snapshot: Snapshot) -> None:
        self._name, self._location, self._snapshot = name, location, snapshot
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
        return list(self.locate(text)[0].tolist())

    def encode_literally(self, text: str) -> list[int]:
        special = frozenset(filter(self._snapshot.added.get, self._snapshot.added))
        return list(self.locate_among([text], special)[0].tolist())

    def encode_batch(self, texts: "pa.StringArray", *, eos: bool = False) -> "pa.ListArray":
        import pyarrow as pa

        strings = texts.to_pylist()
        if not eos and self._fast and (encoded := self._fast.encode(strings)):
            return pa.ListArray.from_arrays(encoded[1], encoded[0])
        end = [self.eos_id] if eos else []
        return pa.array([self.encode(text) + end for text in strings], pa.list_(pa.int32()))

    def decode(self, ids: Iterable[int]) -> str:
        return self._backend.decode(list(map(int, ids)), skip_special=True)

    def decode_verbatim(self, ids: Iterable[int]) -> str:
        """The text with its special tokens."""
        return self._backend.decode(list(map(int, ids)), skip_special=False)

    def locate(self, text: str, spans: Sequence[Span] = ()) -> Located:
        """The text's ids, and the token span of each character span. `spans` must be in order."""
        return (self._fast and self._fast.locate(text, spans)) or self._backend.locate(text, spans)

    def locate_among(
        self, parts: Sequence[str], markers: frozenset[str], spans: Sequence[Span] = ()
    ) -> Located:
        """Like `locate` for the joined parts, of which those at odd indices are markers.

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
        return _PythonBackend(read_tokenizer(self._location))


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
                first += bool(text[offsets[first][0] : start].strip())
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
