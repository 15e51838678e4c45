"""The formats of decoder-only models, in which an example is one sequence with a loss mask."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation
from ...prompts.prompt import Prompt
from ...prompts.proof.conversations import plain_conversations
from ...prompts.rows import RowBatch
from ...prompts.shapes import SHAPES
from ...sources import Rows
from ...sources.arrow.reader import take_rows
from ...system import log
from ...system.errors import TemplateError
from ...vocabulary import ModelSpec
from ...vocabulary.huggingface.pretrained import Pretrained, open_pretrained
from ...vocabulary.tokenizer import IGNORED_LABEL
from ..arrays import IDS, flat_values, list_lengths, lists_of, with_rows
from ..chat.columns import encode_text
from ..chat.completion import CompletionEncoder
from ..chat.encoder import ENCODED, EXTRA_COLUMNS, ConversationEncoder
from ..chat.plain import PLAIN_COLUMNS, encode_plain
from ..chat.sequence import ADAPTED, Note
from ..chat.templated import ChatEncoder
from ..cutting.shortening import Shortener, Shortening, too_short
from ..cutting.turns import Truncation
from ..text import CONVERSATION, TextMaker
from .base import Arrays, Format, Lengths, Piece, Remake
from .layout import Counts, Layout, Placed

_ID_COLUMNS = frozenset({*ENCODED, "choice_ids"})
_PARTS = ["inputs", "targets", "ending"]
# The columns that `cut` builds from those.
SEQUENCE_COLUMNS = ("input_ids", "labels")
# The columns that say which examples lost what. One that is `too_long` lost all its tokens.
LOSS_COLUMNS = {
    "dropped_demonstrations": Truncation.DEMONSTRATIONS,
    "dropped_turns": Truncation.TURNS,
    "truncated_inputs": Truncation.INPUT,
    "too_long": Truncation.ALL,
}


@dataclass
class TokenCounts(Counts):
    """The `counts` of a decoder-only model's batches. See also `Counts`.

    An example that is too long loses its demonstrations first, then its last turns, then part of
    a long passage. If it still does not fit, it is skipped.

    Attributes:
        tokens: Positions that hold a token.
        padding: Positions that hold padding.
        loss_tokens: Tokens that have a label.
        dropped_demonstrations: Examples that lost demonstrations.
        dropped_turns: Examples that lost turns.
        truncated_inputs: Examples that lost part of their input.
        truncated_targets: Always 0, since an answer is never cut.
        too_long: Examples that were skipped. They are not among `examples`.
        adapted: Examples whose conversation was changed so that the chat template can render it.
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
    too_long: int = 0
    adapted: int = 0
    spelled_special_tokens: int = 0


@dataclass(frozen=True)
class CausalFormat(Format):
    """`inputs` are all ids before the last answer, and `targets` that answer with its end token."""

    tokens: ModelSpec
    # With this, `encode` may stop some way after so many tokens, since `cut` will follow.
    limit: int | None = None

    sides: ClassVar = {"tokens": "input_ids"}
    model_columns = SEQUENCE_COLUMNS
    private_columns = tuple(EXTRA_COLUMNS)
    counts_type = TokenCounts
    is_decoder_only = True

    @property
    def pretrained(self) -> Pretrained:
        return open_pretrained(self.tokens.name, self.tokens.chat_template)

    @property
    def encoder(self) -> ConversationEncoder:
        return _encoder(self.pretrained, self.tokens)

    def within(self, limits: Mapping[str, int]) -> "CausalFormat":
        return replace(self, limit=limits.get("tokens"))

    def may_split(self, prompt: Prompt, source: Rows, rows: range) -> np.ndarray:
        shape, schema = SHAPES.get(prompt.shape), source.read(0, 0).schema
        if self.tokens.prompt_format != "chat" or not (shape and shape.has_conversations(schema)):
            return super().may_split(prompt, source, rows)
        kwargs = json.loads(prompt.template_kwargs or "{}")
        if prompt.shape == "messages" and self.encoder.keeps_plain_whole(kwargs):
            return ~plain_conversations(source, rows, without="think>")
        return np.ones(len(rows), bool)

    def count_parts(self, conversations: Sequence[Conversation]) -> list[int]:
        encoder, counts = self.encoder, [1] * len(conversations)
        for place, each in enumerate(conversations):
            if not encoder.is_one_sequence(each):
                with suppress(TemplateError):  # It fails when it is read.
                    counts[place] = encoder.sequence(each)[1]
        return counts

    def are_split(self, examples: pa.Table) -> np.ndarray:
        has_notes = "notes" in examples.column_names
        return noted(examples, Note.SPLIT) if has_notes else super().are_split(examples)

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
        made = encode_text(self.encoder, text, "choice_ids" in columns, self.limit)
        own = [(made if name in _ID_COLUMNS else text)[name] for name in columns]
        return pa.Table.from_arrays(own, columns)

    def encode_source(
        self, prompt: Prompt, source: Rows, rows: np.ndarray, columns: Sequence[str]
    ) -> tuple[np.ndarray, pa.Table] | None:
        is_bare = prompt.shape == "messages" and not (prompt.shots or prompt.fit_length)
        if not (is_bare and "inputs" in columns and PLAIN_COLUMNS.issuperset(columns)):
            return None
        if isinstance(encoder := self.encoder, ChatEncoder) and encoder.tokenizer.is_byte_level:
            return encode_plain(encoder, prompt, source, rows, self.limit)
        return None

    def encode_turns(
        self, maker: TextMaker, batch: RowBatch, columns: Sequence[str]
    ) -> pa.Table | None:
        if not ("inputs" in columns and PLAIN_COLUMNS.issuperset(columns) and batch.numbers):
            return None
        with suppress(TemplateError):  # The way through the text names the row.
            if (found := maker.bare_conversations(batch)) and not found.dropped:
                made = self.encoder.encode_all(found.conversations, limit=self.limit)
                made = made.append_column("targets_pretokenized", pa.array(found.targets))
                return made.append_column("row", pa.array(found.rows)).select(columns)
        return None

    def check(self, lengths: Mapping[str, int]) -> None:
        shortest = sum(map(len, self.encoder.encode(Conversation.of_pair("a", "a"))))
        if shortest > lengths["tokens"]:
            raise too_short(lengths["tokens"], shortest)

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
        return self.encoder.header_length if side == "inputs" else len(self.encoder.end_ids[:1])

    def pieces(self, ids: list[int], labels: list[int]) -> Iterator[Piece]:
        earlier = start = 0
        for loss, run in groupby(label != IGNORED_LABEL for label in labels):
            stop = start + len(list(run))
            # Decoded together with the previous run, since many tokenizers drop a leading space.
            text = self.verbatim(ids[earlier:stop])[len(self.verbatim(ids[earlier:start])) :]
            yield Piece(text, stop - start, loss)
            earlier, start = start, stop

    def arrays(self, rows: Placed, widths: Mapping[str, int], pack: bool) -> Arrays:
        """They are int64, which PyTorch needs for labels."""
        layout = Layout(rows, "input_ids", widths["tokens"], np.int64)
        return {
            "input_ids": layout.values("input_ids", self.pad_id),
            "labels": layout.values("labels", IGNORED_LABEL),
            "position_ids": layout.positions(),
            "segment_ids": layout.segments(),
        }

    def counts(self, rows: Placed, widths: Mapping[str, int]) -> TokenCounts:
        labels = flat_values(rows.examples["labels"])[0].to_numpy()
        return TokenCounts(
            examples=len(rows.examples) - rows.count("too_long"),
            adapted=int(noted(rows.examples, sum(ADAPTED)).sum()),
            tokens=len(labels),
            padding=len(rows.per_row) * widths["tokens"] - len(labels),
            loss_tokens=int(np.count_nonzero(labels != IGNORED_LABEL)),
            spelled_special_tokens=int(rows.examples["spelled"].to_numpy().sum()),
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

        limits, lost = np.broadcast_to(limit, len(examples)), np.zeros(len(examples), np.uint8)
        if (_sizes(examples) > limits).any():
            encode = functools.partial(self.encoder.encode_all, limit=int(limits.max()))
            shorten, (start, end) = Shortening(_PARTS, encode), _first_answers(examples)
            # A part cannot be shortened alone, since that would change where its row is split.
            is_whole = ~noted(examples, Note.SPLIT)
            has_passage = is_whole & (end > limits) & (2 * (end - start) < limits)
            has_shots = is_whole & noted(examples, Note.FEW_SHOT) & ~has_passage
            passage = functools.partial(Shortener.passage, cuts_end=self.cuts_end)
            for wanted, search in ((has_passage, passage), (has_shots, Shortener.demonstrations)):
                rooms = np.where(wanted, limits, np.iinfo(np.int64).max)
                examples, own = shorten(examples, rooms, with_answers, search)
                lost |= own
            examples = _first_whole_turns(examples, limits, lost)
        for name, flag in LOSS_COLUMNS.items():
            examples = examples.append_column(name, pa.array((lost & flag.value) > 0))
        return examples

    def _encode_shortened(self, conversations: list[Conversation]) -> pa.Table:
        return self.encoder.encode_all(conversations).select(["inputs"])


def noted(examples: pa.Table, notes: int) -> np.ndarray:
    """Which examples have any of these `Note`s."""
    return np.asarray(examples["notes"].to_numpy() & int(notes) > 0)


def _sizes(examples: pa.Table) -> np.ndarray:
    return np.asarray(np.sum([list_lengths(examples[name]) for name in _PARTS], axis=0))


def _first_answers(examples: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Where each example's first answer starts and ends."""
    start = list_lengths(examples["inputs"])
    end = start + list_lengths(examples["targets"])
    spans, offsets = flat_values(examples["earlier_answers"])
    firsts = offsets[:-1][has_earlier := np.diff(offsets) > 0]
    start[has_earlier], end[has_earlier] = spans.to_numpy()[firsts], spans.to_numpy()[firsts + 1]
    return start, end


def _first_whole_turns(examples: pa.Table, limits: np.ndarray, lost: np.ndarray) -> pa.Table:
    """Ends each long example with its last answer that fits, and adds to `lost`."""
    long, names = np.flatnonzero(_sizes(examples) > limits), [*_PARTS, "earlier_answers"]
    rows = []
    for at, *own in zip(long, *(examples[n].take(long).to_numpy() for n in names), strict=True):
        inputs, targets, _, spans = own
        none, fitting = inputs[:0], 2 * int(spans[1::2].searchsorted(limits[at], "right"))
        if len(inputs) + len(targets) <= limits[at]:
            rows.append([inputs, targets, none, spans])
        elif fitting:
            start, end = spans[fitting - 2 : fitting]
            rows.append([inputs[:start], inputs[start:end], none, spans[: fitting - 2]])
            lost[at] |= Truncation.TURNS.value
        else:
            rows.append([none] * 4)
            lost[at] = Truncation.ALL.value
    columns = {n: pa.array([row[at] for row in rows], IDS) for at, n in enumerate(names)}
    return with_rows(examples, long, pa.table(columns))


def with_sequences(examples: pa.Table) -> pa.Table:
    """Adds `input_ids`, and `labels`, which are the same ids but -100 where there is no loss."""
    count, lengths = len(examples), _sizes(examples)
    parts = pa.chunked_array([chunk for name in _PARTS for chunk in examples[name].chunks], IDS)
    order = np.arange(3 * count).reshape(3, count).T.ravel()
    ids = flat_values(take_rows(pa.table([parts], ["ids"]), order)[0])[0].to_numpy()
    starts = np.cumsum(lengths) - lengths
    spans, offsets = flat_values(examples["earlier_answers"])
    last = starts + list_lengths(examples["inputs"])
    earlier = spans.to_numpy() + np.repeat(starts, np.diff(offsets))
    bounds = np.sort(np.concatenate([earlier, last, last + list_lengths(examples["targets"])]))
    runs = np.diff(bounds, prepend=0, append=len(ids))
    has_loss = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    has_loss[starts[lengths > 0]] = False  # The first token has nothing to be predicted from.
    labels = np.where(has_loss, ids, np.int32(IGNORED_LABEL))
    examples = examples.append_column("input_ids", lists_of(ids, lengths))
    return examples.append_column("labels", lists_of(labels, lengths))


@functools.lru_cache(maxsize=16)
def _encoder(model: Pretrained, spec: ModelSpec) -> ConversationEncoder:
    if spec.prompt_format == "chat":
        return ChatEncoder(model, spec)
    if spec.system:
        log.warn("the format completion has no system turn, so `system` is not used.")
    return CompletionEncoder(model)
