"""Batches for a decoder-only model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from ..examples.causal import LOSS_COLUMNS, SEQUENCE_COLUMNS, CausalFormat
from ..examples.limits import default_length
from ..examples.shortening import check_frame
from ..vocabulary.encoder import IGNORED_LABEL
from .layouts import Counts, Placed, count_true, lay_out
from .reader import Item

_FEATURES = ("input_ids", "labels", "position_ids", "segment_ids")


@dataclass
class TokenCounts(Counts):
    """The `counts` of a decoder-only model's batches. See also `Counts`.

    An example that is too long loses its demonstrations first, then its early turns, then input,
    and last its target.

    Attributes:
        tokens: Positions that hold a token.
        padding: Positions that hold padding.
        loss_tokens: Tokens that have a label.
        dropped_demonstrations: Examples that lost demonstrations.
        dropped_turns: Examples that lost turns.
        truncated_inputs: Examples that lost part of their input.
        truncated_targets: Examples that lost part of their target.
        spelled_special_tokens: Special tokens that are written out in the data. They are encoded
            as ordinary text.
    """

    examples: int = 0
    tokens: int = 0
    padding: int = 0
    loss_tokens: int = 0
    dropped_demonstrations: int = 0
    dropped_turns: int = 0
    truncated_inputs: int = 0
    truncated_targets: int = 0
    spelled_special_tokens: int = 0
    overflow: int = 0
    failing_rows: int = 0


class CausalLayout:
    """Its arrays are int64, which PyTorch needs for labels."""

    columns: tuple[str, ...] = SEQUENCE_COLUMNS
    counts_type = TokenCounts

    def __init__(self, format: CausalFormat) -> None:
        self._format = format
        self.default_lengths = {"tokens": default_length(format.tokens)}

    def check(self, lengths: Mapping[str, int]) -> None:
        check_frame(self._format.encoder, lengths["tokens"])

    def shapes(self, rows: int, widths: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(_FEATURES, (rows, widths["tokens"]))

    def batch(self, rows: Placed, widths: Mapping[str, int]) -> tuple[Item, TokenCounts]:
        ids = lay_out(rows, "input_ids", widths["tokens"], self._format.tokenizer.pad_id)
        labels = lay_out(rows, "labels", widths["tokens"], IGNORED_LABEL).values
        tokens = int(np.count_nonzero(ids.segments))
        counts = TokenCounts(
            examples=len(rows.examples),
            tokens=tokens,
            padding=ids.segments.size - tokens,
            loss_tokens=int(np.count_nonzero(labels != IGNORED_LABEL)),
            spelled_special_tokens=pc.sum(rows.examples["spelled"]).as_py() or 0,
            **{name: count_true(rows, name) for name in LOSS_COLUMNS},
        )
        arrays = (
            array.astype(np.int64) for array in (ids.values, labels, ids.positions, ids.segments)
        )
        return dict(zip(_FEATURES, arrays, strict=True)), counts
