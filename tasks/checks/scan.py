"""Looks for faults in a table of examples, beside the rows that they came from."""

import functools
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from ..examples.causal import CausalFormat, with_sequences
from ..examples.loss_tokens import count_loss_tokens
from ..prompts.jinja.sandbox import holds_null
from .arrays import (
    as_bytes,
    distinct_counts,
    holds_text,
    lengths,
)
from .batch import SIDES, Batch
from .label_order import measure_classes
from .label_range import measure_labels
from .sequences import losses
from .stats import SHOWN_IDS, SplitStats, Tally, excerpt
from .vocabulary import measure_vocabulary

_NONE = "(?i)none"


def measure(batch: Batch, limits: dict[str, int]) -> SplitStats:
    """The faults in a batch. `limits` has the most tokens for each side."""
    if batch.rendered.dropped:
        _dropped(batch)
    measure_labels(batch)
    if not len(batch.rows):
        return batch.stats
    _lengths(batch)
    batch.note("unlabelled", ~batch.labelled, functools.partial(_with_labels, batch))
    targets = batch.texts("targets").filter(batch.labelled).unique()
    batch.stats.targets = set(targets[:2].to_pylist())
    _inputs(batch)
    _nulls(batch)
    _cuts(batch)
    for reason, rows in batch.rendered.ignored.items():
        batch.note(reason, np.isin(batch.rows, rows))
    if "tokens" in limits:
        _sequences(batch, limits["tokens"])
        _reasoning(batch)
    for side in SIDES:
        if side in limits:
            _too_long(batch, side, limits[side])
    measure_vocabulary(batch)
    if batch.task.prompt.has_choices:
        _choices(batch)
        measure_classes(batch)
    return batch.stats


def _dropped(batch: Batch) -> None:
    for reason, rows in batch.rendered.dropped_rows.items():
        # A label outside the choices has a finding of its own.
        if rows := [row for row in rows if row not in batch.rendered.outside]:
            fields = (
                f"{name}={excerpt(value) if isinstance(value, str) else f'{value!r:.160}'}"
                for name, value in batch.row(rows[0]).items()
            )
            batch.stats.dropped[reason] = Tally(len(rows), rows[0], ", ".join(fields))


def _lengths(batch: Batch) -> None:
    for name in {"inputs", "targets", "choice_ids"} & batch.columns.keys():
        ids = batch.columns[name].flatten() if name == "choice_ids" else batch.columns[name]
        _note_lengths(batch, name, lengths(ids))


def _note_lengths(batch: Batch, name: str, sizes: np.ndarray) -> None:
    values, counts = np.unique(sizes, return_counts=True)
    batch.stats.lengths[name].update(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _sequences(batch: Batch, limit: int) -> None:
    around = lengths(batch.columns["inputs"]) + lengths(batch.columns["ending"])
    tokens = around + lengths(batch.columns["targets"])
    _note_lengths(batch, "tokens", tokens)
    _note_lengths(batch, "loss_tokens", count_loss_tokens(with_sequences(batch.table)))
    if (choices := batch.columns.get("choice_ids")) is not None:
        with_choice = np.repeat(around, lengths(choices)) + lengths(choices.flatten())
        _note_lengths(batch, "choice_tokens", with_choice)
    if (long := tokens > limit).any():
        batch.stats.tallies.update(losses(batch.split, batch.table.filter(long), limit))


def _reasoning(batch: Batch) -> None:
    """Notes answers whose reasoning the format leaves out. Tests only the first such answer."""
    conversations, format = batch.rendered.conversations, batch.split.format
    found = np.array(["reasoning_content" in each.turns[-1] for each in conversations], bool)
    if found.any() and isinstance(format, CausalFormat):
        first = conversations[int(found.argmax())]
        answer = dict(first.turns[-1])
        reasoning = answer.pop("reasoning_content")
        both = format.encoder.encode([first, replace(first, turns=[*first.turns[:-1], answer])])
        if np.array_equal(both[0].ids, both[1].ids):
            batch.note("reasoning", found, lambda _: excerpt(reasoning))


def _inputs(batch: Batch) -> None:
    ids = batch.columns["inputs"]
    if batch.task.is_speech:
        return  # The clip is the input.
    # The first two inputs nearly always differ, and then the rest need not be read.
    for stop in (2, len(ids)):
        if len(batch.stats.input_ids) < 2:
            batch.stats.input_ids = set(as_bytes(ids[:stop]).unique()[:2].to_pylist())
        if len(batch.stats.inputs) < 2:
            rows = map(batch.row, batch.rows[:stop].tolist())
            # Every row gets row 0's draws, so that randomly chosen wording is not taken for
            # data.
            own = (batch.split.maker.renderer.input_of_changed_row(0, row, row) for row in rows)
            texts = zip(own, batch.texts("inputs")[:stop].to_pylist(), strict=True)
            batch.stats.inputs = set(sorted({text or whole for text, whole in texts})[:2])


def _cuts(batch: Batch) -> None:
    cuts, limit = batch.rendered.cuts, batch.task.prompt.field_limit

    def describe(index: int) -> str:
        cut, shown = cuts[int(batch.rows[index])], batch.excerpt(index)
        return f"{cut.length:,} characters are cut to {cut.kept:,} in {shown}"

    severe = [row for row, cut in cuts.items() if cut.is_severe(limit)]
    batch.note("cut", np.isin(batch.rows, list(cuts)), describe)
    batch.note("severe cut", np.isin(batch.rows, severe), describe)


def _too_long(batch: Batch, side: str, limit: int) -> None:
    ids = batch.columns[side]
    # A target that is cut keeps its EOS, in place of one more token of text.
    lost = slice(limit - 1, -1) if side == "targets" else slice(limit, None)

    def describe(index: int) -> str:
        cut = ids[index].values.to_numpy()[lost]
        text = batch.split.format.tokenizer.decode(
            np.delete(cut, np.s_[SHOWN_IDS:-SHOWN_IDS]).tolist()
        )
        return f"{len(ids[index]):,} tokens, which lose {excerpt(text)}"

    batch.note(f"long {side}", lengths(ids) > limit, describe)


def _nulls(batch: Batch) -> None:
    if not batch.rendered.nulls:
        return
    # Fitting may have cut the word "None" away, so check that it is still there.
    found = np.logical_or(*(holds_text(text, _NONE) for text in map(batch.texts, SIDES)))
    found &= np.isin(batch.rows, batch.rendered.nulls)
    columns = Counter[str]()
    for row in map(batch.row, batch.rows[found].tolist()):
        lacking = {name for name, value in row.items() if holds_null(value)}
        columns.update(lacking & batch.reads.printed or lacking)
    batch.note("null", found, batch.excerpt, columns)


def _choices(batch: Batch) -> None:
    choices = batch.columns["answer_choices"]

    def listed(index: int) -> str:
        return excerpt(" ||| ".join(choices[index].as_py()))

    batch.note(
        "no gold",
        batch.labelled & (lengths(batch.columns["gold"]) == 0),
        lambda i: f"{excerpt(batch.texts('targets')[i].as_py())} is not in {listed(i)}",
    )
    texts = choices.flatten()
    by_text = distinct_counts(choices, texts)
    by_ids = distinct_counts(choices, as_bytes(batch.columns["choice_ids"].flatten()))
    batch.note("same choices", by_text < lengths(choices), listed)
    if (merged := by_ids < by_text).any():
        by_words = distinct_counts(choices, pc.replace_substring_regex(texts, r"[\s\pZ]+", " "))
        batch.note("whitespace in choices", merged & (by_words < by_text), listed)
        batch.note("same tokens", merged & (by_words == by_text), listed)


def _with_labels(batch: Batch, index: int) -> str:
    """The example and the short fields of its row, which include the label."""
    position = batch.positions[index]
    fields = (f"{name}={batch.source.values[name][position].as_py()!r}" for name in batch.names)
    return ", ".join([batch.excerpt(index), *(text for text in fields if len(text) <= 40)])
