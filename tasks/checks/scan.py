"""Looks for faults in stored examples, a shard at a time, beside the rows that they came from."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.labels import label_reading
from ..examples.text import read_batch
from ..experiment.specs import TaskSpec
from ..jobs import Runner
from ..prompts.labels import Reading
from ..prompts.prompt import NO_LABEL, Prompt
from ..prompts.renderer import Rendered, Renderer
from ..prompts.rows import RowBatch, match_columns
from ..prompts.sandbox import holds_null
from ..sources import Source
from ..store.shards import read_shard
from ..vocabulary import TextEncoder, load_encoder
from .arrays import (
    Mask,
    any_item,
    as_bytes,
    distinct_counts,
    first_matches,
    holds_text,
    is_text,
    lengths,
    mask,
)
from .draws import SAMPLED_ROWS, redraw
from .evidence import Evidence, Tally, excerpt
from .label_order import text_as_classes
from .subject import Subject
from .whitespace import lost_whitespace

_NONE = "(?i)none"


@dataclass(frozen=True)
class TaskShard:
    task: TaskSpec
    path: Path
    # The variables that the template reads, and those that it prints as they are.
    names: frozenset[str]
    printed: frozenset[str]
    # The template's own words, if it makes random draws.
    drawing: str | None
    # Whether a field is cut in some example.
    clipped: bool


def scan(subjects: Sequence[Subject], limits: dict[str, int], runner: Runner) -> list[Evidence]:
    """The evidence for each subject. `limits` has the tokens that inputs and targets may have."""
    members = defaultdict(list)
    for index, subject in enumerate(subjects):
        task, reads = subject.task, subject.reads
        for rows, shard in subject.shards():
            part = TaskShard(
                task,
                subject.stored.folder / shard.file,
                reads.names,
                reads.printed,
                reads.wording if reads.draws else None,
                shard.counts.clipped > 0,
            )
            if shard.counts.examples:
                members[task.dataset.source, subject.split, rows].append((index, part, shard.size))
    groups = sorted(members.items(), key=lambda item: -sum(size for *_, size in item[1]))
    jobs = [
        ScanJob(*key, tuple(part for _, part, _ in group), limits, sum(size for *_, size in group))
        for key, group in groups
    ]
    evidence = [Evidence() for _ in subjects]
    for position, results in runner.run("Checking", jobs):
        for (index, *_), result in zip(groups[position][1], results, strict=True):
            evidence[index].add(result)
    return evidence


@dataclass(frozen=True)
class ScanJob:
    source: Source
    split: str
    rows: range
    shards: tuple[TaskShard, ...]
    limits: dict[str, int]
    weight: int

    def run(self) -> list[Evidence]:
        names = frozenset[str]().union(*(shard.names for shard in self.shards))
        rows = _SourceRows(self.source, self.split, self.rows, names)
        return [_ShardScan(shard, rows).run(self.limits) for shard in self.shards]


class _SourceRows:
    """Read and searched once for all the templates of a dataset."""

    def __init__(self, source: Source, split: str, numbers: range, names: frozenset[str]) -> None:
        self.rows = rows = source.open(split)
        matched = match_columns(names, rows.columns)
        table = rows.read(numbers.start, numbers.stop, matched.values())
        self.start = numbers.start
        self.values = {name: table[column].combine_chunks() for name, column in matched.items()}
        self.classes = {name: rows.class_names.get(column, ()) for name, column in matched.items()}
        self._found: dict[tuple[str, str], Mask] = {}

    def holds(self, name: str, pattern: str) -> Mask:
        if (name, pattern) not in self._found:
            self._found[name, pattern] = holds_text(self.values[name], pattern)
        return self._found[name, pattern]


class _ShardScan:
    def __init__(self, shard: TaskShard, source: _SourceRows) -> None:
        table = read_shard(shard.path)
        self._columns = {name: table[name].combine_chunks() for name in table.column_names}
        self._texts = {s: self._columns[f"{s}_pretokenized"] for s in ("inputs", "targets")}
        self._shard, self._source = shard, source
        self._names = sorted(shard.names & source.values.keys())
        self._rows = self._columns["row"].to_numpy()
        # Of each example's row among the source's.
        self._positions = self._rows - source.start
        self._labelled = mask(pc.not_equal(self._texts["targets"], NO_LABEL))
        self._encoder = load_encoder(shard.task.vocabulary)
        self._renderer = _renderer(shard.task.prompt, label_reading(shard.task, source.rows))
        self._evidence = Evidence()

    def run(self, limits: dict[str, int]) -> Evidence:
        self._note("unlabelled", ~self._labelled, self._with_labels)
        targets = self._texts["targets"].filter(self._labelled).unique()
        self._evidence.targets = set(targets[:2].to_pylist())
        self._inputs()
        self._nulls()
        if self._shard.clipped:
            self._cuts()
        if (wording := self._shard.drawing) is not None:
            sample = self._batch(self._rows[:: -(-len(self._rows) // SAMPLED_ROWS)])
            self._evidence.add(redraw(self._renderer, sample, wording))
        for side, limit in limits.items():
            self._too_long(side, limit)
            self._no_tokens(side)
            self._unknown_tokens(side)
            self._whitespace(side)
        if self._shard.task.prompt.has_choices:
            self._choices()
            self._labels()
        return self._evidence

    def _batch(self, numbers: np.ndarray) -> RowBatch:
        return read_batch(self._source.rows, numbers.tolist(), self._renderer.names)

    def _render(self, numbers: np.ndarray) -> Rendered:
        """Tables do not say what was cut or missing, so those rows are rendered again."""
        return self._renderer.render(self._batch(numbers))

    def _inputs(self) -> None:
        ids = self._columns["inputs"]
        if self._shard.task.is_speech:
            return  # The clip is the input.
        # Nearly always the first two differ, which spares the rest.
        for stop in (2, len(ids)):
            if len(self._evidence.input_ids) < 2:
                self._evidence.input_ids = set(as_bytes(ids[:stop]).unique()[:2].to_pylist())
            if len(self._evidence.inputs) < 2:
                batch = self._batch(self._rows[:stop])
                # With the draws of one row, so that a drawn wording does not pass for data.
                own = (self._renderer.input_of_changed_row(0, row, row) for row in batch.values)
                texts = zip(own, self._texts["inputs"][:stop].to_pylist(), strict=True)
                self._evidence.inputs = set(sorted({text or whole for text, whole in texts})[:2])

    def _cuts(self) -> None:
        cuts, limit = self._render(self._rows).cuts, self._shard.task.prompt.field_limit

        def describe(index: int) -> str:
            cut = cuts[int(self._rows[index])]
            return f"{cut.length:,} characters are cut to {cut.kept:,} in {self._whole(index)}"

        severe = [row for row, cut in cuts.items() if cut.is_severe(limit)]
        self._note("cut", np.isin(self._rows, list(cuts)), describe)
        self._note("severe cut", np.isin(self._rows, severe), describe)

    def _too_long(self, side: str, limit: int) -> None:
        ids = self._columns[side]
        # A target that is cut keeps its EOS, in place of one more token of text.
        lost = slice(limit - 1, -1) if side == "targets" else slice(limit, None)

        def describe(index: int) -> str:
            text = self._encoder.decode(ids[index].as_py()[lost])
            return f"{len(ids[index]):,} tokens, which lose {excerpt(text)}"

        self._note(f"long {side}", lengths(ids) > limit, describe)

    def _no_tokens(self, side: str) -> None:
        eos = int(side == "targets")
        self._note(f"empty {side}", lengths(self._columns[side]) <= eos, self._whole)

    def _unknown_tokens(self, side: str) -> None:
        ids, encoder = self._columns[side], self._encoder
        found = any_item(ids, ids.flatten().to_numpy() == encoder.unk_id)
        if side == "targets":
            found &= self._labelled
        if not found.any():
            return
        joined = "".join(self._texts[side].filter(found).to_pylist())
        counts = np.bincount(np.frombuffer(joined.encode("utf-32-le"), "<u4"))
        seen = {chr(point): int(counts[point]) for point in np.flatnonzero(counts)}
        unknown = Counter({char: n for char, n in seen.items() if _is_unknown(encoder, char)})

        def describe(index: int) -> str:
            text = self._texts[side][index].as_py()
            return excerpt(text, next((at for at, c in enumerate(text) if c in unknown), None))

        self._note(f"unknown {side}", found, describe, unknown)

    def _whitespace(self, side: str) -> None:
        """Each example counts once, under the first kind that it has."""
        unseen = np.ones(len(self._rows), np.bool_)
        for kind, pattern in lost_whitespace(self._encoder, side):
            shown: dict[int, str] = {}
            for name in self._names:
                candidates = np.flatnonzero(
                    unseen & self._source.holds(name, pattern)[self._positions]
                )
                if len(candidates):
                    fields = self._source.values[name].take(self._positions[candidates])
                    matches = first_matches(fields, pattern)
                    texts = self._texts[side].take(candidates).to_pylist()
                    # The field's own characters must be there: the template has whitespace too.
                    for index, match, text in zip(candidates.tolist(), matches, texts, strict=True):
                        if (position := text.find(match)) >= 0:
                            shown[index], unseen[index] = excerpt(text, position), False
            if shown:
                first = min(shown)
                tally = Tally(len(shown), int(self._rows[first]), shown[first])
                self._evidence.tallies[f"{kind} in {side}"] = tally

    def _nulls(self) -> None:
        suspects = np.logical_or(*(holds_text(text, _NONE) for text in self._texts.values()))
        if not suspects.any() or not (found := self._render(self._rows[suspects]).nulls):
            return
        columns = Counter[str]()
        for row in self._batch(np.array(found)).values:
            lacking = {name for name, value in row.items() if holds_null(value)}
            columns.update(lacking & self._shard.printed or lacking)
        self._note("null", np.isin(self._rows, found), self._whole, columns)

    def _choices(self) -> None:
        choices = self._columns["answer_choices"]

        def listed(index: int) -> str:
            return excerpt(" ||| ".join(choices[index].as_py()))

        self._note(
            "no gold",
            self._labelled & (lengths(self._columns["gold"]) == 0),
            lambda i: f"{excerpt(self._texts['targets'][i].as_py())} is not in {listed(i)}",
        )
        texts = choices.flatten()
        by_text = distinct_counts(choices, texts)
        by_ids = distinct_counts(choices, as_bytes(self._columns["choice_ids"].flatten()))
        self._note("same choices", by_text < lengths(choices), listed)
        if (merged := by_ids < by_text).any():
            by_words = distinct_counts(choices, pc.replace_substring_regex(texts, r"[\s\pZ]+", " "))
            self._note("whitespace in choices", merged & (by_words < by_text), listed)
            self._note("same tokens", merged & (by_words == by_text), listed)

    def _labels(self) -> None:
        if not (fixed := self._shard.task.prompt.fixed_choices):
            return
        found = pc.index_in(self._texts["targets"], pa.array(fixed))
        picked = pc.fill_null(found, -1).to_numpy()
        for name in self._names:
            values, classes = self._source.values[name], self._source.classes[name]
            # A text that is printed is the question, as in one that asks for its opposite.
            if is_text(values.type) and name not in self._shard.printed:
                if not (encoded := text_as_classes(values)):
                    self._evidence.free_text.add(name)
                    continue
                values, classes = encoded
            if not classes or not pa.types.is_integer(values.type):
                continue
            labels = pc.fill_null(values.cast(pa.int64()), -1).to_numpy()[self._positions]
            valid = np.flatnonzero((picked >= 0) & (labels >= 0) & (labels < len(classes)))
            keys = labels[valid] * len(fixed) + picked[valid]
            _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
            for index, count in zip(valid[firsts].tolist(), counts.tolist(), strict=True):
                tally = Tally(count, int(self._rows[index]), self._whole(index))
                self._evidence.labels[name, classes[labels[index]], fixed[picked[index]]] = tally

    def _note(
        self,
        kind: str,
        found: Mask,
        describe: Callable[[int], str],
        details: Counter[str] | None = None,
    ) -> None:
        if found.any():
            first = int(found.argmax())
            self._evidence.tallies[kind] = Tally(
                int(found.sum()), int(self._rows[first]), describe(first), details or Counter()
            )

    def _whole(self, index: int) -> str:
        return " -> ".join(excerpt(texts[index].as_py()) for texts in self._texts.values())

    def _with_labels(self, index: int) -> str:
        """The example, and the short fields of its row, among which is the label."""
        position = self._positions[index]
        fields = (f"{name}={self._source.values[name][position].as_py()!r}" for name in self._names)
        return ", ".join([self._whole(index), *(text for text in fields if len(text) <= 40)])


@functools.lru_cache(maxsize=256)
def _renderer(prompt: Prompt, labels: Reading) -> Renderer:
    return Renderer(prompt, labels)


@functools.lru_cache(maxsize=2**16)
def _is_unknown(encoder: TextEncoder, character: str) -> bool:
    return encoder.unk_id in encoder.encode(character)
