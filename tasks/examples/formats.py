"""Text to the ids that a model is trained on, and how those are cut to a length."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec, refuse_speech
from ..prompts.conversation import Conversation
from ..vocabulary import ModelSpec, Tokenizer, VocabularySpec, load_tokenizer
from ..vocabulary.pretrained import open_pretrained
from .arrays import IDS, flat_values, list_lengths, lists_of, with_column
from .shortening import Attempt, Search, Shortened, Shortener, run_searches

# For each side, one length or one for each example.
Lengths = Mapping[str, int | np.ndarray]
# Renders again the examples at some rising positions in a table, so that they can be shortened.
Remake = Callable[[np.ndarray], Sequence[Conversation]]


class Trim(NamedTuple):
    """How many ids stay at the start and at the end."""

    start: int
    end: int
    # An id that stays wherever it is, and counts towards neither number.
    spared: int = -1

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        if self.spared < 0:
            return np.concatenate([ids[: self.start], ids[len(ids) - self.end :]])
        text = np.flatnonzero(ids != self.spared)
        return np.delete(ids, text[self.start : len(text) - self.end])


class Format(Protocol):
    """How text becomes ids. Tasks with equal formats are encoded together in one call.

    Every format gives `inputs`, which the model reads, and `targets`, its last answer.
    """

    @property
    def sides(self) -> Mapping[str, str]:
        """The sequences that have a length limit in a batch, each with its column's name."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    def trim(self, side: str, limit: int) -> Trim:
        """What stays of a side that is too long, where only its ids can be cut and not its text."""

    def recipe(self) -> dict[str, object]:
        """All that decides the ids, apart from the text."""

    def schema(self, text: pa.Schema) -> pa.Schema:
        """The columns of `text`, and those of ids that it adds."""

    def text_columns(self, columns: Sequence[str]) -> list[str]:
        """What `encode` needs to give `columns`."""

    def encode(self, text: pa.Table, columns: Sequence[str]) -> pa.Table: ...

    def uncut_columns(self, columns: Sequence[str]) -> list[str]:
        """What `cut` needs to give `columns`."""

    def cut(self, examples: pa.Table, limits: Lengths, remake: Remake) -> pa.Table:
        """Cuts each side to its limit, and adds columns that say which examples lost what."""


def format_of(task: TaskSpec) -> Format:
    """The task's format. This reads the configuration of its model, if it has one."""
    model, cuts_end = task.model, task.prompt.cuts_end
    if model.name:
        refuse_speech([task], f"the tokens of {model.name}", "Use the experiment's vocabulary")
        kind = open_pretrained(model.name).prompt_format(model.prompt_format)
        if kind != "seq2seq":
            from .causal import CausalFormat

            return CausalFormat(replace(model, prompt_format=kind), cuts_end=cuts_end)
    if task.is_speech:
        from .speech import SpeechFormat

        return SpeechFormat(task.vocabulary, task, input_eos=task.input_eos, cuts_end=cuts_end)
    return Seq2SeqFormat(task.tokens, input_eos=task.input_eos, cuts_end=cuts_end)


@dataclass(frozen=True)
class Seq2SeqFormat:
    """Inputs without EOS, and targets that end in one. The loss is on all of a target."""

    tokens: VocabularySpec | ModelSpec
    # Whether `cut` ends inputs with EOS. It is not in the recipe: stored examples never have it.
    input_eos: bool = field(default=False, kw_only=True)
    cuts_end: bool = field(default=False, kw_only=True)

    _TEXT_OF: ClassVar[Mapping[str, str]] = {
        "inputs": "inputs_pretokenized",
        "targets": "targets_pretokenized",
        "choice_ids": "answer_choices",
    }

    @property
    def sides(self) -> Mapping[str, str]:
        return {"inputs": "inputs", "targets": "targets"}

    @property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.tokens)

    def trim(self, side: str, limit: int) -> Trim:
        middle = 0 if side == "targets" or self.cuts_end else limit // 2
        end = min(limit, max(middle, self._kept_end(side)))
        return Trim(limit - end, end)

    def _kept_end(self, side: str) -> int:
        """The final ids that the format itself writes."""
        return int(side == "targets")

    def recipe(self) -> dict[str, object]:
        return {"vocabulary": self.tokenizer.fingerprint}

    def schema(self, text: pa.Schema) -> pa.Schema:
        for name, source in self._TEXT_OF.items():
            if (place := text.get_field_index(source)) >= 0:
                kind = pa.list_(IDS) if name == "choice_ids" else IDS
                text = text.insert(place + 1, pa.field(name, kind))
        return text

    def text_columns(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self._TEXT_OF.get(name, name) for name in columns))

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

    def uncut_columns(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*columns, "row"]))

    def cut(self, examples: pa.Table, limits: Lengths, remake: Remake) -> pa.Table:
        for side, limit in limits.items():
            rooms = np.broadcast_to(limit - (self.input_eos and side == "inputs"), len(examples))
            is_long = list_lengths(examples[side]) > rooms
            if side == "inputs" and not self.cuts_end:
                examples, _ = self._shortened(examples, [side], rooms, remake, Shortener.input)
            examples = with_column(examples, side, self._trimmed(examples[side], side, rooms))
            examples = examples.append_column(f"truncated_{side}", pa.array(is_long))
        if self.input_eos and "inputs" in examples.column_names:
            values, offsets = flat_values(examples["inputs"])
            ids = np.insert(values.to_numpy(), offsets[1:], self.tokenizer.eos_id)
            examples = with_column(examples, "inputs", lists_of(ids, np.diff(offsets) + 1))
        return examples

    def _shortened(
        self,
        examples: pa.Table,
        counted: list[str],
        limits: np.ndarray,
        remake: Remake,
        search: Callable[[Shortener, Attempt], Search[Shortened | None]],
    ) -> tuple[pa.Table, np.ndarray]:
        """Shortens the text of examples whose `counted` columns are too long, and encodes it.

        Also returns what each example lost. One that cannot be shortened enough stays whole.
        """

        def sizes_of(table: pa.Table) -> np.ndarray:
            return np.asarray(np.sum([list_lengths(table[name]) for name in counted], axis=0))

        def encode(conversations: list[Conversation]) -> tuple[pa.Table, np.ndarray]:
            table = self._encode_conversations(conversations, counted)
            return table, sizes_of(table)

        sizes, lost = sizes_of(examples), np.zeros(len(examples), np.uint8)
        long, tokenizer = np.flatnonzero(sizes > limits), self.tokenizer
        searches = [
            search(Shortener(int(limits[place]), tokenizer), Attempt(each, int(sizes[place])))
            for place, each in zip(long, remake(long) if len(long) else (), strict=True)
        ]
        found, tables = run_searches(searches, encode)
        if found:
            order, shortened = np.arange(len(examples)), long[list(found)]
            order[shortened] = [len(examples) + each.attempt.place for each in found.values()]
            lost[shortened] = [each.lost for each in found.values()]
            for name, new in zip(
                tables[0].column_names, pa.concat_tables(tables).columns, strict=True
            ):
                both = pa.chunked_array([*examples[name].chunks, *new.chunks])
                examples = with_column(examples, name, both.take(order))
        return examples, lost

    def _encode_conversations(
        self, conversations: list[Conversation], counted: list[str]
    ) -> pa.Table:
        """The `counted` columns, and any that change with them."""
        texts = pa.array([each.plain_input() for each in conversations], pa.string())
        return pa.table({"inputs": self.tokenizer.encode_batch(texts)})

    def _trimmed(self, column: pa.ChunkedArray, side: str, limits: np.ndarray) -> pa.ChunkedArray:
        values, offsets = flat_values(column)
        lengths = np.diff(offsets)
        if not len(long := np.flatnonzero(lengths > limits)):
            return column
        ids, pieces, done = values.to_numpy(), [], 0
        for start, stop, limit in np.stack(
            [offsets[long], offsets[long + 1], limits[long]], 1
        ).tolist():
            pieces += [ids[done:start], self.trim(side, limit)(ids[start:stop])]
            done = stop
        return lists_of(np.concatenate([*pieces, ids[done:]]), np.minimum(lengths, limits))

    def _encode_inputs(self, text: pa.Table) -> pa.ListArray:
        return self.tokenizer.encode_batch(text["inputs_pretokenized"])

    def _encode_targets(self, texts: pa.StringArray) -> pa.ListArray:
        # Most targets are one of a few labels.
        distinct = texts.dictionary_encode()
        ids = self.tokenizer.encode_batch(distinct.dictionary, eos=True)
        return ids.take(distinct.indices)
