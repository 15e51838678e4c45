"""Byte-level BPE on `fastokens`, which is some 20 times as fast as `tokenizers`.

It gives no offsets, but each token of such a vocabulary stands for a known number of bytes.
"""

import json
import random
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

# Whitespace to the regular expressions of `fastokens`, and not to those of `tokenizers`.
_VOWEL_SEPARATOR = "\u180e"
_SAMPLE_PARTS = (
    *string.printable,
    *"\x85\xa0\u2003\u2028\u200b\u3000\ufeff²éßΩ٣कि猫한😀",
    *[" ", "  ", "\r\n", " the", " Cat", " ABc", "'s", "'LL", "2024", "..."] * 10,
)


class ByteLevelEncoder:
    """Its methods give None for a text that must be left to `tokenizers`."""

    def __init__(self, rules: str) -> None:
        import fastokens  # It is in an extra, and every reader imports this module.

        self._encoder = encoder = fastokens.Tokenizer.from_json_str(rules)
        self._added = {each["id"]: len(each["content"].encode()) for each in encoder.added_tokens()}
        # In the vocabulary, each character stands for one byte.
        tokens = map(encoder.id_to_token, range(encoder.vocab_size))
        sizes = [self._added.get(n) or len(token or "") for n, token in enumerate(tokens)]
        self._bytes = np.array(sizes, np.uint32)

    def encode(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray] | None:
        """The ids of all the texts, and the offsets at which each text's ids start and end."""
        if not all(map(_is_ordinary, texts)):
            return None
        try:
            ids, offsets = self._encoder.encode_batch_flat(texts)
        except ValueError:  # Such as for a byte that the vocabulary lacks.
            return None
        return np.frombuffer(ids, np.int32), np.frombuffer(offsets, np.int64)

    def locate_all(self, texts: Sequence[Sequence[str]]) -> tuple[np.ndarray, ...] | None:
        """As `ModelTokenizer.locate_all`."""
        counts = np.fromiter(map(len, texts), np.int64, len(texts))
        if not (encoded := self.encode(list(map("".join, texts)))):
            return None
        ids, offsets = encoded
        if counts.sum() == len(texts):
            return ids, np.diff(offsets), np.zeros(0, np.int32)
        sizes = [len(p) if p.isascii() else len(p.encode()) for pieces in texts for p in pieces]
        places = np.array(sizes, np.uint32).cumsum(dtype=np.uint32)
        np.cumsum(ends := self._bytes[ids], dtype=np.uint32, out=ends)
        # An added token may swallow the whitespace beside it.
        if not len(ids) or ends[-1] != places[-1]:
            return None
        inner = np.delete(places, np.cumsum(counts) - 1)
        inner[1::2] -= 1  # The last byte of a piece, whose token is then included.
        found = ends.searchsorted(inner, "right") - np.repeat(offsets[:-1], counts - 1)
        found[1::2] += 1
        return ids, np.diff(offsets), found


def _is_ordinary(text: str) -> bool:
    return text.isascii() or (
        _VOWEL_SEPARATOR not in text and unicodedata.is_normalized("NFC", text)
    )


def suits_byte_level_encoder(rules: str) -> bool:
    """Whether a tokenizer is byte-level BPE, and both libraries give a sample the same ids."""
    import tokenizers

    parsed = json.loads(rules)
    model, stage = parsed["model"], parsed["pre_tokenizer"] or {"type": None}
    last = (stage.get("pretokenizers") or [stage])[-1]
    if not (
        model["type"] == "BPE"
        and not model.get("dropout")
        and parsed["normalizer"] in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []})
        and last["type"] == "ByteLevel"
        and not last["add_prefix_space"]
    ):
        return False
    try:
        fast = ByteLevelEncoder(rules)
    except ValueError:
        return False
    rng, added = random.Random(0), [token["content"] for token in parsed["added_tokens"]]
    texts = [
        "".join(rng.choices(_SAMPLE_PARTS, k=20)) + token + "".join(rng.choices(_SAMPLE_PARTS, k=3))
        for token in ["", *added] * (1 + 300 // (1 + len(added)))
    ]
    reference = tokenizers.Tokenizer.from_str(rules)
    encoded = ((fast.encode([text]), reference.encode(text).ids) for text in texts)
    return all(own is None or own[0].tolist() == ids for own, ids in encoded)
