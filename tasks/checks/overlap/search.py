"""Indexes the evaluation rows, and then makes one pass over the training rows."""

import functools
import pickle
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ...examples.lazy import LazySplit
from ...examples.planner import open_splits
from ...experiment.specs import Experiment
from ...system.jobs import Call, Runner
from .copies import CopyIndex, keys_of
from .embeddings import judge
from .repeats import SignatureFiles, Signatures, signatures_of
from .rephrased import Candidate, PromptIndex, prompts_of
from .sides import MATCH, SEARCHES, SPLIT_ROWS, Sides, find_sides, trained_tasks
from .texts import Side

# Past so many bytes of evaluation rows, the runs and the prompts of the largest splits are sampled.
MOST_BYTES = 2**25


@dataclass
class Overlap:
    sides: Sides
    # By search, pairs of row ids. For copies, `other` is an item of `index`.
    matches: dict[str, np.ndarray] = field(default_factory=dict)
    index: CopyIndex | None = None
    # How rephrased rows were recognised, if they were looked for.
    method: str = ""
    # The evaluation splits of which only one run and prompt in so many was indexed.
    strides: dict[Side, int] = field(default_factory=dict)


def find_overlap(
    experiment: Experiment,
    asked: Collection[str],
    runner: Runner,
    searches: Collection[str] = SEARCHES,
    against: Sequence[Path] = (),
) -> Overlap:
    """Compares two splits if the label of either's dataset is `asked` for."""
    overlap = Overlap(sides := find_sides(experiment, asked, against))
    tasks, jobs, owners = trained_tasks(experiment), list[Call[_Found]](), []
    with TemporaryDirectory(prefix="promptmix-overlap-") as name:
        files = SignatureFiles(folder := Path(name))
        (folder / "indexes").write_bytes(pickle.dumps(_index(overlap, searches, runner)))
        for position, side in enumerate(sides.training):
            # Clips with one transcript do not repeat.
            repeats = "repeats" in searches and not side.dataset.source.is_speech
            own = open_splits(tasks[side.dataset.label] if repeats else [], "train").splits
            if own or overlap.strides:
                splits, runs = [lazy for _, lazy in own], side.runs()
                search = functools.partial(_search, folder, side, splits, sides.same[position])
                jobs += (Call(functools.partial(search, run), len(run)) for run in runs)
                owners += [position * SPLIT_ROWS] * len(runs)
        copies, candidates = [np.empty(0, MATCH)], list[Candidate]()
        waiting, added = dict[int, _Found](), 0
        for position, result in runner.run("Searching training rows", jobs):
            waiting[position] = result
            while found := waiting.pop(added, None):
                found.copies["row"] += np.uint64(first_id := owners[added])
                copies.append(found.copies)
                candidates += (replace(x, row=first_id + x.row) for x in found.candidates)
                if found.signatures:
                    files.add(found.signatures, first_id)
                added += 1
        _indexes.cache_clear()
        later, earlier = files.repeats(runner)
    overlap.matches["copies"] = np.concatenate(copies)
    if "rephrased" in searches and overlap.strides:
        candidates, overlap.method = judge(candidates, runner)
    overlap.matches["rephrased"] = np.array(sorted((x.row, x.other, 0) for x in candidates), MATCH)
    repeated = np.rec.fromarrays([later, earlier, np.zeros(len(later))], MATCH)
    overlap.matches["repeats"] = np.asarray(repeated)[~_are_one_row(sides, later, earlier)]
    return overlap


_Indexes = tuple[CopyIndex | None, PromptIndex | None, np.ndarray]


def _index(overlap: Overlap, searches: Collection[str], runner: Runner) -> _Indexes:
    """Also gives whether each evaluation split is asked for."""
    sides = overlap.sides
    asked = np.array([side.asked for side in sides.evaluation], bool)
    any_asked = any(side.asked for side in sides.training)
    sizes = {
        position: len(side.rows) * side.rows.row_bytes
        for position, side in enumerate(sides.evaluation)
        if sides.training and (side.asked or any_asked) and {*searches} - {"repeats"}
    }
    most = MOST_BYTES
    while sum(min(size, most) for size in sizes.values()) > MOST_BYTES and most > 1:
        most = most * 3 // 4
    jobs, owners = [], []
    for position, size in sizes.items():
        side = sides.evaluation[position]
        overlap.strides[side] = stride = max(1, -(-size // most))
        for run in side.runs():
            jobs.append(Call(functools.partial(_keys, side, run, stride), len(run)))
            owners.append(position)
    keys, ids, texts = defaultdict[int, list[np.ndarray]](list), list[int](), list[str]()
    for job, (own, prompts) in sorted(runner.run("Indexing evaluation rows", jobs)):
        keys[owners[job]].append(own)
        ids += (owners[job] * SPLIT_ROWS + row for row, _ in prompts)
        texts += (text for _, text in prompts)
    if keys and "copies" in searches:
        splits = {
            at: (np.concatenate(keys.pop(at)), len(sides.evaluation[at].rows)) for at in [*keys]
        }
        overlap.index = CopyIndex(splits)
    prompt_index = PromptIndex(ids, texts) if ids and "rephrased" in searches else None
    return overlap.index, prompt_index, asked


def _keys(side: Side, run: range, stride: int) -> tuple[np.ndarray, list[tuple[int, str]]]:
    rows = side.read(run)
    return keys_of(rows, side.run_hashes(run), stride), prompts_of(rows, stride)


@functools.lru_cache(maxsize=1)
def _indexes(folder: Path) -> _Indexes:
    indexes: _Indexes = pickle.loads((folder / "indexes").read_bytes())
    return indexes


@dataclass
class _Found:
    copies: np.ndarray
    candidates: list[Candidate]
    signatures: Signatures | None


def _search(
    folder: Path, side: Side, splits: list[LazySplit], same: list[int], run: range
) -> _Found:
    """Skips the evaluation splits that are this `same` data, which `dataset-overlap` reports."""
    (copy_index, prompt_index, others_asked), rows = _indexes(folder), side.read(run)
    compared = others_asked | side.asked
    compared[same] = False
    copies = np.empty(0, MATCH)
    if copy_index:
        copies = copy_index.search(rows, side.run_hashes(run), compared)
    are_new = ~np.isin(run, copies["row"])
    candidates = prompt_index.search(rows, are_new, compared) if prompt_index else []
    return _Found(copies, candidates, signatures_of(rows, splits) if splits else None)


def _are_one_row(sides: Sides, ids: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether two datasets read the same row of one file, each with templates of its own."""
    (splits, rows), (other_splits, other_rows) = (np.divmod(x, SPLIT_ROWS) for x in (ids, others))
    files = [side.rows.fingerprint for side in sides.training]
    prompts = [{(p.template.jinja, p.shape) for p in x.dataset.prompts} for x in sides.training]
    file, kind = np.array([[*map(files.index, files)], [*map(prompts.index, prompts)]], int)
    is_same_row = (rows == other_rows) & (file[splits] == file[other_splits])
    return np.asarray(is_same_row & (kind[splits] != kind[other_splits]))
