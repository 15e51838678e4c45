"""Jinja text, compiled once and then run for many rows."""

import copy
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinMethodType, GeneratorType
from typing import Any

from jinja2 import Template
from jinja2.filters import do_truncate

from ...system.errors import TemplateError
from .compiling import CLIP_FILTER, LOOK_UP_FILTER, PICK_FILTER, UnusableText, compile_text
from .filters import RowDraws, template_filters
from .labels import ChoicePicker
from .sandbox import Sandbox

_UNCHARGED_LENGTH = 2048


@dataclass(frozen=True)
class Cut:
    """The characters of a field before and after the cut at `field_limit`."""

    length: int
    kept: int

    def is_severe(self, limit: int) -> bool:
        """The cut falls at the last space, which in Chinese, say, may be near the start."""
        return 2 * self.kept < limit


class Program:
    """One piece of Jinja. It keeps state between rows, so each thread needs its own.

    With a `field_limit`, even 0, the last operand of each `{{ ... }}` becomes text.
    """

    def __init__(
        self,
        text: str,
        describe_line: Callable[[int], str],
        draws: RowDraws,
        field_limit: int | None = None,
        picker: ChoicePicker | None = None,
        kind: type[Sandbox] = Sandbox,
    ) -> None:
        self.describe_line = describe_line
        # The most severe cut of a field in the last run, if any.
        self.cut: Cut | None = None
        self._field_limit = field_limit or 0
        # A text of up to this length is printed as it is. Most are, so this test comes first.
        self._short = field_limit or _UNCHARGED_LENGTH
        fences = kind is not Sandbox  # The plain one renders as promptsource does.
        try:
            self.compiled = compiled = compile_text(text, field_limit is not None, fences)
        except UnusableText as error:
            raise TemplateError(f"{describe_line(error.line)} {error}") from None

        picker, filters = picker or ChoicePicker(), template_filters(draws)
        filters[CLIP_FILTER] = self._clip
        filters[PICK_FILTER], filters[LOOK_UP_FILTER] = picker.pick, picker.look_up
        self.sandbox = sandbox = kind(filters)
        sandbox.guard_filters(compiled.filters)
        self._template = Template.from_code(sandbox, compiled.code, {})
        self._globals = {
            name: sandbox.globals[name] for name in compiled.names & {*sandbox.globals}
        }
        # Making a context costs more than running a typical template, so one serves every row.
        self._context = self._template.new_context({}, shared=True)

    def run(self, row: dict[str, Any], provided: dict[str, Any] | None = None) -> str:
        """`provided` are variables that hide the row's, such as `answer_choices`."""
        if self.compiled.mutates:
            row, provided = copy.deepcopy((row, provided))
        context, self.cut = self._context, None
        self.sandbox.budget.reset()
        context.parent = {**self._globals, **row} if self._globals else row
        context.vars = provided.copy() if provided else {}
        return "".join(self._template.root_render_func(context))

    def failed_line(self, error: Exception) -> int | None:
        """The line at which `run` raised `error`, or None if this program did not."""
        lines = [
            self._template.get_corresponding_lineno(line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__jinja_template__") is self._template
        ]
        return lines[-1] if lines else None

    def _clip(self, value: object) -> str:
        text = value if isinstance(value, str) else self._as_text(value)
        if len(text) <= self._short:
            return text
        if not self._field_limit:
            self.sandbox.budget.keep(text)
            return text
        clipped = do_truncate(self.sandbox, text, self._field_limit)
        kept = len(clipped) - len("...")
        if clipped != text and (self.cut is None or kept < self.cut.kept):
            self.cut = Cut(len(text), kept)
        return clipped

    def _as_text(self, value: object) -> str:
        # These would print their address in memory, which differs from run to run.
        if isinstance(value, BuiltinMethodType):
            name = value.__name__
            raise TypeError(f".{name} is a method: write .{name}(), or [{name!r}] for a field")
        if isinstance(value, GeneratorType):
            raise TypeError("a filter such as map or select needs | join or | list after it")
        return self.sandbox.printed(value)
