"""Looks for faults in a table of examples, beside the rows that they came from."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.causal import CausalFormat, with_sequences
from ..examples.lazy import LazySplit
from ..examples.loss_tokens import count_loss_tokens
from ..examples.text import Examples
from ..experiment.specs import TaskSpec
from ..prompts.prompt import NO_LABEL
from ..prompts.rows import RowBatch
from ..prompts.sandbox import holds_null
from ..sources import Rows
from ..sources.arrow_types import is_text
from ..vocabulary import Tokenizer
from ..vocabulary.pretrained import open_pretrained
from .arrays import (
    Mask,
    any_item,
    as_bytes,
    distinct_counts,
    first_matches,
    holds_text,
    lengths,
    mask,
)
from .evidence import SHOWN_IDS, Evidence, Tally, excerpt
from .label_order import text_as_classes
from .sequences import losses
from .whitespace import lost_whitespace

_NONE = "(?i)none"


@dataclass(frozen=True)
class Scanned:
    """A text task, with what the scan must know of its template."""

    task: TaskSpec
    data_fingerprint: str
    # The variables that the template reads, and those that it prints as they are.
    names: frozenset[str]
    printed: frozenset[str]
    # The template's own words, if it makes random draws.
    drawing: str | None


class SourceRows:
    """A batch of source rows, converted and searched once for all the dataset's templates."""

    def __init__(self, rows: Rows, start: int, table: pa.Table, columns: dict[str, str]) -> None:
        """`table` has the rows from `start` on, and `columns` the column of each variable."""
        named = table.select(list(columns.values())).rename_columns(list(columns))
        self.start, self._named = start, named
        self.batch = RowBatch(named, range(start, start + len(table)), rows.columns)
        self.values = {name: named[name].combine_chunks() for name in columns}
        self.classes = {name: rows.class_names.get(column, ()) for name, column in columns.items()}
        self._found: dict[tuple[str, str], Mask] = {}

    def without(self, numbers: list[int]) -> RowBatch:
        kept = np.setdiff1d(self.batch.numbers, numbers)
        return RowBatch(self._named.take(kept - self.start), kept.tolist(), self.batch.columns)

    def holds(self, name: str, pattern: str) -> Mask:
        if (name, pattern) not in self._found:
            self._found[name, pattern] = holds_text(self.values[name], pattern)
        return self._found[name, pattern]


def scan_examples(
    task: Scanned, split: LazySplit, source: SourceRows, made: Examples, limits: dict[str, int]
) -> Evidence:
    """The faults in the examples `made`. `limits` has the most tokens for each side."""
    return _Scan(task, split, source, made).run(limits)


class _Scan:
    def __init__(self, task: Scanned, split: LazySplit, source: SourceRows, made: Examples) -> None:
        table, self._rendered = made.table, made.rendered
        self._columns = {name: table[name].combine_chunks() for name in table.column_names}
        self._texts = {s: self._columns[f"{s}_pretokenized"] for s in ("inputs", "targets")}
        self._task, self._printed = task.task, task.printed
        self._split, self._maker, self._source, self._table = split, split.maker, source, table
        self._names = sorted(task.names & source.values.keys())
        self._rows = self._columns["row"].to_numpy()
        # The position of each example's row in `source`.
        self._positions = self._rows - source.start
        self._labelled = mask(pc.not_equal(self._texts["targets"], NO_LABEL))
        self._encoder = split.format.tokenizer
        self._evidence = Evidence(examples=len(table))

    def run(self, limits: dict[str, int]) -> Evidence:
        if self._rendered.dropped:
            self._dropped()
        if not len(self._rows):
            return self._evidence
        self._lengths()
        self._note("unlabelled", ~self._labelled, self._with_labels)
        targets = self._texts["targets"].filter(self._labelled).unique()
        self._evidence.targets = set(targets[:2].to_pylist())
        self._inputs()
        self._nulls()
        self._cuts()
        for reason, rows in self._rendered.ignored.items():
            self._note(reason, np.isin(self._rows, rows), self._excerpt_of)
        if "tokens" in limits:
            self._sequences(limits["tokens"])
            self._reasoning()
        for side in self._texts:
            if side in limits:
                self._too_long(side, limits[side])
            self._no_tokens(side)
            self._unknown_tokens(side)
            self._whitespace(side)
        if self._task.model.name:
            self._special_tokens()
        if self._task.prompt.has_choices:
            self._choices()
            self._labels()
        return self._evidence

    def _row(self, number: int) -> dict[str, Any]:
        """The row's values, without the columns that only other templates read."""
        values, names = self._source.batch.values, self._maker.renderer.names
        return {k: v for k, v in values[number - self._source.start].items() if k in names}

    def _dropped(self) -> None:
        """Finds an example row for each reason to drop one.

        The renderer only counts reasons, so dropped rows are rendered one by one until all are
        seen.
        """
        batch, counts, found = self._source.batch, self._rendered.dropped, self._evidence.dropped
        kept = set(self._rendered.rows)
        for row in batch.split([1] * len(batch.numbers)):
            if (number := row.numbers[0]) in kept:
                continue
            for reason in self._maker.render(row).dropped.keys() - found.keys():
                fields = (
                    f"{name}={excerpt(value) if isinstance(value, str) else f'{value!r:.160}'}"
                    for name, value in self._row(number).items()
                )
                found[reason] = Tally(counts[reason], number, ", ".join(fields))
            if len(found) == len(counts):
                break

    def _lengths(self) -> None:
        for name in {"inputs", "targets", "choice_ids"} & self._columns.keys():
            ids = self._columns[name].flatten() if name == "choice_ids" else self._columns[name]
            self._note_lengths(name, lengths(ids))

    def _note_lengths(self, name: str, sizes: np.ndarray) -> None:
        values, counts = np.unique(sizes, return_counts=True)
        self._evidence.lengths[name].update(
            dict(zip(values.tolist(), counts.tolist(), strict=True))
        )

    def _sequences(self, limit: int) -> None:
        around = lengths(self._columns["inputs"]) + lengths(self._columns["ending"])
        tokens = around + lengths(self._columns["targets"])
        self._note_lengths("tokens", tokens)
        self._note_lengths("loss_tokens", count_loss_tokens(with_sequences(self._table)))
        if (choices := self._columns.get("choice_ids")) is not None:
            with_choice = np.repeat(around, lengths(choices)) + lengths(choices.flatten())
            self._note_lengths("choice_tokens", with_choice)
        if (long := tokens > limit).any():
            self._evidence.tallies.update(losses(self._split, self._table.filter(long), limit))

    def _reasoning(self) -> None:
        """Notes answers whose reasoning the format leaves out. Tests only the first such answer."""
        conversations, format = self._rendered.conversations, self._split.format
        found = np.array(["reasoning_content" in each.turns[-1] for each in conversations], bool)
        if found.any() and isinstance(format, CausalFormat):
            first = conversations[int(found.argmax())]
            answer = dict(first.turns[-1])
            reasoning = answer.pop("reasoning_content")
            both = format.encoder.encode([first, replace(first, turns=[*first.turns[:-1], answer])])
            if np.array_equal(both[0].ids, both[1].ids):
                self._note("reasoning", found, lambda _: excerpt(reasoning))

    def _special_tokens(self) -> None:
        name = self._task.model.name
        if "spelled" in self._columns:
            found = self._columns["spelled"].to_numpy() > 0
        else:
            # In the format seq2seq they become the tokens themselves.
            counts = np.zeros(len(self._rows), np.int64)
            for ids in map(self._columns.__getitem__, self._texts):
                flat = ids.flatten().to_numpy()
                special = [id_ for id_ in np.unique(flat).tolist() if _special_name(name, id_)]
                np.add.at(counts, pc.list_parent_indices(ids).to_numpy(), np.isin(flat, special))
            found = counts > 1  # The target's own EOS is one.

        def describe(index: int) -> str:
            for text in (texts[index].as_py() for texts in self._texts.values()):
                names = filter(None, (_special_name(name, i) for i in self._encoder.encode(text)))
                if (first := next(names, None)) is not None:
                    return f"{first} in {excerpt(text, text.find(first))}"
            return self._excerpt_of(index)

        self._note("special", found, describe)

    def _inputs(self) -> None:
        ids = self._columns["inputs"]
        if self._task.is_speech:
            return  # The clip is the input.
        # The first two inputs nearly always differ, and then the rest need not be read.
        for stop in (2, len(ids)):
            if len(self._evidence.input_ids) < 2:
                self._evidence.input_ids = set(as_bytes(ids[:stop]).unique()[:2].to_pylist())
            if len(self._evidence.inputs) < 2:
                rows = map(self._row, self._rows[:stop].tolist())
                # Every row gets row 0's draws, so that randomly chosen wording is not taken for
                # data.
                own = (self._maker.renderer.input_of_changed_row(0, row, row) for row in rows)
                texts = zip(own, self._texts["inputs"][:stop].to_pylist(), strict=True)
                self._evidence.inputs = set(sorted({text or whole for text, whole in texts})[:2])

    def _cuts(self) -> None:
        cuts, limit = self._rendered.cuts, self._task.prompt.field_limit

        def describe(index: int) -> str:
            cut, shown = cuts[int(self._rows[index])], self._excerpt_of(index)
            return f"{cut.length:,} characters are cut to {cut.kept:,} in {shown}"

        severe = [row for row, cut in cuts.items() if cut.is_severe(limit)]
        self._note("cut", np.isin(self._rows, list(cuts)), describe)
        self._note("severe cut", np.isin(self._rows, severe), describe)

    def _too_long(self, side: str, limit: int) -> None:
        ids = self._columns[side]
        # A target that is cut keeps its EOS, in place of one more token of text.
        lost = slice(limit - 1, -1) if side == "targets" else slice(limit, None)

        def describe(index: int) -> str:
            cut = ids[index].values.to_numpy()[lost]
            text = self._encoder.decode(np.delete(cut, np.s_[SHOWN_IDS:-SHOWN_IDS]).tolist())
            return f"{len(ids[index]):,} tokens, which lose {excerpt(text)}"

        self._note(f"long {side}", lengths(ids) > limit, describe)

    def _no_tokens(self, side: str) -> None:
        format = self._split.format
        eos = len(format.encoder.end_ids) if isinstance(format, CausalFormat) else 1
        eos *= side == "targets"
        self._note(f"empty {side}", lengths(self._columns[side]) <= eos, self._excerpt_of)

    def _unknown_tokens(self, side: str) -> None:
        """Notes the examples that have the unknown token, and counts the characters behind it."""
        ids, encoder = self._columns[side], self._encoder
        unk = [] if encoder.unk_id is None else [encoder.unk_id]
        found = any_item(ids, np.isin(ids.flatten().to_numpy(), unk))
        if side == "targets":
            found &= self._labelled
        if not found.any():
            return
        joined = "".join(self._texts[side].filter(found).to_pylist())
        counts = np.bincount(np.frombuffer(joined.encode("utf-32-le"), "<u4"))
        seen = {chr(point): int(counts[point]) for point in np.flatnonzero(counts)}
        unknown = Counter({char: n for char, n in seen.items() if _is_unknown(encoder, char)})
        if self._task.model.name:
            # Its unknown token may be EOS too, or stand in the chat template.
            points = "".join(f"\\x{{{ord(char):x}}}" for char in unknown)
            found &= holds_text(self._texts[side], f"[{points}]") if unknown else False

        def describe(index: int) -> str:
            text = self._texts[side][index].as_py()
            places = (at for at in map(text.find, unknown) if at >= 0)
            return excerpt(text, min(places, default=None))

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
                    # Look for the field's own text in the example, since the template has
                    # whitespace too.
                    for index, match, text in zip(candidates.tolist(), matches, texts, strict=True):
                        if (position := text.find(match)) >= 0:
                            shown[index], unseen[index] = excerpt(text, position), False
            if shown:
                first = min(shown)
                tally = Tally(len(shown), int(self._rows[first]), shown[first])
                self._evidence.tallies[f"{kind} in {side}"] = tally

    def _nulls(self) -> None:
        if not self._rendered.nulls:
            return
        # Fitting may have cut the word "None" away, so check that it is still there.
        found = np.logical_or(*(holds_text(text, _NONE) for text in self._texts.values()))
        found &= np.isin(self._rows, self._rendered.nulls)
        columns = Counter[str]()
        for row in map(self._row, self._rows[found].tolist()):
            lacking = {name for name, value in row.items() if holds_null(value)}
            columns.update(lacking & self._printed or lacking)
        self._note("null", found, self._excerpt_of, columns)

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
        if not (fixed := self._task.prompt.fixed_choices):
            return
        found = pc.index_in(self._texts["targets"], pa.array(fixed))
        picked = pc.fill_null(found, -1).to_numpy()
        for name in self._names:
            values, classes = self._source.values[name], self._source.classes[name]
            # A printed text column is part of the question ("What is the opposite of good?"), so it
            # is not a label.
            if is_text(values.type) and name not in self._printed:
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
                tally = Tally(count, int(self._rows[index]), self._excerpt_of(index))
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

    def _excerpt_of(self, index: int) -> str:
        return " -> ".join(excerpt(texts[index].as_py()) for texts in self._texts.values())

    def _with_labels(self, index: int) -> str:
        """The example and the short fields of its row, which include the label."""
        position = self._positions[index]
        fields = (f"{name}={self._source.values[name][position].as_py()!r}" for name in self._names)
        return ", ".join([self._excerpt_of(index), *(text for text in fields if len(text) <= 40)])


@functools.lru_cache(maxsize=2**16)
def _special_name(model: str, id_: int) -> str:
    """The text of a special token. Empty for an ordinary token, and for the unknown token."""
    tokenizer = open_pretrained(model).tokenizer
    if id_ == tokenizer.unk_id != tokenizer.eos_id or tokenizer.decode([id_]):
        return ""
    return tokenizer.decode_verbatim([id_]).strip()


@functools.lru_cache(maxsize=2**16)
def _is_unknown(encoder: Tokenizer, character: str) -> bool:
    return encoder.unk_id in encoder.encode(character)
