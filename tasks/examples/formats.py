"""Text to the ids that a model is trained on, and how those are cut to a length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from ..vocabulary import VocabularySpec, load_encoder
from .arrays import IDS, flat_values, lists_of


class Format(Protocol):
    """Equal formats give equal ids, so the examples of many tasks are encoded in one go."""

    # The sequences of an example, each of which has its own length in a batch.
    sides: ClassVar[tuple[str, ...]]

    @property
    def pad_id(self) -> int: ...

    def schema(self, text: pa.Schema) -> pa.Schema:
        """The columns of `text`, and those of ids that it adds."""

    def text_columns(self, columns: Sequence[str]) -> list[str]:
        """What `encode` needs to give `columns`."""

    def encode(self, text: pa.Table, columns: Sequence[str]) -> pa.Table: ...

    def cut(self, examples: pa.Table, limits: Mapping[str, int]) -> pa.Table:
        """With no side longer than its limit, and for each a column `truncated_SIDE`."""


def format_of(task: TaskSpec) -> Format:
    if task.is_speech:
        from .speech import SpeechFormat

        return SpeechFormat(task.vocabulary, task)
    return Seq2SeqFormat(task.vocabulary)


@dataclass(frozen=True)
class Seq2SeqFormat:
    """Inputs without EOS, and targets that end in one. The loss is on all of a target."""

    vocabulary: VocabularySpec

    sides: ClassVar[tuple[str, ...]] = ("inputs", "targets")
    # The last ids of each side, which a cut keeps: a target's EOS.
    kept_ends: ClassVar[Mapping[str, int]] = {"inputs": 0, "targets": 1}
    _TEXT_OF: ClassVar[Mapping[str, str]] = {
        "inputs": "inputs_pretokenized",
        "targets": "targets_pretokenized",
        "choice_ids": "answer_choices",
    }

    @property
    def pad_id(self) -> int:
        return load_encoder(self.vocabulary).pad_id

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

    def cut(self, examples: pa.Table, limits: Mapping[str, int]) -> pa.Table:
        for side, limit in limits.items():
            values, offsets = flat_values(examples[side])
            lengths = np.diff(offsets)
            if len(long := np.flatnonzero(lengths > limit)):
                ids, pieces, done = values.to_numpy(), [], 0
                for start, stop in zip(
                    offsets[long].tolist(), offsets[long + 1].tolist(), strict=True
                ):
                    pieces += [ids[done:start], self.shorten(side, ids[start:stop], limit)]
                    done = stop
                cut = lists_of(np.concatenate([*pieces, ids[done:]]), np.minimum(lengths, limit))
                examples = examples.set_column(examples.column_names.index(side), side, cut)
            examples = examples.append_column(f"truncated_{side}", pa.array(lengths > limit))
        return examples

    def shorten(self, side: str, ids: np.ndarray, limit: int) -> np.ndarray:
        """What is left of `ids`, which are more than `limit`."""
        end = self.kept_ends[side]
        return np.concatenate([ids[: limit - end], ids[len(ids) - end :]])

    def _encode_inputs(self, text: pa.Table) -> pa.ListArray:
        return load_encoder(self.vocabulary).encode_batch(text["inputs_pretokenized"])

    def _encode_targets(self, texts: pa.StringArray) -> pa.ListArray:
        # Most targets are one of a few labels.
        distinct = texts.dictionary_encode()
        ids = load_encoder(self.vocabulary).encode_batch(distinct.dictionary, eos=True)
        return ids.take(distinct.indices)
