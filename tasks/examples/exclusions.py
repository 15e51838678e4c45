"""The rows of a training split that are never read: listed, held out, or copies of evaluation rows.

A copy is found by one hash of each row. The numbers of the copies are kept in the home.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from ..experiment.specs import DatasetSpec, EvaluationSide
from ..prompts.prompt import Prompt
from ..prompts.renderer import Renderer
from ..prompts.rows import match_columns
from ..prompts.shapes.messages import COLUMNS
from ..sources import Rows
from ..system import log
from ..system.errors import SourceError, TemplateError
from ..system.home_cache import cached, record_path, rows_digest
from ..system.progress import progress
from .words import row_hashes

LISTED, HELD_OUT, COPIES = "left_out", "held_out", "evaluation_copy"
# Columns that a shape looks at, but that hold no text of the example.
_ABOUT_THE_ROW = {*COLUMNS["holds_tools"], *COLUMNS["accepted"], *COLUMNS["media"]}
_BYTES_AT_ONCE = 2**20
_PRINTED = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)


@dataclass(frozen=True, eq=False)
class SourceSplit:
    dataset: DatasetSpec
    name: str
    rows: Rows

    @cached_property
    def variables(self) -> dict[Prompt, frozenset[str]]:
        """Those that each prompt reads, if it compiles. Making the examples reports the others."""
        found = {}
        for prompt in self.dataset.prompts:
            with suppress(TemplateError):
                names = Renderer(prompt).own_names
                found[prompt] = names - _ABOUT_THE_ROW if prompt.shape else names
        return found

    @cached_property
    def columns(self) -> dict[str, bool]:
        """Those that its templates read, each with whether one prints it.

        A printed number is text. One that only picks an answer, as a label does, is not.
        """
        printed = set[str]()
        for prompt, names in self.variables.items():
            shown = re.sub(r"\[.*?\]", "", " ".join(_PRINTED.findall(prompt.template.jinja)))
            printed.update(names if prompt.shape else re.findall(r"\w+", shown))
        matched = match_columns(set[str]().union(*self.variables.values()), self.rows.columns)
        return {column: name in printed for name, column in matched.items()}

    @cached_property
    def key(self) -> str:
        """A digest of all that decides `hashes`, for which no template is compiled."""
        prompts = self.dataset.prompts
        read = [(p.template.jinja, p.template.answer_choices, astuple(p.answers)) for p in prompts]
        return rows_digest(self.rows.fingerprint, read, [p.shape for p in prompts])

    def hashes(self) -> np.ndarray:
        numbers, size = range(len(self.rows)), 1 + _BYTES_AT_ONCE // self.rows.row_bytes
        hashes = np.zeros(len(numbers), np.uint64)
        with progress(f"Comparing {self.dataset.label} for copies", len(numbers)) as advance:
            for start in numbers[::size]:
                run = numbers[start : start + size]
                hashes[start : run.stop] = row_hashes(self.rows, run, self.columns)
                advance(len(run))
        return hashes


def excluded_rows(dataset: DatasetSpec, split: str, rows: Rows) -> dict[str, np.ndarray]:
    """Row numbers in ascending order, each under the first reason that applies."""
    if split != "train":
        return {}
    found = {HELD_OUT: dataset.source.held_out_rows(len(rows))}
    if listed := dataset.left_out:
        if listed.fingerprint != rows.fingerprint:
            raise SourceError(
                f"{listed.path}: the training rows of {dataset.label} changed since this list "
                "of rows to leave out was made. Make it again with the leave-out option of check."
            )
        found[LISTED] = np.setdiff1d(sorted(listed.rows), found[HELD_OUT], True).astype(int)
    copies = evaluation_copies(SourceSplit(dataset, split, rows))
    found[COPIES] = np.setdiff1d(copies, np.concatenate(list(found.values())), True)
    return {reason: numbers for reason, numbers in found.items() if len(numbers)}


def evaluation_copies(training: SourceSplit) -> np.ndarray:
    """The rows that the dataset's `evaluation_copies` setting drops."""
    if not (side := training.dataset.evaluation):
        return np.empty(0, np.int64)
    if side.opened is None:
        side.opened = _EvaluationRows(side)
    opened: _EvaluationRows = side.opened
    return opened.copies_in(training) if opened.splits else np.empty(0, np.int64)


class _EvaluationRows:
    """Opened once for all tasks, and hashed only if the home lacks an answer."""

    def __init__(self, side: EvaluationSide) -> None:
        self.splits: list[SourceSplit] = []
        for dataset, is_scored in side.datasets:
            try:
                for name in dataset.source.evaluation_splits(is_scored):
                    self.splits.append(SourceSplit(dataset, name, dataset.source.open(name)))
            except SourceError as error:
                # It cannot be scored either, and a broken source stops only its own tasks.
                log.warn_once(f"copies of {dataset.label} stay in the training data: {error}")
        self._key = rows_digest([split.key for split in self.splits])
        self._known: dict[str, np.ndarray] = {}

    def copies_in(self, training: SourceSplit) -> np.ndarray:
        if training.key not in self._known:
            path = record_path("evaluation copies", training.key, self._key)
            rows = cached(path, lambda: self._search(training).tolist())
            self._known[training.key] = np.array(rows, np.int64)
        return self._known[training.key]

    def _search(self, training: SourceSplit) -> np.ndarray:
        hashes = training.hashes()
        copies = np.flatnonzero(_is_among(hashes, self._all))
        if len(copies) and len(copies) == np.count_nonzero(hashes):
            # A split that is itself scored is a finding of `check`, and is not emptied.
            own, address = _distinct([hashes]), training.dataset.source.address(training.name)
            others = [
                theirs
                for split, theirs in zip(self.splits, self._each, strict=True)
                if not np.array_equal(own, theirs)
                and (split.dataset.source.address(split.name) != address or len(theirs) < len(own))
            ]
            copies = np.flatnonzero(_is_among(hashes, _distinct(others)))
        return copies

    @cached_property
    def _each(self) -> list[np.ndarray]:
        return [_distinct([split.hashes()]) for split in self.splits]

    @cached_property
    def _all(self) -> np.ndarray:
        return _distinct(self._each)


def _distinct(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The hashes in ascending order, from 0, which stands for none."""
    hashes = np.sort(np.concatenate([np.zeros(1, np.uint64), *parts]))
    return np.asarray(hashes[np.append(True, hashes[1:] != hashes[:-1])])


def _is_among(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.asarray((known[np.searchsorted(known, hashes, "right") - 1] == hashes) & (hashes > 0))
