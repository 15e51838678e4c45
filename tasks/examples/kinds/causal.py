"""The formats of decoder-only models, in which an example is one sequence with a loss mask."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation
from ...system import log
from ...vocabulary import ModelSpec
from ...vocabulary.huggingface.pretrained import Pretrained, open_pretrained
from ...vocabulary.tokenizer import IGNORED_LABEL
from ..arrays import flat_values, lists_of
from ..chat.columns import ENCODED, EXTRA_COLUMNS, as_columns, encode_pairs, encode_rows
from ..chat.completion import CompletionEncoder
from ..chat.encoder import ConversationEncoder
from ..chat.templated import ChatEncoder
from ..cutting.shortening import Shortener, Shortening, too_short
from ..cutting.turns import Truncation
from ..text import CONVERSATION
from .base import Arrays, Format, Lengths, Piece, Remake
from .layout import Counts, Placed, lay_out

_ID_COLUMNS = frozenset({*ENCODED, "choice_ids"})
_PARTS = ["inputs", "targets", "ending"]
# The columns that `cut` builds from those.
SEQUENCE_COLUMNS = ("input_ids", "labels")
# The columns that say which examples lost what.
LOSS_COLUMNS = {
    "dropped_demonstrations": Truncation.DEMONSTRATIONS,
    "dropped_turns": Truncation.TURNS,
    "truncated_inputs": Truncation.INPUT,
    "truncated_targets": Truncation.ANSWER,
}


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

    tokens: int = 0
    padding: int = 0
    loss_tokens: int = 0
    dropped_demonstrations: int = 0
    dropped_turns: int = 0
    truncated_inputs: int = 0
    truncated_targets: int = 0
    spelled_special_tokens: int = 0


@dataclass(frozen=True)
class CausalFormat(Format):
    """`inputs` are all ids before the last answer, and `targets` that answer with its end token."""

    tokens: ModelSpec

    sides: ClassVar = {"tokens": "input_ids"}
    model_columns = SEQUENCE_COLUMNS
    private_columns = tuple(EXTRA_COLUMNS)
    counts_type = TokenCounts
    is_decoder_only = True

    @property
    def encoder(self) -> ConversationEncoder:
        return _encoder(open_pretrained(self.tokens.name), self.tokens)

    def recipe(self) -> dict[str, object]:
        return super().recipe() | {"prompt format": self.encoder.recipe}

    def schema(self, text: pa.Schema) -> pa.Schema:
        return pa.schema([*super().schema(text), *EXTRA_COLUMNS.items()])

    def stream_columns(self, exported: tuple[str, ...]) -> tuple[str, ...]:
        return (*SEQUENCE_COLUMNS, *(name for name in exported if name in ("idx", "is_correct")))

    def text_columns(self, columns: Sequence[str]) -> list[str]:
        if _ID_COLUMNS.isdisjoint(columns):
            return list(columns)
        turns = ("row", "inputs_pretokenized", "targets_pretokenized", CONVERSATION)
        own = (name for name in columns if name not in EXTRA_COLUMNS)
        return super().text_columns([*own, *turns])

    def encode(self, text: pa.Table, columns: Sequence[str]) -> pa.Table:
        if _ID_COLUMNS.isdisjoint(columns):
            return text.select(columns)
        encoder, choices = self.encoder, "choice_ids" in columns
        made = encode_pairs(encoder, text, choices) or encode_rows(encoder, text, choices)
        return pa.Table.from_arrays([made[c] if c in made else text[c] for c in columns], columns)

    def check(self, lengths: Mapping[str, int]) -> None:
        shortest = self.encoder.encode(Conversation.of_pair("a", "a"))
        if len(shortest.ids) > lengths["tokens"]:
            raise too_short(lengths["tokens"], len(shortest.ids))

    def uncut_columns(self, columns: Sequence[str]) -> list[str]:
        own = [name for name in columns if name not in SEQUENCE_COLUMNS]
        more = ("targets_pretokenized", *ENCODED) if len(own) < len(columns) else ()
        return super().uncut_columns([*own, *more])

    def cut(self, examples: pa.Table, limits: Lengths, remake: Remake) -> pa.Table:
        """Limits are for `tokens` or, as seqio has them, for `inputs` and `targets`."""
        if "ending" not in examples.column_names:
            return super().cut(examples, limits, remake)
        if "tokens" in limits:
            examples = self._cut_sequences(examples, limits["tokens"], remake)
        # The parts would double the size of a stream's examples, which have no text.
        unused = [] if "inputs_pretokenized" in examples.column_names else _PARTS
        return with_sequences(examples).drop_columns(unused)

    def kept_end(self, side: str) -> int:
        return self.encoder.header_length if side == "inputs" else len(self.encoder.end_ids)

    def pieces(self, ids: list[int], labels: list[int]) -> Iterator[Piece]:
        earlier = start = 0
        for loss, run in groupby(label != IGNORED_LABEL for label in labels):
            stop = start + len(list(run))
            # Decoded together with the previous run, since many tokenizers drop a leading space.
            text = self._verbatim(ids[earlier:stop])[len(self._verbatim(ids[earlier:start])) :]
            yield Piece(text, stop - start, loss)
            earlier, start = start, stop

    def arrays(self, rows: Placed, widths: Mapping[str, int], pack: bool) -> Arrays:
        """They are int64, which PyTorch needs for labels."""
        ids = lay_out(rows, "input_ids", widths["tokens"], self.tokenizer.pad_id)
        arrays = {
            "input_ids": ids.values,
            "labels": lay_out(rows, "labels", widths["tokens"], IGNORED_LABEL).values,
            "position_ids": ids.positions,
            "segment_ids": ids.segments,
        }
        return {name: array.astype(np.int64) for name, array in arrays.items()}

    def counts(self, rows: Placed, widths: Mapping[str, int]) -> TokenCounts:
        labels = flat_values(rows.examples["labels"])[0].to_numpy()
        return TokenCounts(
            examples=len(rows.examples),
            tokens=len(labels),
            padding=len(rows.per_row) * widths["tokens"] - len(labels),
            loss_tokens=int(np.count_nonzero(labels != IGNORED_LABEL)),
            spelled_special_tokens=rows.count("spelled"),
            **{name: rows.count(name) for name in LOSS_COLUMNS},
        )

    def _cut_sequences(
        self, examples: pa.Table, limit: int | np.ndarray, remake: Remake
    ) -> pa.Table:
        def with_answers(places: np.ndarray) -> list[Conversation]:
            # A twin's answer is a choice.
            answers = examples["targets_pretokenized"].take(places).to_pylist()
            return [
                each if each.plain_answer() == answer else each.with_answer(answer)
                for each, answer in zip(remake(places), answers, strict=True)
            ]

        shorten = Shortening(_PARTS, self._encode_rows)
        search = Shortener.turns if self.cuts_end else Shortener.sequence
        cut, lost = shorten(examples, np.broadcast_to(limit, len(examples)), with_answers, search)
        for name, flag in LOSS_COLUMNS.items():
            cut = cut.append_column(name, pa.array((lost & flag.value) > 0))
        return cut

    def _encode_shortened(self, conversations: list[Conversation]) -> pa.Table:
        return self._encode_rows(conversations).select(["inputs"])

    def _encode_rows(self, conversations: list[Conversation]) -> pa.Table:
        return pa.table(as_columns(list(map(self.encoder.encode, conversations))))


def with_sequences(examples: pa.Table) -> pa.Table:
    """Adds `input_ids`, and `labels`, which are the same ids but -100 where there is no loss."""
    parts = [flat_values(examples[name]) for name in _PARTS]
    sizes = np.stack([np.diff(offsets) for _, offsets in parts], axis=1)
    part_of = np.repeat(np.tile(np.arange(3, dtype=np.int8), len(sizes)), sizes.ravel())
    ids = np.empty(len(part_of), np.int32)
    for number, (values, _) in enumerate(parts):
        ids[part_of == number] = values.to_numpy()
    lengths, has_loss = sizes.sum(axis=1), part_of == 1
    starts = np.cumsum(lengths) - lengths
    spans, offsets = flat_values(examples["earlier_answers"])
    for start, stop in (spans.to_numpy() + np.repeat(starts, np.diff(offsets))).reshape(-1, 2):
        has_loss[start:stop] = True
    has_loss[starts] = False  # The first token has nothing to be predicted from.
    labels = np.where(has_loss, ids, np.int32(IGNORED_LABEL))
    examples = examples.append_column("input_ids", lists_of(ids, lengths))
    return examples.append_column("labels", lists_of(labels, lengths))


@functools.lru_cache(maxsize=16)
def _encoder(model: Pretrained, spec: ModelSpec) -> ConversationEncoder:
    if spec.prompt_format == "chat":
        return ChatEncoder(model, spec.system)
    if spec.system:
        log.warn("the format completion has no system turn, so `system` is not used.")
    return CompletionEncoder(model)
