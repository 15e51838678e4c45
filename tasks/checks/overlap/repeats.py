"""Finds training rows that repeat earlier ones.

Rows repeat if their prompts and their answers each share 80% of their *shingles*, which are runs of
5 words. MinHash proposes pairs, and each is then measured exactly. The shingles are kept on disk.

Two questions about one long passage would repeat by that measure, whenever their answers are both
"yes". So where two rows each have a `question`, it must be the same.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zlib import crc32

import numpy as np
import pyarrow as pa
from rensa import RMinHash

from ...examples.lazy import LazySplit
from ...examples.words import UNSPACED
from ...prompts.rows import read_batch
from ...system.errors import SourceError, TemplateError
from ...system.jobs import Call, Runner
from ...system.randomness import scramble
from .texts import Part, RowTexts, Words, expanded, opens_group

_SHINGLE_WORDS, _JACCARD = 5, 0.8
# A band has 3 values of the prompt's MinHash and 3 of the answer's. Rows that only just repeat
# agree in one with the chance 0.8 ** 6, and so in at least one of 16 with 99.2%.
_BANDS, _BAND_VALUES = 16, 3
_SHINGLES_AT_ONCE = 2**20
_HALF = np.uint64(32)


@dataclass(frozen=True)
class Signatures:
    rows: np.ndarray
    # Of each row's prompt and then its answer, and how many each of those has.
    shingles: np.ndarray
    sizes: np.ndarray
    # A hash of what is asked about each row's passage, or 0.
    questions: np.ndarray
    # For each band, a key for each row.
    bands: np.ndarray


def signatures_of(rows: RowTexts, splits: Sequence[LazySplit]) -> Signatures:
    """For the rows that any of a dataset's `splits` keeps. Each counts once."""
    answers, tasks = _answers(rows.numbers, splits)
    prompts, said = defaultdict[int, list[str]](list), defaultdict[int, list[str]](list)
    numbers = (rows.numbers.start + rows.places).tolist()
    for text, row, part in zip(rows.texts, numbers, rows.parts.tolist(), strict=True):
        if part != Part.ASIDE:
            (said if part == Part.ANSWER else prompts)[row].append(text)
    kept = sorted(answers.keys() & prompts.keys())
    texts = [
        " ".join(x).casefold() for row in kept for x in (prompts[row], answers[row] or said[row])
    ]
    spaced = [text if text.isascii() else UNSPACED.sub(r" \g<0> ", text) for text in texts]
    words = Words(pa.array(spaced, pa.large_string()))
    runs, owners = words.runs(_SHINGLE_WORDS)
    short = np.flatnonzero(words.lengths < _SHINGLE_WORDS)
    hashes, owners = np.append(runs, words.whole()[short]), np.append(owners, short)
    both = np.sort(owners.astype(np.uint64) << _HALF | hashes >> _HALF)
    both = both[opens_group(both)]
    shingles, sizes = both.astype(np.uint32), np.bincount((both >> _HALF).astype(np.int64))
    offsets = np.append(0, sizes.cumsum()).astype(np.uint64)
    digests = RMinHash.digest_matrix_from_flat_token_hashes(
        scramble(shingles.astype(np.uint64)), offsets, _BANDS * _BAND_VALUES, 0
    )
    values = np.array(digests.to_rows(), np.uint64).reshape(len(kept), 2 * _BAND_VALUES, _BANDS)
    bands = np.zeros((len(kept), _BANDS), np.uint64)
    for column in values.swapaxes(0, 1):
        bands = scramble(bands + column)
    asked = (tasks.get(row) or (answers[row] and _question(prompts[row])) for row in kept)
    questions = np.array([crc32(x.casefold().encode()) if x else 0 for x in asked], np.uint32)
    # Half of the bands keep a passage's questions apart. The others can match another shape's row.
    bands[:, ::2] += questions[:, None]
    keys = bands.T.astype(np.uint32)
    return Signatures(np.array(kept, np.int64), shingles, sizes, questions, keys)


def _question(fields: list[str]) -> str:
    """The fields that are each under a fifth of the prompt, and so hardly change its shingles."""
    total = sum(map(len, fields))
    return " ".join(word for text in fields if 5 * len(text) < total for word in text.split())


def _answers(
    numbers: range, splits: Sequence[LazySplit]
) -> tuple[dict[int, list[str]], dict[int, str]]:
    """By kept row, the target of the first template that keeps it. A shape's is in its columns.

    The second result has the question of each row of Natural Instructions: its task's definition.
    """
    answers, tasks = dict[int, list[str]](), dict[int, str]()
    for split in splits:
        if not (left := [row for row in numbers if row not in answers]):
            break
        with suppress(SourceError, TemplateError):  # Making the examples reports it.
            renderer = split.maker.renderer
            batch = read_batch(split.rows, left if answers else numbers, renderer.names)
            rendered = renderer.decide(batch)
            answers |= {row: [] for row in rendered.rows}
            answers |= {row: [x] for row, x in zip(rendered.rows, rendered.targets, strict=False)}
            if "Definition" in renderer.names - renderer.own_names:
                definitions = (str(row.get("Definition")) for row in batch.written)
                tasks.update(zip(batch.numbers, definitions, strict=True))
    return answers, tasks


class SignatureFiles:
    """The signatures of all training rows, which must be added in the order of the sheet."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._ids, self._shingles = folder, [np.empty(0, np.int64)], 0
        self._append("ends", np.zeros(1, np.int64))

    def add(self, signatures: Signatures, first_id: int) -> None:
        self._ids.append(first_id + signatures.rows)
        self._append("shingles", signatures.shingles)
        self._append("questions", signatures.questions)
        self._append("ends", self._shingles + signatures.sizes.cumsum())
        self._shingles += len(signatures.shingles)
        for band, keys in enumerate(signatures.bands):
            self._append(str(band), keys)

    def repeats(self, runner: Runner) -> tuple[np.ndarray, np.ndarray]:
        """The id of each row that repeats, and that of the earliest row that it is known to."""
        ids = np.concatenate(self._ids)
        earliest = np.arange(len(ids))
        jobs = [Call(partial(_pairs_in_band, self._folder, band), 1) for band in range(_BANDS)]
        for _, (later, earlier) in runner.run("Comparing rows", jobs if len(ids) > 1 else []):
            np.minimum.at(earliest, later, earlier)
        later = np.flatnonzero(earliest != np.arange(len(ids)))
        return ids[later], ids[earliest[later]]

    def _append(self, name: str, values: np.ndarray) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(values.tobytes())


def _pairs_in_band(folder: Path, band: int) -> np.ndarray:
    """Compares a row with the first that has its key, and then with the one just before it.

    Comparing it with all of them would take time by the square of their number.
    """
    keys = np.fromfile(folder / str(band), np.uint32).astype(np.uint64) << _HALF
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    rows, is_first = keys.astype(np.uint32), opens_group(keys >> _HALF)
    later, firsts = np.flatnonzero(~is_first), np.flatnonzero(is_first)
    first = firsts[np.searchsorted(firsts, later) - 1]
    pairs = np.array([rows[later], rows[first]], np.int64)
    same = _repeat(folder, pairs)
    again = later[~same & (later - 1 != first)]
    more = np.array([rows[again], rows[again - 1]], np.int64)
    return np.hstack([pairs[:, same], more[:, _repeat(folder, more)]])


def _repeat(folder: Path, pairs: np.ndarray) -> np.ndarray:
    """Whether the rows of each pair repeat."""
    shingles = np.memmap(folder / "shingles", np.uint32, "r")
    ends = np.memmap(folder / "ends", np.int64, "r")
    questions = np.memmap(folder / "questions", np.uint32, "r")[pairs]
    same = np.asarray((questions[0] == questions[1]) | ~questions.all(axis=0))
    for texts in (2 * pairs + 1, 2 * pairs):
        sizes = ends[texts + 1] - ends[texts]
        same &= sizes.min(axis=0) >= _JACCARD * sizes.max(axis=0)
        totals, open_pairs = sizes.sum(axis=0), np.flatnonzero(same)
        cuts = np.flatnonzero(np.diff(totals[open_pairs].cumsum() // _SHINGLES_AT_ONCE)) + 1
        for part in np.split(open_pairs, cuts):
            own = texts[:, part].T.ravel()
            places, owners = expanded(ends[own], ends[own + 1])
            both = np.sort(owners // 2 << 32 | shingles[places])
            shared = np.bincount(both[~opens_group(both)] >> 32, minlength=len(part))
            same[part] = shared / (totals[part] - shared) >= _JACCARD
    return same
