"""The columns of the files that `export` and `stream` write."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa

from ..examples.arrays import IDS, flat_values, lists_of
from ..examples.features import exported_schema
from ..examples.fingerprints import digest, recipe
from ..examples.kinds import format_of, refuse_attachments
from ..examples.text import CONVERSATION, conversations_in
from ..experiment.specs import Experiment, TaskSpec
from ..prompts.conversation import Conversation
from ..prompts.shapes import SHAPES
from ..system.errors import ExperimentError, first_few, option
from ..vocabulary.spec import PromptFormat

SchemaName = Literal["p3", "messages", "prompt-completion", "tokens"]

# Turns with tool calls or reasoning differ in their keys, which no Arrow struct can hold.
# `datasets` reads this type back as dicts.
JSON_OBJECTS = pa.list_(pa.json_())
PLAIN_TURNS = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
_TWIN_TYPES = {"idx": IDS, "is_correct": pa.bool_()}
_JSON_ROWS_AT_ONCE = 256
_EXACT_DIGITS = 15
_STRING_OR_DECIMAL = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(\d+\.\d+)(?![\de])')


class Schema(ABC):
    name: ClassVar[str]
    # A text-only schema needs no tokenizer and no store.
    has_tokens: ClassVar[bool] = True

    def recipe(self, task: TaskSpec) -> dict[str, str]:
        """All that decides a task's file, apart from the rows."""
        return recipe(task, text_only=not self.has_tokens) | {"schema": digest(repr(self))}

    @abstractmethod
    def sources(self, task: TaskSpec) -> list[str]:
        """The columns of a task's examples that `table` needs."""

    @abstractmethod
    def types(self, tasks: Sequence[TaskSpec]) -> pa.Schema:
        """The Arrow schema of a file with the examples of all `tasks`."""

    def table(self, examples: pa.Table, types: pa.Schema) -> pa.Table:
        """The examples in this schema. A column that they lack is null."""
        found = dict(zip(examples.column_names, examples.columns, strict=True))
        found |= self._derived_columns(examples, types)
        columns = [found[c.name] if c.name in found else pa.nulls(len(examples)) for c in types]
        return pa.Table.from_arrays(columns, schema=types)

    def warnings(self, tasks: Sequence[TaskSpec]) -> list[str]:
        """What a trainer would get wrong about these tasks."""
        return _warning_about(
            [task for task in tasks if task.score_eval],
            "every answer choice is an example, the wrong ones too. They are for scoring: to "
            "train on them, keep only those with is_correct.",
        )

    def _derived_columns(self, examples: pa.Table, types: pa.Schema) -> dict[str, pa.Array]:
        return {}


@dataclass(frozen=True)
class P3(Schema):
    name = "p3"

    def recipe(self, task: TaskSpec) -> dict[str, str]:
        return recipe(task)

    def sources(self, task: TaskSpec) -> list[str]:
        return list(self.types([task]).names)

    def types(self, tasks: Sequence[TaskSpec]) -> pa.Schema:
        return pa.unify_schemas([exported_schema(task) for task in tasks])

    def warnings(self, tasks: Sequence[TaskSpec]) -> list[str]:
        return []


@dataclass(frozen=True)
class Tokens(Schema):
    name = "tokens"

    def sources(self, task: TaskSpec) -> list[str]:
        return ["input_ids", "labels", "spelled", *_twin_types([task])]

    def types(self, tasks: Sequence[TaskSpec]) -> pa.Schema:
        own = dict.fromkeys(["input_ids", "labels", "attention_mask"], IDS)
        return pa.schema(own | _twin_types(tasks))

    def _derived_columns(self, examples: pa.Table, types: pa.Schema) -> dict[str, pa.Array]:
        ids, offsets = flat_values(examples["input_ids"])
        return {"attention_mask": lists_of(np.ones(len(ids), np.int32), np.diff(offsets))}


@dataclass(frozen=True)
class _Text(Schema):
    has_tokens = False
    # The columns that `_row` gives.
    _COLUMNS: ClassVar[tuple[str, ...]]

    system: str | None = None

    def sources(self, task: TaskSpec) -> list[str]:
        return ["inputs_pretokenized", "targets_pretokenized", CONVERSATION, *_twin_types([task])]

    def types(self, tasks: Sequence[TaskSpec]) -> pa.Schema:
        if any(map(_has_conversations, tasks)):
            own = dict.fromkeys([*self._COLUMNS, "tools"], JSON_OBJECTS)
        else:
            own = dict.fromkeys(self._COLUMNS, PLAIN_TURNS)
        return pa.schema(own | _twin_types(tasks))

    @abstractmethod
    def _row(self, conversation: Conversation) -> tuple[Any, ...]: ...

    def _derived_columns(self, examples: pa.Table, types: pa.Schema) -> dict[str, pa.Array]:
        conversations = conversations_in(examples)
        if "is_correct" in examples.column_names:
            # A twin's answer is a choice.
            choices = examples["targets_pretokenized"].to_pylist()
            for place in np.flatnonzero(examples["is_correct"].is_valid().to_numpy()):
                conversations[place] = conversations[place].with_answer(choices[place])
        rows = list(map(self._row, conversations))
        values = {name: [row[n] for row in rows] for n, name in enumerate(self._COLUMNS)}
        if "tools" in types.names:
            values["tools"] = [each.tools or None for each in conversations]
        return {name: _array(cells, types.field(name).type) for name, cells in values.items()}


class Messages(_Text):
    name = "messages"
    _COLUMNS = ("messages",)

    def _row(self, conversation: Conversation) -> tuple[Any, ...]:
        return (conversation.messages(self.system),)

    def warnings(self, tasks: Sequence[TaskSpec]) -> list[str]:
        return super().warnings(tasks) + _warning_about(
            [task for task in tasks if task.prompt.shots],
            "demonstrations are turns like any other, so a trainer will put a loss on their "
            "answers. The schemas prompt-completion and tokens do not.",
        )


class PromptCompletion(_Text):
    name = "prompt-completion"
    _COLUMNS = ("prompt", "completion")

    def _row(self, conversation: Conversation) -> tuple[Any, ...]:
        *prompt, answer = conversation.messages(self.system)
        return prompt, [answer]

    def warnings(self, tasks: Sequence[TaskSpec]) -> list[str]:
        return super().warnings(tasks) + _warning_about(
            [task for task in tasks if task.prompt.shape == "messages"],
            "only a conversation's last answer is the completion, so a trainer will put no loss "
            "on earlier ones. The schemas messages and tokens do.",
        )


class PlainPromptCompletion(PromptCompletion):
    """Two strings which, when joined, are the text of the prompt format `completion`."""

    def types(self, tasks: Sequence[TaskSpec]) -> pa.Schema:
        return pa.schema(dict.fromkeys(self._COLUMNS, pa.string()) | _twin_types(tasks))

    def _row(self, conversation: Conversation) -> tuple[Any, ...]:
        return conversation.plain_pair()

    def warnings(self, tasks: Sequence[TaskSpec]) -> list[str]:
        unused = ["The format completion has no system turn, so `system` is not used."]
        return super().warnings(tasks) + (unused if self.system else [])


def with_schema(
    experiment: Experiment,
    model: str | os.PathLike[str] | None,
    prompt_format: PromptFormat | None,
    name: SchemaName | None,
    select: Callable[[Experiment], Sequence[TaskSpec]],
) -> tuple[Experiment, Schema, list[str]]:
    """The experiment to write, the schema, and warnings if that suits the selected tasks badly."""
    is_text, warnings = name in (Messages.name, PromptCompletion.name), []
    experiment = experiment.with_model(model, None if is_text else prompt_format)
    tasks = select(experiment)
    schema = _choose_schema(name, tasks, prompt_format or experiment.model.prompt_format)
    # Text needs no model, unless `fit` shortens it by counting that model's tokens.
    if is_text and not any(task.prompt.fit_length for task in tasks):
        experiment = experiment.with_model("")
        if model:
            warnings.append(f"The schema {name} is text, so {option('model')} has no effect.")
    if name == Messages.name and prompt_format not in (None, "chat"):
        idle = option("prompt_format")
        warnings.append(f"The schema messages always has turns, so {idle} has no effect.")
    return experiment, schema, warnings + schema.warnings(tasks)


def _choose_schema(
    name: str | None, tasks: Sequence[TaskSpec], prompt_format: str | None
) -> Schema:
    """The schema called `name`, or by default the one that suits the model.

    The model's tokenizer is loaded only for the default and for `tokens`.
    """
    if name == P3.name:
        return P3()
    if name:
        fix = "Write a .parquet file in the schema p3 with `promptmix stream`"
        refuse_attachments(tasks, f"the schema {name}", fix)
    system = next((task.model.system for task in tasks), None)
    if name == Messages.name:
        return Messages(system)
    if name == PromptCompletion.name:
        plain = prompt_format == "completion"
        return PlainPromptCompletion(system) if plain else PromptCompletion(system)
    if any(task.model.name and format_of(task).is_decoder_only for task in tasks):
        return Tokens()
    if name:
        raise ExperimentError(
            "The schema tokens needs a decoder-only model, in the prompt format chat or "
            f"completion. Name one with {option('model')}, or use the schema p3."
        )
    return P3()


def json_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    """The rows, with JSON objects as dicts."""
    encoded = [column.name for column in table.schema if column.type == JSON_OBJECTS]
    for batch in table.to_batches(_JSON_ROWS_AT_ONCE):
        for row in batch.to_pylist():
            yield row | {name: row[name] and list(map(json.loads, row[name])) for name in encoded}


def count_spelled(examples: pa.Table) -> int:
    """How many special tokens are written out as text in the data."""
    return int(examples["spelled"].to_numpy().sum()) if "spelled" in examples.column_names else 0


def spelled_warnings(count: int) -> list[str]:
    text = f"Special tokens spelled in the data, and encoded as ordinary characters: {count:,}."
    return [text] if count else []


def _array(cells: list[Any], kind: pa.DataType) -> pa.Array:
    if kind != JSON_OBJECTS:
        return pa.array(cells, kind)
    texts = [cell and list(map(_json, cell)) for cell in cells]
    return pa.array(texts, pa.list_(pa.string())).cast(kind)


def _json(value: object) -> str:
    text = json.dumps(value)
    return _STRING_OR_DECIMAL.sub(lambda m: _exact_decimal(m[1]) if m[1] else m[0], text)


def _exact_decimal(decimal: str) -> str:
    """`datasets` parses JSON with pandas, which reads 0.3 as 0.30000000000000004 but 0.30 right."""
    from pandas.io.json import ujson_loads

    whole, fraction = decimal.split(".")
    for places in range(len(fraction), _EXACT_DIGITS - len(whole) + 1):
        padded = fraction.ljust(places, "0")
        for text in (f"{whole}.{padded}", f"{int(whole + padded)}e-{places}"):
            if ujson_loads(text) == float(decimal):
                return text
    return decimal


def _has_conversations(task: TaskSpec) -> bool:
    shape = SHAPES.get(task.prompt.shape)
    return bool(shape and shape.has_conversations(_source_schema(task)))


def _source_schema(task: TaskSpec) -> pa.Schema:
    """The columns of its rows, from a split that needs no download if there is one."""
    source = task.dataset.source
    split = next(filter(source.is_on_this_machine, source.splits()), task.dataset.main_split())
    return source.open(split).read(0, 0).schema


def _twin_types(tasks: Sequence[TaskSpec]) -> dict[str, pa.DataType]:
    return _TWIN_TYPES if any(task.score_eval for task in tasks) else {}


def _warning_about(tasks: Sequence[TaskSpec], text: str) -> list[str]:
    names = list(dict.fromkeys(task.name for task in tasks))
    return [f"In {first_few(names, 1)}, {text}"] if names else []
