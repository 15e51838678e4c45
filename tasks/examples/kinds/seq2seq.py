"""Examples for encoder-decoders."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation
from ..arrays import flat_values, list_lengths, lists_of, with_column
from .base import Arrays, Format, Lengths, Piece, Remake
from .layout import Counts, Layout, Placed


@dataclass
class BatchCounts(Counts):
    """The `counts` of encoder-decoder batches. See also `Counts`.

    Attributes:
        input_tokens: Encoder positions that hold a token.
        input_padding: Encoder positions that hold padding.
        target_tokens: Decoder positions that hold a token.
        target_padding: Decoder positions that hold padding.
        truncated_inputs: Examples that lost part of their input.
        truncated_targets: Examples that lost the end of their target, which keeps its EOS.
    """

    input_tokens: int = 0
    input_padding: int = 0
    target_tokens: int = 0
    target_padding: int = 0
    truncated_inputs: int = 0
    truncated_targets: int = 0


@dataclass(frozen=True)
class Seq2SeqFormat(Format):
    """Inputs without EOS, and targets that end in one. The loss is on all of a target."""

    # Whether `cut` ends inputs with EOS. It is not in the recipe: stored examples never have it.
    input_eos: bool = field(default=False, kw_only=True)

    sides: ClassVar = {"inputs": "inputs", "targets": "targets"}
    model_columns = ("inputs", "targets")
    counts_type: ClassVar[type[BatchCounts]] = BatchCounts

    def encode(self, text: pa.Table, columns: Sequence[str]) -> pa.Table:
        def column(name: str) -> pa.Array:
            if name == "inputs":
                return self._encode_inputs(text)
            if name == "targets":
                return self._encode_targets(text["targets_pretokenized"].combine_chunks())
            if name == "choice_ids":
                choices, offsets = flat_values(text["answer_choices"])
                return lists_of(self._encode_targets(choices), np.diff(offsets))
            return text[name]

        return pa.Table.from_arrays(list(map(column, columns)), columns)

    def cut(self, examples: pa.Table, limits: Lengths, remake: Remake) -> pa.Table:
        if not (self.input_eos and "inputs" in examples.column_names):
            return super().cut(examples, limits, remake)
        rooms = {side: limit - (side == "inputs") for side, limit in limits.items()}
        examples = super().cut(examples, rooms, remake)
        values, offsets = flat_values(examples["inputs"])
        ids = np.insert(values.to_numpy(), offsets[1:], self.tokenizer.eos_id)
        return with_column(examples, "inputs", lists_of(ids, np.diff(offsets) + 1))

    def kept_end(self, side: str) -> int:
        return int(side == "targets")

    def pieces(self, ids: list[int], labels: list[int]) -> Iterator[Piece]:
        yield Piece(self.verbatim(ids), len(ids), loss=False)
        yield Piece(self.verbatim(labels), len(labels), loss=True)

    def arrays(self, rows: Placed, widths: Mapping[str, int], pack: bool) -> Arrays:
        """The features of seqio's `EncDecFeatureConverter`."""
        inputs, targets = (Layout(rows, side, widths[side]) for side in self.sides)
        ids, segments = targets.values("targets", self.pad_id), targets.segments()
        features = {
            "encoder_input_tokens": inputs.values("inputs", self.pad_id),
            "decoder_target_tokens": ids,
            "decoder_input_tokens": (shifted := np.roll(ids, 1, axis=1)),
            "decoder_loss_weights": (segments > 0).astype(np.int32),
        }
        shifted[:, 0] = self.pad_id
        if pack:
            features |= {
                "encoder_segment_ids": inputs.segments(),
                "encoder_positions": inputs.positions(),
                "decoder_segment_ids": segments,
                "decoder_positions": (positions := targets.positions()),
            }
            shifted[positions == 0] = self.pad_id
        return features

    def counts(self, rows: Placed, widths: Mapping[str, int]) -> BatchCounts:
        inputs, targets = (int(list_lengths(rows.examples[side]).sum()) for side in self.sides)
        return self.counts_type(
            examples=len(rows.examples),
            input_tokens=inputs,
            input_padding=len(rows.per_row) * widths["inputs"] - inputs,
            target_tokens=targets,
            target_padding=len(rows.per_row) * widths["targets"] - targets,
            truncated_inputs=rows.count("truncated_inputs"),
            truncated_targets=rows.count("truncated_targets"),
        )

    def _encode_shortened(self, conversations: list[Conversation]) -> pa.Table:
        texts = pa.array([each.plain_input() for each in conversations], pa.string())
        return pa.table({"inputs": self.tokenizer.encode_batch(texts)})

    def _encode_inputs(self, text: pa.Table) -> pa.ListArray:
        return self.tokenizer.encode_batch(text["inputs_pretokenized"])

    def _encode_targets(self, texts: pa.StringArray) -> pa.ListArray:
        # Most targets are one of a few labels.
        distinct = texts.dictionary_encode()
        ids = self.tokenizer.encode_batch(distinct.dictionary, eos=True)
        return ids.take(distinct.indices)
