"""What every kind of example has: its columns, encoding, cut and layout."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
import pyarrow as pa

from ...experiment.specs import TaskSpec
from ...prompts.conversation import Conversation
from ...prompts.prompt import Prompt
from ...sources import Rows
from ...vocabulary import ModelSpec, Tokenizer, VocabularySpec, load_tokenizer
from ...vocabulary.tokenizer import IGNORED_LABEL
from ...vocabulary.trim import Trim
from ..arrays import IDS, flat_values, list_lengths, lists_of, with_column
from ..cutting.shortening import Shortener, Shortening
from .layout import Counts, Placed

if TYPE_CHECKING:
    from ...prompts.rows import RowBatch
    from ...vocabulary.huggingface.model_tokenizer import ModelTokenizer
    from ..text import TextMaker

# For each side, one length or one for each example.
Lengths = Mapping[str, int | np.ndarray]
# Renders again the examples at some rising positions in a table, so that they can be shortened.
Remake = Callable[[np.ndarray], Sequence[Conversation]]
Arrays = dict[str, np.ndarray]
# The column of text that each column of ids is made from.
_TEXT_OF = {
    "inputs": "inputs_pretokenized",
    "targets": "targets_pretokenized",
    "choice_ids": "answer_choices",
}


@dataclass(frozen=True)
class Piece:
    """A run of tokens that all carry the loss, or that all do not."""

    # With special tokens.
    text: str
    tokens: int
    loss: bool


@dataclass(frozen=True)
class Attachment:
    """An array that an example carries beside its tokens, straight from its source row."""

    kind: str
    column: pa.Field
    # Takes a task, its rows or their stored copy, a row's number, and a key for augmenting or ().
    read: Callable[[TaskSpec, Any, int, tuple[object, ...]], np.ndarray]
    # Raises for a task that cannot be encoded. Call it before reading many, which is slow.
    check: Callable[[TaskSpec], None]
    # How many of its items a model reads.
    longest: int

    def append(self, table: pa.Table, values: Sequence[np.ndarray], cut: bool) -> pa.Table:
        kept = [value[: self.longest] for value in values] if cut else values
        return table.append_column(self.column, pa.array(kept, self.column.type))


@dataclass(frozen=True)
class Format(ABC):
    """A kind of example, in one vocabulary. Tasks with equal formats are encoded in one call.

    Every format gives `inputs`, which the model reads, and `targets`, its last answer.
    """

    tokens: VocabularySpec | ModelSpec
    cuts_end: bool = field(default=False, kw_only=True)

    # The sequences that have a length limit in a batch, each with its column's name.
    sides: ClassVar[Mapping[str, str]]
    # The ids that a model reads, and its labels. Batches are made from these, after `cut`.
    model_columns: ClassVar[tuple[str, str]]
    # Those of its columns that only `cut` reads, and that are no features in seqio.
    private_columns: ClassVar[tuple[str, ...]] = ()
    counts_type: ClassVar[type[Counts]]
    is_decoder_only: ClassVar[bool] = False
    # None if the kind fits in tokens alone.
    attachment: ClassVar[Attachment | None] = None
    # A limit on the examples that a reader holds, if their rows do not show how large they are.
    most_at_once: ClassVar[int] = 2**62

    @property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.tokens)

    @cached_property
    def pad_id(self) -> int:
        """Kept, since finding the tokenizer looks at a model's files."""
        return self.tokenizer.pad_id

    def recipe(self) -> dict[str, object]:
        """All that decides the ids, apart from the text."""
        return {"vocabulary": self.tokenizer.fingerprint}

    def schema(self, text: pa.Schema) -> pa.Schema:
        """The columns of `text`, and those of ids that it adds."""
        for name, source in _TEXT_OF.items():
            if (place := text.get_field_index(source)) >= 0:
                kind = pa.list_(IDS) if name == "choice_ids" else IDS
                text = text.insert(place + 1, pa.field(name, kind))
        return text

    def stream_columns(self, exported: tuple[str, ...]) -> tuple[str, ...]:
        """What an example of a stream has, given the columns of the schema `p3`."""
        return exported

    def text_columns(self, columns: Sequence[str]) -> list[str]:
        """What `encode` needs to give `columns`."""
        return list(dict.fromkeys(_TEXT_OF.get(name, name) for name in columns))

    @abstractmethod
    def encode(self, text: pa.Table, columns: Sequence[str]) -> pa.Table: ...

    def within(self, limits: Mapping[str, int]) -> "Format":
        """One whose `encode` may leave out what `cut` would remove at these limits."""
        return self

    def may_split(self, prompt: Prompt, source: Rows, rows: range) -> np.ndarray:
        """Which of these rows may give several examples, their parts."""
        return np.zeros(len(rows), bool)

    def count_parts(self, conversations: Sequence[Conversation]) -> list[int]:
        return [1] * len(conversations)

    def are_split(self, examples: pa.Table) -> np.ndarray:
        """Which examples may be one of several parts of their row."""
        return np.zeros(len(examples), bool)

    def encode_source(
        self, prompt: Prompt, source: Rows, rows: np.ndarray, columns: Sequence[str]
    ) -> tuple[np.ndarray, pa.Table] | None:
        """A short cut past the text: the places of some of these kept rows, and their examples."""
        return None

    def encode_turns(
        self, maker: "TextMaker", batch: "RowBatch", columns: Sequence[str]
    ) -> pa.Table | None:
        """A short cut past the text, for kept rows that are conversations. None if any fails."""
        return None

    def check(self, lengths: Mapping[str, int]) -> None:  # noqa: B027 (any may do)
        """Raises if examples cannot be cut to these lengths."""

    def uncut_columns(self, columns: Sequence[str]) -> list[str]:
        """What `cut` needs to give `columns`."""
        return list(dict.fromkeys([*columns, "row"]))

    def cut(self, examples: pa.Table, limits: Lengths, remake: Remake) -> pa.Table:
        """Cuts each side to its limit, and adds columns that say which examples lost what."""
        for side, limit in limits.items():
            rooms = np.broadcast_to(limit, len(examples))
            is_long = list_lengths(examples[side]) > rooms
            if side == "inputs" and not self.cuts_end:
                shorten = Shortening([side], self._encode_shortened)
                examples, _ = shorten(examples, rooms, remake, Shortener.input)
            examples = with_column(examples, side, self._trimmed(examples[side], side, rooms))
            examples = examples.append_column(f"truncated_{side}", pa.array(is_long))
        return examples

    def trim(self, side: str, limit: int) -> Trim:
        """What stays of a side that is too long, where only its ids can be cut and not its text."""
        middle = 0 if side == "targets" or self.cuts_end else limit // 2
        end = min(limit, max(middle, self.kept_end(side)))
        return Trim(limit - end, end)

    @abstractmethod
    def kept_end(self, side: str) -> int:
        """How many ids the format itself writes at the end of `inputs` or `targets`."""

    def loss_tokens(self, examples: pa.Table) -> np.ndarray:
        """How many tokens carry the loss, in each example that `cut` gave."""
        labels, offsets = flat_values(examples[self.model_columns[1]])
        reached = np.concatenate([[0], np.cumsum(labels.to_numpy() != IGNORED_LABEL)])
        return np.asarray(np.diff(reached[offsets]))

    @abstractmethod
    def pieces(self, ids: list[int], labels: list[int]) -> Iterator[Piece]:
        """One example's `model_columns` as text to read. It needs a model's tokenizer."""

    @abstractmethod
    def arrays(self, rows: Placed, widths: Mapping[str, int], pack: bool) -> Arrays:
        """The batch that this kind of model takes."""

    @abstractmethod
    def counts(self, rows: Placed, widths: Mapping[str, int]) -> Counts:
        """What that batch holds, and what its examples lost."""

    def shapes(
        self, rows: int, widths: Mapping[str, int], pack: bool
    ) -> dict[str, tuple[int, ...]]:
        empty = pa.schema(dict.fromkeys(self.model_columns, IDS)).empty_table()
        arrays = self.arrays(Placed(empty, np.zeros(1, np.int64)), widths, pack)
        return {name: (rows, *array.shape[1:]) for name, array in arrays.items()}

    def verbatim(self, ids: list[int]) -> str:
        return cast("ModelTokenizer", self.tokenizer).decode_verbatim(ids)

    @abstractmethod
    def _encode_shortened(self, conversations: list[Conversation]) -> pa.Table:
        """The `inputs` of the cut's attempts."""

    def _trimmed(self, column: pa.ChunkedArray, side: str, limits: np.ndarray) -> pa.ChunkedArray:
        values, offsets = flat_values(column)
        lengths = np.diff(offsets)
        if not len(long := np.flatnonzero(lengths > limits)):
            return column
        ids, pieces, done = values.to_numpy(), [], 0
        trims = {limit: self.trim(side, limit) for limit in set(limits[long].tolist())}
        places = np.column_stack([offsets[long], offsets[long + 1], limits[long]])
        for start, stop, limit in places.tolist():
            pieces += [ids[done:start], trims[limit](ids[start:stop])]
            done = stop
        return lists_of(np.concatenate([*pieces, ids[done:]]), np.minimum(lengths, limits))
