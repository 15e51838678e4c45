"""The rows of a training split that are never read: listed, held out, or copies of evaluation rows.

A copy is found by one hash of each row. The numbers of the copies are kept in the home.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from jinja2 import nodes

from ..experiment.specs import DatasetSpec, EvaluationSide
from ..prompts.jinja.compiling import UnusableText, all_nodes, parse
from ..prompts.prompt import Prompt
from ..prompts.renderer import Renderer
from ..prompts.rows import match_columns, read_batch
from ..prompts.shapes.messages import COLUMNS
from ..prompts.where import Where
from ..sources import Rows
from ..system.errors import SourceError, TemplateError
from ..system.home_cache import cached, record_path, rows_digest
from ..system.progress import progress
from .words import row_hashes

LISTED, HELD_OUT, COPIES = "left_out", "held_out", "evaluation_copy"
# Columns that a shape looks at, but that hold no text of the example.
_ABOUT_THE_ROW = {*COLUMNS["holds_tools"], *COLUMNS["accepted"], *COLUMNS["media"]}
_BYTES_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class SourceSplit:
    dataset: DatasetSpec
    name: str
    rows: Rows

    @cached_property
    def columns(self) -> dict[str, bool]:
        """Those that its templates read, each with whether its numbers count as text."""
        if not self.dataset.prompts:  # Such as a benchmark's file.
            return dict.fromkeys(self.rows.columns, False)
        names, printed = set[str](), set[str]()
        for prompt in self.dataset.prompts:
            with suppress(UnusableText):  # Making the examples reports it.
                own, shown = _variables(prompt)
                names, printed = names | own, printed | shown
        matched = match_columns(names, self.rows.columns)
        return {column: name in printed for name, column in matched.items()}

    @cached_property
    def key(self) -> str:
        """A digest of all that decides `hashes`, for which no template is parsed."""
        prompts = self.dataset.prompts
        read = [(p.template.jinja, p.template.answer_choices, astuple(p.answers)) for p in prompts]
        wheres = [(p.where, p.seed, p.dataset_key) for p in prompts if p.where]
        return rows_digest(self.rows.fingerprint, read, [p.shape for p in prompts], wheres)

    def runs(self) -> list[range]:
        numbers, size = range(len(self.rows)), 1 + _BYTES_AT_ONCE // (self.rows.row_bytes + 100)
        return [numbers[start : start + size] for start in numbers[::size]]

    def kept(self, run: range) -> np.ndarray:
        """A mask of the rows that meet the dataset's `where`, or that it cannot test here."""
        dropped = list[int]()
        if prompt := next((each for each in self.dataset.prompts if each.where), None):
            with suppress(SourceError, TemplateError):
                where = Where(prompt, count_tokens=None)
                batch = read_batch(self.rows, run, where.names)
                dropped = where.drops(batch, set(), lambda *_: None)
        return ~np.isin(np.arange(run.start, run.stop), dropped)

    def run_hashes(self, run: range) -> np.ndarray:
        """0 for a row that `where` drops, since that is neither trained nor scored."""
        return np.asarray(row_hashes(self.rows, run, self.columns) * self.kept(run))

    def hashes(self) -> np.ndarray:
        hashes = np.zeros(len(self.rows), np.uint64)
        with progress(f"Comparing {self.dataset.label} for copies", len(hashes)) as advance:
            for run in self.runs():
                hashes[run.start : run.stop] = self.run_hashes(run)
                advance(len(run))
        return hashes


def _variables(prompt: Prompt) -> tuple[set[str], set[str]]:
    """All that it reads, and those that may be printed. A label only picks what is."""
    if prompt.shape:
        names = set(Renderer(prompt).own_names) - _ABOUT_THE_ROW
        return names, names
    template, answers = prompt.template, prompt.answers
    shown = all_nodes(parse(template.jinja)) + all_nodes(parse(template.answer_choices or ""))
    pickers = [x.test for x in shown if isinstance(x, nodes.If | nodes.CondExpr)]
    pickers += (x.arg for x in shown if isinstance(x, nodes.Getitem))
    others = [parse(text) for text in (answers.references, answers.group) if text]
    unshown = {id(x): x for tree in (*pickers, *others) for x in all_nodes(tree)}
    read = [x for x in (*shown, *unshown.values()) if isinstance(x, nodes.Name)]
    return {x.name for x in read}, {x.name for x in read if id(x) not in unshown}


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
    opened = _opened(training.dataset)
    return opened.copies_in(training) if opened and opened.splits else np.empty(0, np.int64)


def require_evaluation_rows(dataset: DatasetSpec, excused: Collection[str]) -> None:
    """Without them, copies would be trained, and other machines would have another order."""
    errors = opened.errors if (opened := _opened(dataset)) else {}
    if label := min(errors.keys() - {*excused}, default=None):
        raise SourceError(
            f"{errors[label]}\nWithout the evaluation rows of {label}, copies of them cannot be "
            "kept out of training. Mend that, take the dataset out of its groups, or set "
            'evaluation_copies = "keep".'
        )


def _opened(dataset: DatasetSpec) -> "_EvaluationRows | None":
    if (side := dataset.evaluation) and side.opened is None:
        side.opened = _EvaluationRows(side)
    return side.opened if side else None


class _EvaluationRows:
    """Opened once for all tasks, and hashed only if the home lacks an answer."""

    def __init__(self, side: EvaluationSide) -> None:
        self.splits, self.errors = list[SourceSplit](), dict[str, str]()
        for dataset, is_scored in side.datasets:
            source, names = dataset.source, list[str]()
            try:
                for name in (names := source.evaluation_splits(is_scored)):
                    self.splits.append(SourceSplit(dataset, name, source.open(name)))
            except SourceError as error:
                # Training files that are not there have no evaluation split.
                if names or is_scored or not source.local:
                    self.errors[dataset.label] = str(error)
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
