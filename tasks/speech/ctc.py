"""Batches of waveforms and character ids, for models trained with CTC."""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .audio import perturb
from .manifest import ClipManifest
from .options import Perturbations


class CtcBatch(NamedTuple):
    audio: np.ndarray
    """Float32 [B, samples]. The rest are int32."""
    audio_lengths: np.ndarray
    labels: np.ndarray
    """[B, characters]."""
    label_lengths: np.ndarray


def collate(clips: Sequence[np.ndarray], labels: Sequence[Sequence[int]]) -> CtcBatch:
    """Pads with zeros on the right, up to the longest of the batch."""
    return CtcBatch(*_pad(clips, np.float32), *_pad(labels, np.int32))


class CharacterLabels:
    """Maps each character to its position in `labels`. The CTC blank is the next id after them."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = tuple(labels)
        self.blank_id = len(self.labels)
        self._ids = {label: id_ for id_, label in enumerate(self.labels)}

    def encode(self, transcript: str) -> list[int]:
        if unknown := sorted(set(transcript) - self._ids.keys()):
            raise ValueError(
                f"The transcript {transcript!r} has {''.join(unknown)!r}, which the labels lack. "
                "Normalise it with the same labels, or add those characters."
            )
        return [self._ids[character] for character in transcript]

    def decode(self, ids: Iterable[int]) -> str:
        """Blanks are skipped; repeats are not merged."""
        return "".join(self.labels[id_] for id_ in ids if id_ != self.blank_id)


def bucket_by_duration(
    durations: Sequence[float], batch_size: int, buckets: int, key: int
) -> list[list[int]]:
    """Every position once, in shuffled batches that each come from one band of durations.

    More buckets give less padding and less variety. Only one batch can be short.
    """
    draw = random.Random(key).random
    batches = -(-len(durations) // batch_size)
    ranked = sorted(range(len(durations)), key=lambda position: (durations[position], draw()))
    bucket = {
        position: rank // batch_size * buckets // batches for rank, position in enumerate(ranked)
    }
    order = sorted(ranked, key=lambda position: (bucket[position], draw()))
    return sorted(_split(order, batch_size), key=lambda _: draw())


class CtcBatches:
    """One epoch of a manifest, as batches for a CTC model.

    `batches[n]` reads batch n alone, so a run resumes at once, and a PyTorch `DataLoader` with
    `batch_size=None` can read ahead. A batch is `(audio, audio_lengths, labels, label_lengths)`,
    padded with zeros to its own longest clip and transcript.

    Args:
        manifest: The result of `read_manifests`.
        batch_size: Clips in a batch. One batch may have fewer.
        seed: With a seed, clips are bucketed, shuffled and perturbed, for training. Without one,
            they come in order and unchanged.
        epoch: Each epoch has another order and other perturbations.
        buckets: How many bands of duration to sort the clips into. More give less padding, but less
            variety within a batch.
        perturbations: What to apply when there is a seed. None applies nothing.

    Attributes:
        rows: `rows[n]` lists the positions in `manifest.entries` of the clips in batch n.
        labels: Maps characters to ids and back. `labels.blank_id` is the CTC blank.
    """

    def __init__(
        self,
        manifest: ClipManifest,
        batch_size: int,
        *,
        seed: int | None = None,
        epoch: int = 0,
        buckets: int = 8,
        perturbations: Perturbations | None = None,
    ) -> None:
        if batch_size < 1 or buckets < 1:
            raise ValueError("batch_size and buckets must be at least 1.")
        self._manifest, self._seed, self._epoch = manifest, seed, epoch
        self._perturbations = perturbations or Perturbations()
        self.labels = CharacterLabels(manifest.options.labels)
        if seed is None:
            self.rows = _split(list(range(manifest.kept)), batch_size)
        else:
            durations = [entry.duration for entry in manifest.entries]
            self.rows = bucket_by_duration(durations, batch_size, buckets, self._key("order"))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, step: int) -> CtcBatch:
        rows, entries = self.rows[step], self._manifest.entries
        labels = [self.labels.encode(entries[row].transcript or "") for row in rows]
        return collate([self._clip(row) for row in rows], labels)

    def _clip(self, row: int) -> np.ndarray:
        entry, rate = self._manifest.entries[row], self._manifest.options.sample_rate
        if self._seed is None:
            return self._manifest.samples(entry, entry.variant())
        clip = self._manifest.samples(entry, entry.variant(self._key("variant", row)))
        return perturb(clip, rate, self._perturbations, self._key("perturbation", row))

    def _key(self, purpose: str, row: int = 0) -> int:
        # A string seed is hashed whole, in the same way in every process.
        return int(random.Random(f"{purpose} {self._seed} {row} {self._epoch}").random() * 2**53)


def _split(positions: list[int], size: int) -> list[list[int]]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _pad(
    rows: Sequence[np.ndarray] | Sequence[Sequence[int]], dtype: type[np.generic]
) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(row) for row in rows], np.int32)
    padded = np.zeros((len(rows), lengths.max(initial=0)), dtype)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return padded, lengths
