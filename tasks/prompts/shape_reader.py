"""Rows of a known shape to examples."""

from typing import Any

from .filters import RowDraws
from .messages import MalformedError
from .natural_instructions import read_instance, read_outputs
from .prompt import NATURAL_INSTRUCTIONS, NO_LABEL, Prompt
from .rendered import Rendered
from .shapes import SHAPES


class ShapeReader:
    def __init__(self, prompt: Prompt, draws: RowDraws, keeps_unlabelled: bool) -> None:
        self._prompt, self._draws, self._shape = prompt, draws, SHAPES[prompt.shape]
        self._keeps_unlabelled = keeps_unlabelled and not prompt.prints_missing
        # P3 writes `NO_LABEL` in its test sets.
        self._blank = ("",) if prompt.prints_missing else ("", NO_LABEL)

    def add(self, number: int, row: dict[str, Any], rendered: Rendered, with_text: bool) -> None:
        """Adds the row's example to `rendered`, or the reason that it has none."""
        prompt = self._prompt
        if not prompt.prints_missing and float in map(type, row.values()):
            row = {name: None if value != value else value for name, value in row.items()}
        try:
            conversation, ignored = self._shape.read(row)
            targets = self._targets(row, conversation.plain_answer())
        except MalformedError as error:
            rendered.dropped_rows[error.reason].append(number)
            return
        for reason in ignored:
            rendered.ignored.setdefault(reason, []).append(number)
        if with_text:
            if prompt.shape == NATURAL_INSTRUCTIONS:
                rendered.inputs.append(read_instance(row, prompt.template.name).text())
                rendered.references.append(targets)
            else:
                rendered.inputs.append(conversation.plain_input())
            rendered.targets.append(self._draws.draw(targets) if len(targets) > 1 else targets[0])
            if prompt.shape == "messages":
                rendered.conversations.append(conversation)
        rendered.rows.append(number)

    def _targets(self, row: dict[str, Any], answer: str) -> list[str]:
        if self._prompt.shape == "messages":
            return [answer]
        texts = read_outputs(row) if self._prompt.shape == NATURAL_INSTRUCTIONS else [answer]
        if texts := [text for text in texts if text.strip() not in self._blank]:
            return texts
        if not self._keeps_unlabelled:
            raise MalformedError("no_target")
        return [NO_LABEL]
