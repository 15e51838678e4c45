"""Paragraphs of a treebank as batches of pieces and their targets."""

import random
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import torch
from alphabet import Alphabet
from graph import FEATURES, SPELLING_KEYS, piece_finder
from torch.nn.utils.rnn import pad_sequence
from treebank import GoldParagraph, raw_text, token_spans

from promptmix.segmenter.features import Config, Metadata, encode
from promptmix.segmenter.model import (
    MULTIWORD,
    MULTIWORD_SENTENCE,
    NOTHING,
    SENTENCE,
    TOKEN,
    open_session,
)

IGNORED = -100
# With the network's sizes, this keeps the file under 1 MB.
_MAX_KEYS = 9000
_PIECES_PER_BATCH = 1200
_CUT_LIKE_A_WINDOW = 0.1
_FORGET_WORD, _FORGET_SPELLING = 0.15, 0.05

Batch = tuple[torch.Tensor, torch.Tensor]


class Batcher:
    def __init__(self, alphabet: Alphabet, paragraphs: list[GoldParagraph]) -> None:
        self._finder = open_session(piece_finder(alphabet))
        self._metadata = Metadata(alphabet.units, Config(FEATURES))
        tokens = [token for paragraph in paragraphs for token in chain(*paragraph)]
        self.parts_of_speech = _numbered(token.part_of_speech for token in tokens)
        self.relations = _numbered(token.relation for token in tokens)
        seen = np.concatenate([self._pieces(raw_text(p), padded=True)[0] for p in paragraphs])
        keys, counts = np.unique(seen, return_counts=True)
        self.keys = np.sort(keys[np.argsort(-counts, kind="stable")[:_MAX_KEYS]])

    def batches(self, paragraphs: Iterable[GoldParagraph], rng: random.Random) -> list[Batch]:
        """Rows of embeddings [steps, batch, keys] and targets [steps, batch, 3], shuffled."""
        examples = [self._example(paragraph, rng) for paragraph in paragraphs]
        rng.shuffle(examples)
        batches = [_pad(group) for group in _groups_of_like_length(examples)]
        rng.shuffle(batches)
        return batches

    def _pieces(self, text: str, padded: bool) -> tuple[np.ndarray, np.ndarray]:
        units, features = encode(text, self._metadata)
        stop = len(text) + padded
        feed = {
            "units": units[None, :stop].astype(np.int64),
            "features": features[None, :stop].astype(np.float32),
        }
        keys, lasts = self._finder.run(None, feed)
        return keys[0], lasts[0]

    def _example(self, paragraph: GoldParagraph, rng: random.Random) -> Batch:
        text = raw_text(paragraph)
        # A window of a long paragraph stops anywhere and has no pad, and that ends no sentence.
        is_cut = rng.random() < _CUT_LIKE_A_WINDOW
        stop = rng.randint(len(text) // 2 + 1, len(text)) if is_cut else len(text)
        keys, lasts = self._pieces(text[:stop], padded=not is_cut)
        rows = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        rows = np.where(self.keys[rows] == keys, rows + 1, 0)

        by_token = np.array(list(self._targets(paragraph)))
        token_lasts = np.array([end - 1 for _, end in token_spans(paragraph)])
        owners = np.searchsorted(token_lasts, lasts)
        targets = by_token[owners]
        targets[token_lasts[owners] != lasts, 0] = NOTHING
        return torch.from_numpy(rows), torch.from_numpy(targets)

    def _targets(self, paragraph: GoldParagraph) -> Iterator[tuple[int, int, int]]:
        for sentence in paragraph:
            for count, token in enumerate(sentence, 1):
                if count == len(sentence):
                    label = MULTIWORD_SENTENCE if token.multiword else SENTENCE
                else:
                    label = MULTIWORD if token.multiword else TOKEN
                yield (
                    label,
                    self.parts_of_speech[token.part_of_speech],
                    self.relations[token.relation],
                )


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(sorted(set(names)))}


def _groups_of_like_length(examples: list[Batch]) -> Iterator[list[Batch]]:
    group: list[Batch] = []
    for example in sorted(examples, key=lambda example: len(example[0])):
        if group and len(example[0]) * len(group) >= _PIECES_PER_BATCH:
            yield group
            group = []
        group.append(example)
    yield group


def _pad(group: list[Batch]) -> Batch:
    rows = pad_sequence([rows for rows, _ in group])
    # New text is full of words that the treebank lacks.
    draw = torch.rand(rows.shape[:2])
    rows[..., 0] *= draw >= _FORGET_WORD
    rows[..., :SPELLING_KEYS] *= (draw >= _FORGET_SPELLING)[..., None]
    return rows, pad_sequence([targets for _, targets in group], padding_value=IGNORED)
