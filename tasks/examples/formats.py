"""Text to the ids that a model is trained on, and how those are cut to a length."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec, refuse_speech
from ..prompts.conversation import Conversation
from ..vocabulary import ModelSpec, Tokenizer, VocabularySpec, load_tokenizer
from ..vocabulary.pretrained import open_pretrained
from .arrays import IDS, flat_values, lists_of

# A target that is cut keeps its EOS.
SEQ2SEQ_KEPT_ENDS = {"inputs": 0, "targets": 1}
# Gives the conversations at some positions in a table of examples, to shorten them by turns.
Remake = Callable[[np.ndarray], Sequence[Conversation]]


class Format(Protocol):
    """How text becomes ids. Tasks with equal formats are encoded together in one call.

    Every format gives `inputs`, which the model reads, and `targets`, its last answer.
    """

    @property
    def sides(self) -> Mapping[str, str]:
        """The sequences that have a length limit in a batch, each with its column's name."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def kept_ends(self) -> Mapping[str, int]:
        """For `inputs` and `targets`, how many final ids survive truncation."""

    def recipe(self) -> dict[str, object]:
        """All that decides the ids, apart from the text."""

    def schema(self, text: pa.Schema) -> pa.Schema:
        """The columns of `text`, and those of ids that it adds."""

    def text_columns(self, columns: Sequence[str]) -> list[str]:
        """What `encode` needs to give `columns`."""

    def encode(self, text: pa.Table, columns: Sequence[str]) -> pa.Table: ...

    def uncut_columns(self, columns: Sequence[str]) -> list[str]:
        """What `cut` needs to give `columns`."""

    def cut(self, examples: pa.Table, limits: Mapping[str, int], remake: Remake) -> pa.Table:
        """Cuts each side to its limit, and adds columns that say which examples lost what."""


def format_of(task: TaskSpec) -> Format:
    """The task's format. This reads the configuration of its model, if it has one."""
    model = task.model
    if model.name:
        refuse_speech([task], f"the tokens of {model.name}", "Use the experiment's vocabulary")
        kind = open_pretrained(model.name).prompt_format(model.prompt_format)
        if kind != "seq2seq":
            from .causal import CausalFormat

            return CausalFormat(replace(model, prompt_format=kind))
    if task.is_speech:
        from .speech import SpeechFormat

        return SpeechFormat(task.vocabulary, task, input_eos=task.input_eos)
    return Seq2SeqFormat(task.tokens, input_eos=task.input_eos)


@dataclass(frozen=True)
class Seq2SeqFormat:
    """Inputs without EOS, and targets that end in one. The loss is on all of a target."""

    tokens: VocabularySpec | ModelSpec
    # Whether `cut` ends inputs with EOS. It is not in the recipe: stored examples never have it.
    input_eos: bool = field(default=False, kw_only=True)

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

    @property
    def kept_ends(self) -> Mapping[str, int]:
        return SEQ2SEQ_KEPT_ENDS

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

    def cut(self, examples: pa.Table, limits: Mapping[str, int], remake: Remake) -> pa.Table:
        for side, limit in limits.items():
            limit -= self.input_eos and side == "inputs"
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
        if self.input_eos and "inputs" in examples.column_names:
            values, offsets = flat_values(examples["inputs"])
            ids = np.insert(values.to_numpy(), offsets[1:], self.tokenizer.eos_id)
            place = examples.column_names.index("inputs")
            examples = examples.set_column(place, "inputs", lists_of(ids, np.diff(offsets) + 1))
        return examples

    def shorten(self, side: str, ids: np.ndarray, limit: int) -> np.ndarray:
        """Cuts `ids`, which are longer than `limit`, to that length."""
        end = min(self.kept_ends[side], limit)
        return np.concatenate([ids[: limit - end], ids[len(ids) - end :]])

    def _encode_inputs(self, text: pa.Table) -> pa.ListArray:
        return self.tokenizer.encode_batch(text["inputs_pretokenized"])

    def _encode_targets(self, texts: pa.StringArray) -> pa.ListArray:
        # Most targets are one of a few labels.
        distinct = texts.dictionary_encode()
        ids = self.tokenizer.encode_batch(distinct.dictionary, eos=True)
        return ids.take(distinct.indices)
