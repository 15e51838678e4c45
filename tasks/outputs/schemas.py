"""The columns of the files that `export` and `stream` write."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa

from ..examples.arrays import IDS, TEXTS, flat_values, lists_of
from ..examples.chat.sequence import ADAPTED
from ..examples.features import exported_schema
from ..examples.fingerprints import digest, recipe
from ..examples.kinds import format_of, refuse_attachments
from ..examples.kinds.causal import noted
from ..examples.text import CONVERSATION, conversations_in, text_schema
from ..experiment.specs import Experiment, TaskSpec
from ..prompts.conversation import Conversation, Turn, is_trained
from ..prompts.prompt import NO_LABEL, PLAIN_TEXT
from ..prompts.rows import match_columns
from ..prompts.shapes import SHAPES
from ..system.errors import ExperimentError, first_few, option
from ..system.randomness import derive_key
from ..vocabulary.spec import PromptFormat
from .kept_columns import source_schema

SchemaName = Literal["p3", "messages", "prompt-completion", "tokens", "preference", "prompt-only"]

# Turns with tool calls or reasoning differ in their keys, which no Arrow struct can hold.
# `datasets` reads this type back as dicts.
JSON_OBJECTS = pa.list_(pa.json_())
PLAIN_TURNS = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
# Of each text schema. A prompt comes before the answers to it.
_TURN_COLUMNS = {
    "messages": ("messages",),
    "prompt-completion": ("prompt", "completion"),
    "preference": ("prompt", "chosen", "rejected"),
    "prompt-only": ("prompt",),
}
_TWIN_TYPES = {"idx": IDS, "is_correct": pa.bool_()}
_KWARGS = "chat_template_kwargs"
# What a text schema may need to know of an example, beside its turns.
_FACTS = ("row", "targets_pretokenized", "is_correct", "answer_choices", "gold", "references")
_WARNINGS = {
    "spelled": "Special tokens spelled in the data, and encoded as ordinary characters",
    "adapted": "Examples whose conversation was changed so that the chat template can render it",
    "dropped_demonstrations": "Examples that lost demonstrations to fit the length",
    "dropped_turns": "Examples that lost their last turns to fit the length",
    "truncated_inputs": "Examples that lost part of their input to fit the length",
    "too_long": "Examples left out, since no whole answer fits the length",
    "unpaired": "Examples left out, since they lack a better answer or a worse one",
}
_EXACT_DIGITS = 15
_STRING_OR_DECIMAL = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(\d+\.\d+)(?![\de])')


class Schema(ABC):
    name: str
    # A text-only schema needs no tokenizer and no store.
    has_tokens: ClassVar[bool] = True

    def recipe(self, task: TaskSpec) -> dict[str, str]:
        """All that decides a task's file, apart from the rows."""
        return recipe(task)

    @abstractmethod
    def sources(self, task: TaskSpec) -> list[str]:
        """The columns of a task's examples that `table` needs."""

    @abstractmethod
    def types(self, tasks: Sequence[TaskSpec]) -> pa.Schema:
        """The Arrow schema of a file with the examples of all `tasks`."""

    def table(
        self, examples: pa.Table, types: pa.Schema, kept: Mapping[str, pa.Array]
    ) -> tuple[pa.Table, Counter[str]]:
        """The examples in this schema, and counts for `count_warnings`.

        `kept` are columns of their rows. A column that they lack is null.
        """
        found = dict(zip(examples.column_names, examples.columns, strict=True))
        counts = Counter(
            {key: int(found[key].to_numpy().sum()) for key in found.keys() & _WARNINGS}
        )
        if "notes" in found:
            counts["adapted"] = int(noted(examples, sum(ADAPTED)).sum())
        own = pa.schema(column for column in types if column.name not in kept)
        found |= {**self._derived_columns(examples, own), **kept}
        columns = [found[c.name] if c.name in found else pa.nulls(len(examples)) for c in types]
        table = pa.Table.from_arrays(columns, schema=types)
        if self.name == "preference":
            table = table.filter(table["rejected"].is_valid())
            counts["unpaired"] = len(examples) - len(table)
        if counts["too_long"]:
            table = table.filter(~found["too_long"].to_numpy())
        return table, +counts

    def _derived_columns(self, examples: pa.Table, types: pa.Schema) -> dict[str, pa.Array]:
        return {}


@dataclass(frozen=True)
class P3(Schema):
    name = "p3"

    def sources(self, task: TaskSpec) -> list[str]:
        return list(self.types([task]).names)

    def types(self, tasks: Sequence[TaskSpec]) -> pa.Schema:
        return pa.unify_schemas([exported_schema(task) for task in tasks])


@dataclass(frozen=True)
class Tokens(Schema):
    name = "tokens"

    length: int | None = None

    def recipe(self, task: TaskSpec) -> dict[str, str]:
        cut = {"length": digest(self.length, task.prompt.cuts_end)} if self.length else {}
        return recipe(task) | {"schema": digest("Tokens()")} | cut

    def sources(self, task: TaskSpec) -> list[str]:
        return ["input_ids", "labels", "spelled", *_twin_types([task])]

    def types(self, tasks: Sequence[TaskSpec]) -> pa.Schema:
        own = dict.fromkeys(["input_ids", "labels", "attention_mask"], IDS)
        return pa.schema(own | _twin_types(tasks))

    def _derived_columns(self, examples: pa.Table, types: pa.Schema) -> dict[str, pa.Array]:
        ids, offsets = flat_values(examples["input_ids"])
        return {"attention_mask": lists_of(np.ones(len(ids), np.int32), np.diff(offsets))}


@dataclass(frozen=True)
class Text(Schema):
    has_tokens = False

    name: str
    system: str | None
    # Whether they are strings which, when joined, are the text of the prompt format `completion`.
    is_plain: bool

    def recipe(self, task: TaskSpec) -> dict[str, str]:
        # Exports hold this spelling, such as "PlainPromptCompletion(system=None)".
        kind = "Plain" * self.is_plain + self.name.title().replace("-", "")
        return recipe(task, text_only=True) | {"schema": digest(f"{kind}(system={self.system!r})")}

    def sources(self, task: TaskSpec) -> list[str]:
        own = _twin_types([task]) or text_schema(task.prompt).names
        return [*dict.fromkeys([*own, "inputs_pretokenized", "targets_pretokenized", CONVERSATION])]

    def types(self, tasks: Sequence[TaskSpec]) -> pa.Schema:
        columns = _TURN_COLUMNS[self.name]
        own = dict.fromkeys(columns, pa.string() if self.is_plain else PLAIN_TURNS)
        if talks := [task for task in tasks if not self.is_plain and _has_conversations(task)]:
            own = dict.fromkeys([*columns, "tools"], JSON_OBJECTS)
        has_kwargs = not self.is_plain and any(task.prompt.template_kwargs for task in tasks)
        if has_kwargs or any(match_columns([_KWARGS], source_schema(t).names) for t in talks):
            own[_KWARGS] = pa.json_()
        if self.name == "prompt-only":
            own["references"] = TEXTS
        return pa.schema(own | _twin_types(tasks))

    def _derived_columns(self, examples: pa.Table, types: pa.Schema) -> dict[str, pa.Array]:
        rows, known = [], examples.select([c for c in _FACTS if c in examples.column_names])
        for each, facts in zip(conversations_in(examples), known.to_pylist(), strict=True):
            if facts.get("is_correct") is not None:  # A twin's answer is a choice.
                each = each.with_answer(facts["targets_pretokenized"])
            # TRL unpacks the arguments, so they cannot be null.
            others = {"tools": each.tools or None, _KWARGS: each.template_kwargs or {}}
            rows.append(others | self._row(each, facts))
        made = (c for c in types if c.name in {"tools", _KWARGS}.union(*rows[:1]))
        return {c.name: _array([row[c.name] for row in rows], c.type) for c in made}

    def _row(self, conversation: Conversation, facts: dict[str, Any]) -> dict[str, Any]:
        if self.name == "messages":
            return {"messages": conversation.messages(self.system)}
        if self.name == "preference":
            return self._pair(conversation, conversation.rejected or _wrong_choice(facts))
        prompt, completion = self._split(conversation, 1)
        if self.name == "prompt-completion":
            return {"prompt": prompt, "completion": completion}
        right = facts.get("references") or [facts["targets_pretokenized"]]
        return {"prompt": prompt, "references": [text for text in right if text != NO_LABEL]}

    def _pair(self, conversation: Conversation, worse: Sequence[Turn]) -> dict[str, Any]:
        turns = conversation.turns
        start = next(place for place, turn in enumerate(turns) if is_trained(turn))
        prompt, chosen = self._split(conversation, len(turns) - start)
        # Plain text has room for one turn after the prompt.
        if not worse or (self.is_plain and max(len(worse), len(turns) - start) > 1):
            return {"prompt": prompt, "chosen": chosen, "rejected": None}
        other = replace(conversation, turns=[*turns[:start], *worse])
        return {"prompt": prompt, "chosen": chosen, "rejected": self._split(other, len(worse))[1]}

    def _split(self, conversation: Conversation, answer_turns: int) -> tuple[Any, Any]:
        """The prompt and the answer."""
        if self.is_plain:
            return conversation.plain_pair()
        turns = conversation.messages(self.system)
        return turns[:-answer_turns], turns[-answer_turns:]


def _wrong_choice(facts: dict[str, Any]) -> list[Turn]:
    """One that is drawn by the row, if the target is a right choice."""
    choices = facts.get("answer_choices") or []
    right = {choices[place] for place in facts.get("gold") or ()}
    if not (wrong := [text for text in choices if text not in right]) or not right:
        return []
    return [{"role": "assistant", "content": wrong[derive_key(facts["row"], wrong) % len(wrong)]}]


def with_schema(
    experiment: Experiment,
    model: str | os.PathLike[str] | None,
    prompt_format: PromptFormat | None,
    name: SchemaName | None,
    select: Callable[[Experiment], Sequence[TaskSpec]],
    length: int | None = None,
) -> tuple[Experiment, Schema, list[str]]:
    """The experiment to write, the schema, and warnings if that suits the selected tasks badly."""
    is_text = name in _TURN_COLUMNS
    experiment = experiment.with_model(model, None if is_text else prompt_format)
    tasks = select(experiment)
    # The model's tokenizer is loaded only for the default and for `tokens`.
    has_labels = name in (None, "tokens") and any(
        task.model.name and format_of(task).is_decoder_only for task in tasks
    )
    if (name == "tokens" or length) and not has_labels:
        raise ExperimentError(
            f"The schema tokens needs a decoder-only model, in the prompt format chat or "
            f"completion, and {option('length')} needs the schema tokens. Name such a model with "
            f"{option('model')}, or use the schema p3 without a length."
        )
    if length:
        format_of(tasks[0]).check({"tokens": length})
    schema: Schema = Tokens(length) if has_labels else P3()
    if name and name != "p3":
        _refuse_unsuited(name, tasks)
    if name and is_text:
        is_plain = (prompt_format or experiment.model.prompt_format) == "completion"
        system = next((task.model.system for task in tasks), None)
        schema = Text(name, system, is_plain and name != "messages")
        experiment = experiment if experiment.text_needs_tokens else experiment.with_model("")
    return experiment, schema, list(_losses(schema, tasks))


def _refuse_unsuited(name: str, tasks: Sequence[TaskSpec]) -> None:
    fix = "Write a .parquet file in the schema p3 with `promptmix stream`"
    refuse_attachments(tasks, f"the schema {name}", fix)
    unpaired = [t for t in tasks if not t.prompt.has_choices and t.prompt.shape != "preference"]
    if name == "preference" and unpaired:
        raise ExperimentError(
            f'The schema preference needs answer choices or shape = "preference", which '
            f"{first_few([task.name for task in unpaired])} lack. Name only the other tasks."
        )
    if name in ("preference", "prompt-only") and (twins := [t for t in tasks if t.score_eval]):
        raise ExperimentError(
            f"{twins[0].name} has an example for each answer choice, which the schema {name} "
            f"cannot use. Name {twins[0].base.name} in its place."
        )
    if name in _TURN_COLUMNS and (plain := [t.name for t in tasks if t.prompt.shape == PLAIN_TEXT]):
        raise ExperimentError(
            f"The schema {name} would make a question and an answer of the plain text in "
            f"{first_few(plain)}. Use the schema tokens or p3."
        )


def _losses(schema: Schema, tasks: Sequence[TaskSpec]) -> Iterator[str]:
    """Warnings of what a trainer would get wrong about these tasks."""
    if schema.name != "p3" and (names := [t.name for t in tasks if t.score_eval]):
        yield (
            f"In {first_few(names, 1)}, every answer choice is an example, the wrong ones too. "
            "They are for scoring: to train on them, keep only those with is_correct."
        )
    if schema.name == "messages" and (names := [t.name for t in tasks if t.prompt.shots]):
        yield (
            f"In {first_few(names, 1)}, demonstrations are turns like any other, so a trainer will "
            "put a loss on their answers. The schemas prompt-completion and tokens do not."
        )
    names = [task.name for task in tasks if task.prompt.shape == "messages"]
    if schema.name == "prompt-completion" and names:
        yield (
            f"In {first_few(names, 1)}, only a conversation's last answer is the completion, so a "
            "trainer will put no loss on earlier ones. The schemas messages and tokens do."
        )
    if schema.name == "p3" and (names := [t.name for t in tasks if _trains_every_answer(t)]):
        yield (
            f"In {first_few(names, 1)}, only an example's last answer is in targets, so a trainer "
            "will put no loss on earlier ones. The schema tokens does."
        )
    if isinstance(schema, Text) and schema.is_plain and schema.system:
        yield "The format completion has no system turn, so `system` is not used."


def count_warnings(counts: Mapping[str, int]) -> list[str]:
    return [f"{text}: {counts[key]:,}." for key, text in _WARNINGS.items() if counts.get(key)]


def _array(cells: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.json_():
        return pa.array(map(_json, cells), pa.string()).cast(kind)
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
    return bool(shape and shape.has_conversations(source_schema(task)))


def _trains_every_answer(task: TaskSpec) -> bool:
    return task.prompt.shape == "messages" and format_of(task).is_decoder_only


def _twin_types(tasks: Sequence[TaskSpec]) -> dict[str, pa.DataType]:
    return _TWIN_TYPES if any(task.score_eval for task in tasks) else {}
