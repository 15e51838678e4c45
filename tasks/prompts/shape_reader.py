"""Rows of a known shape to examples."""

from collections.abc import Sequence
from typing import Any

from ..sources.json_columns import padding_remover
from ..system.errors import TemplateError
from .conversation import Conversation
from .fields import Fields
from .jinja.filters import RowDraws
from .jinja.labels import Labels
from .prompt import NATURAL_INSTRUCTIONS, NO_LABEL, Prompt
from .rendered import Rendered
from .rows import RowBatch
from .shapes import SHAPES
from .shapes.messages import COLUMNS
from .shapes.natural_instructions import INSTANCE_COLUMNS, TASK_COLUMNS, read_instance, read_outputs
from .shapes.turns import MalformedError, RefusedError


class ShapeReader:
    def __init__(self, prompt: Prompt, labels: Labels, draws: RowDraws) -> None:
        self._prompt, self._draws, self.shape = prompt, draws, SHAPES[prompt.shape]
        self._keeps_unlabelled = labels.keeps_unlabelled and not prompt.prints_missing
        # P3 writes `NO_LABEL` in its test sets.
        self._blank = ("",) if prompt.prints_missing else ("", NO_LABEL)
        self._place = f"{prompt.template.path}:{prompt.template.line}: the shape {prompt.shape!r}"
        # What the columns of the last batch say of its rows.
        self._has_conversations, self._verdicts = False, list[str]()
        self.names = self.own_names = frozenset(self.shape.columns)
        if prompt.shape == NATURAL_INSTRUCTIONS:
            # The definition and the examples repeat in every row, and are most of its bytes.
            self.names = frozenset(TASK_COLUMNS[prompt.template.name])
            self.own_names = frozenset(INSTANCE_COLUMNS)

    def rows_of(self, batch: RowBatch) -> list[dict[str, Any]]:
        own = [name for name in batch.schema.names if name in self.names]
        self._has_conversations = self.shape.has_conversations(batch.schema)
        self._verdicts = [name for name in COLUMNS["accepted"] if name in own]
        rows = batch.written
        if self._has_conversations:
            # The batch also has what `where` and other tasks read, which is no part of the row.
            if len(own) < len(batch.schema):
                rows = [{name: row[name] for name in own} for row in rows]
            for name in own:
                if unpadded := padding_remover(batch.schema.field(name).type):
                    rows = [row | {name: unpadded(row[name])} for row in rows]
        if self._prompt.prints_missing:
            return rows
        return [_without_nan(row) if float in map(type, row.values()) else row for row in rows]

    def decide(
        self, number: int, row: dict[str, Any], rendered: Rendered
    ) -> tuple[Conversation, list[str]] | None:
        """Notes whether the row is kept. If so, gives its conversation and its targets."""
        try:
            for name in self._verdicts:
                # A number may as well be a class, so the gate asks what it means.
                if str(row[name]).strip().lower() == "false":
                    raise MalformedError("rejected")
            conversation, ignored = self.shape.read(row, self._has_conversations)
            targets = self._targets(row, conversation.plain_answer())
        except MalformedError as error:
            rendered.dropped_rows[error.reason].append(number)
            return None
        for reason in ignored:
            rendered.ignored.setdefault(reason, []).append(number)
        rendered.rows.append(number)
        return conversation, targets

    def add(self, number: int, row: dict[str, Any], rendered: Rendered) -> None:
        if not (kept := self.decide(number, row, rendered)):
            return
        (conversation, targets), prompt = kept, self._prompt
        if prompt.shape == NATURAL_INSTRUCTIONS:
            rendered.inputs.append(read_instance(row, prompt.template.name).text())
            rendered.references.append(targets)
        else:
            rendered.inputs.append(conversation.plain_input())
        rendered.targets.append(self._draws.draw(targets) if len(targets) > 1 else targets[0])
        if self._has_conversations:
            rendered.conversations.append(conversation)

    def add_conversation(self, number: int, row: dict[str, Any], rendered: Rendered) -> None:
        """As `add`, without writing its turns as one input."""
        if kept := self.decide(number, row, rendered):
            rendered.conversations.append(kept[0])
            rendered.targets.append(kept[1][0])

    def fields(self, number: int, written: dict[str, Any], hidden: dict[str, Any]) -> Fields:
        if self._prompt.shape == NATURAL_INSTRUCTIONS:
            return read_instance(written, self._prompt.template.name).fields()

        def render(cut: dict[str, Any]) -> str | None:
            try:
                row = cut if self._prompt.prints_missing else _without_nan(cut)
                return self.shape.read(row, is_conversation=False)[0].plain_input()
            except MalformedError:
                return None

        return Fields(written, render)

    def explain(
        self, error: Exception, number: int, row: dict[str, Any], columns: Sequence[str]
    ) -> Exception:
        if not isinstance(error, RefusedError):
            return error
        return TemplateError(f"{self._place} fails on row {number} (counted from 0): {error}.")

    def _targets(self, row: dict[str, Any], answer: str) -> list[str]:
        if self._has_conversations:
            return [answer]
        texts = read_outputs(row) if self._prompt.shape == NATURAL_INSTRUCTIONS else [answer]
        if texts := [text for text in texts if text.strip() not in self._blank]:
            return texts
        if not self._keeps_unlabelled:
            raise MalformedError("no_target")
        return [NO_LABEL]


def _without_nan(row: dict[str, Any]) -> dict[str, Any]:
    return {name: None if value != value else value for name, value in row.items()}
