"""What an entry can hold: a split's examples, their text or lengths alone, or its decoded clips."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa

from ..examples.arrays import list_lengths
from ..examples.fingerprints import AUDIO_RECIPE, FORMAT_VERSION, digest, recipe
from ..examples.kinds import attachment_of, format_of
from ..examples.lazy import LazySplit
from ..examples.parts import all_parts
from ..examples.row_batches import row_ranges
from ..examples.text import CONVERSATION, text_schema
from ..prompts.rows import RowBatch
from .counts import SplitCounts
from .entry import Label

if TYPE_CHECKING:
    from ..sources.speech_rows import SpeechRows

# Seconds of audio per shard, counting all speed variants. A job holds them in memory.
_SECONDS_PER_SHARD = 600
# The characters of a split's fingerprint with which the names of its entries of lengths start.
SHARED_PREFIX = 20
LOSS_TOKENS = "n_loss_tokens"
# Pairs of a side and its length.
Limits = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Contents:
    """Examples with their tokens, and their lengths: a column `n_SIDE`, and `LOSS_TOKENS`."""

    lazy: LazySplit
    # What examples are cut to before they are measured.
    limits: Limits = ()

    def fingerprint(self) -> str:
        return self.lazy.fingerprint

    def label(self) -> Label:
        task, model = self.lazy.task, self.lazy.task.model.name or None
        if model and (folder := Path(model).expanduser()).exists():
            model = str(folder.resolve())
        made_by = digest(recipe(task, text_only=isinstance(self, Text)))
        is_index = isinstance(self, LengthsOnly)
        return Label(task.name, self.lazy.name, made_by, model, task.model.prompt_format, is_index)

    def shard_rows(self) -> list[range]:
        return row_ranges(self.lazy.rows)

    def make(self, batch: RowBatch) -> tuple[pa.Table, SplitCounts]:
        examples = self.lazy.of_rows(batch)
        # Tasks with and without EOS after their inputs share an entry.
        format = format_of(replace(self.lazy.task, input_eos=False))
        cut = format.cut(examples.table, {}, lambda _: [])
        return self._with_lengths(examples.table, cut), SplitCounts.of(examples)

    def _with_lengths(self, table: pa.Table, cut: pa.Table) -> pa.Table:
        format = self.lazy.format
        lengths = {f"n_{side}": list_lengths(cut[name]) for side, name in format.sides.items()}
        for name, values in (lengths | {LOSS_TOKENS: format.loss_tokens(cut)}).items():
            table = table.append_column(name, pa.array(values, pa.int32()))
        return table


class LengthsOnly(Contents):
    """The index of lengths: the row and lengths of each example, or of each of its parts."""

    def fingerprint(self) -> str:
        task, whole = self.lazy.task, self.lazy.fingerprint
        cut = digest(whole, self.limits, task.input_eos, task.prompt.cuts_end)
        return whole[:SHARED_PREFIX] + cut[SHARED_PREFIX:]

    def make(self, batch: RowBatch) -> tuple[pa.Table, SplitCounts]:
        format = self.lazy.format
        # seqio limits a decoder-only model's inputs and targets, and has the loss on the targets.
        by_parts = any(side not in format.sides for side, _ in self.limits)
        own = ("inputs", "targets") if by_parts else format.model_columns
        columns = format.uncut_columns([*own, "targets_pretokenized"])
        examples = self.lazy.of_rows(batch, columns)
        cut = self.lazy.cut(all_parts(self.lazy, examples.table), dict(self.limits))
        counts = replace(SplitCounts.of(examples), examples=len(cut))
        if not by_parts:
            return self._with_lengths(cut.select(["row"]), cut), counts
        inputs, targets = (list_lengths(cut[name]).astype(np.int32) for name in own)
        lengths = {"row": cut["row"], "n_tokens": inputs + targets, LOSS_TOKENS: targets}
        return pa.table(lengths), counts


class Text(Contents):
    def fingerprint(self) -> str:
        return digest(recipe(self.lazy.task, text_only=True), self.lazy.data_fingerprint)

    def make(self, batch: RowBatch) -> tuple[pa.Table, SplitCounts]:
        columns = [*text_schema(self.lazy.task.prompt).names, CONVERSATION]
        examples = self.lazy.maker.make(batch, columns)
        return examples.table, SplitCounts.of(examples)


class Clips(Contents):
    """Each source row's speed variants, the original first. All templates share them."""

    @property
    def _rows(self) -> "SpeechRows":
        return cast("SpeechRows", self.lazy.rows)

    def fingerprint(self) -> str:
        return digest(FORMAT_VERSION, AUDIO_RECIPE, self._rows.audio_fingerprint)

    def label(self) -> Label:
        return Label(f"{self.lazy.task.dataset.label} (audio)", self.lazy.name, AUDIO_RECIPE)

    def shard_rows(self) -> list[range]:
        groups = np.cumsum(self._rows.seconds_of_variants()) // _SECONDS_PER_SHARD
        bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(self._rows)]
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def make(self, batch: RowBatch) -> tuple[pa.Table, SplitCounts]:
        from ..speech.features import MAX_SAMPLES

        clips = self._rows.variants_to_keep(cast(range, batch.numbers))
        long = sum(len(variants[0]) > MAX_SAMPLES for variants in clips)
        column = pa.array(clips, pa.list_(pa.list_(pa.float32())))
        return pa.table({"variants": column}), SplitCounts(len(clips), len(clips), long_clips=long)


def contents_of(lazy: LazySplit, text_only: bool = False) -> list[Contents]:
    """The entries that a split needs."""
    examples = Text(lazy) if text_only else Contents(lazy)
    return [examples, Clips(lazy)] if attachment_of(lazy.task) else [examples]
