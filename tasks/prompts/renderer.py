"""Rows to examples, for one prompt."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from jinja2.exceptions import SecurityError

from ..errors import PromptmixError, TemplateError, suggest
from .compiling import parse
from .filters import RowDraws
from .labels import ChoicePicker, Labels, UnclearLabelError
from .natural_instructions import (
    INSTANCE_COLUMNS,
    TASK_COLUMNS,
    TaskFileError,
)
from .nulls import NULL, fill_nulls
from .program import Program
from .prompt import NATURAL_INSTRUCTIONS, NO_LABEL, SEPARATOR, Prompt, split_items
from .rendered import Rendered
from .row_filters import ExcludedRows, OnFailure, RowFilter, Where
from .rows import RowBatch, match_columns, reveal_separators
from .shape_reader import ShapeReader
from .shapes import SHAPES
from .targets import TargetReads, target_reads


class Renderer:
    """Compiles a prompt once. It keeps state between rows, so each thread needs its own."""

    def __init__(
        self, prompt: Prompt, labels: Labels | None = None, excluded: frozenset[int] = frozenset()
    ) -> None:
        labels = labels or Labels()
        self.prompt, self.labels = prompt, labels
        self.keeps_unlabelled = labels.keeps_unlabelled or prompt.prints_missing
        self.picker = ChoicePicker(labels)
        template, answers = prompt.template, prompt.answers
        self._draws = RowDraws([prompt.seed, *prompt.dataset_key, template.name])
        self._programs: list[Program] = []
        self.jinja = template.jinja
        if prompt.speech:
            from .speech_marker import hide_marker

            self.jinja = hide_marker(self.jinja)
        self._main = self._compile(self.jinja, self._describe_line, prompt.field_limit)
        fixed = prompt.fixed_choices
        self._fixed_choices = None if fixed is None else list(fixed)
        self._fixed_gold = {choice: _gold(fixed or (), [choice]) for choice in fixed or ()}
        self._choices = (
            None if fixed else self._compile_optional(template.answer_choices, "answer_choices")
        )
        names = self._main.names | (self._choices.names if self._choices else set())
        self._references = self._compile_optional(answers.references, "references setting")
        self._group = self._compile_optional(answers.group, "group setting")

        marks = answers.unlabelled
        if marks is None:
            is_a_choice = labels.integers_name_choices and "-1" in (fixed or ())
            marks = () if is_a_choice else tuple((c, -1) for c in sorted(self._main.class_columns))
        self.target, self._no_targets = TargetReads(), set[str]()
        if not prompt.prints_missing:
            self.target = target_reads(parse(self.jinja), self._main.free_names)
            self._no_targets = {NO_LABEL, self.target.bare_text}
        # If all of these are null, the row has no label. They depend on the batch's types.
        self._tested_labels: frozenset[str] = frozenset()
        # If the template never reads the label column, its target is valid on unlabelled rows too.
        self.unlabelled = [(column, value) for column, value in marks if column in names]
        self.names = frozenset[str]().union(*(program.names for program in self._programs))
        self.shape = SHAPES[prompt.shape] if prompt.shape else None
        if self.shape:
            self.names = frozenset(self.shape.columns)
            self._shape_reader = ShapeReader(prompt, self._draws, self.keeps_unlabelled)
        # The variables that differ between rows. Only these are searched for overlap.
        self.own_names = self.names
        if prompt.shape == NATURAL_INSTRUCTIONS:
            # The definition and the examples repeat in every row, and are most of its bytes.
            self.names = frozenset(TASK_COLUMNS[template.name])
            self.own_names = frozenset(INSTANCE_COLUMNS)
        self.filters: list[RowFilter] = [ExcludedRows(excluded)] if excluded else []
        if prompt.where:
            self.filters.append(Where(prompt))
        filtered_by = frozenset[str]().union(*(each.names for each in self.filters))
        self.names |= filtered_by
        # The variables that `decide` needs.
        self.deciding_names = self.own_names | filtered_by

    def missing_columns(self, columns: Sequence[str]) -> list[str]:
        """A message for each variable that the template reads and `columns` lack."""
        read = self._main.free_names | (self._choices.free_names if self._choices else set())
        known = set(match_columns(read, columns))
        if self.prompt.has_choices:
            known.add("answer_choices")
        template = self.prompt.template
        if self.shape and not self.shape.layout_in(columns):
            wanted = (" with ".join(map(repr, layout)) for layout in self.shape.layouts)
            return [
                f"{template.path}:{template.line}: the shape {self.prompt.shape!r} reads the "
                f"column {' or '.join(wanted)}, which the data lacks. It has "
                f"{', '.join(columns[:20])}. Give one that name with `rename`."
            ]
        return [
            f"{template.path}:{template.line}: template {template.name!r} reads {name!r}, but the "
            f"data has no such column, so it renders as nothing. {suggest(name, columns)}"
            for name in sorted(read - known)
        ]

    def _rows_of(self, batch: RowBatch) -> list[dict[str, Any]]:
        """The batch's rows, as this prompt reads them."""
        if self.shape:
            return batch.written
        if self.prompt.prints_missing:
            return batch.values
        target, schema = self.target, batch.schema
        # In a column of text or lists, `{% if name %}` asks on purpose whether there is a value.
        on_purpose = any(
            not pa.types.is_primitive(schema.field(name).type)
            for name in target.truth_tested.intersection(schema.names)
        )
        self._tested_labels = target.names if target.only_tested and not on_purpose else frozenset()
        # A test set is often published without its label column.
        if self.keeps_unlabelled and (absent := target.names.difference(schema.names)):
            return [dict.fromkeys(absent, NULL) | row for row in batch.filled]
        return batch.filled

    def render(self, batch: RowBatch) -> Rendered:
        rendered = self._render(batch, Rendered(), _raise, with_text=True)
        if batch.hides_separators and not self.shape:
            _reveal_separators(rendered)
        if self.prompt.speech:
            from .speech_marker import reveal_marker

            for index, number in enumerate(rendered.rows):
                rendered.inputs[index], start = reveal_marker(
                    rendered.inputs[index], rendered.targets[index], self.prompt.template, number
                )
                rendered.markers.append(start)
        return rendered

    def decide(self, batch: RowBatch) -> Rendered:
        """What becomes of each row. It goes on past a row that fails, and may leave out text."""
        rendered = Rendered()
        return self._render(batch, rendered, lambda row, _: rendered.failed.append(row), False)

    def _render(
        self, batch: RowBatch, rendered: Rendered, fail: OnFailure, with_text: bool
    ) -> Rendered:
        rows: Iterable[tuple[int, dict[str, Any]]]
        rows = zip(batch.numbers, self._rows_of(batch), strict=True)
        if self.filters:
            rows = compress(rows, self._filter(batch, rendered, fail).tolist())
        draws = self._draws
        for number, row in rows:
            draws.row, draws.generator = number, None
            try:
                if self.shape:
                    self._shape_reader.add(number, row, rendered, with_text)
                else:
                    self._render_row(number, row, rendered)
            except PromptmixError:
                raise
            except Exception as error:
                if self._excuses_failure(row):
                    rendered.dropped_rows["unlabelled"].append(number)
                else:
                    fail(number, self._explain(error, number, batch.columns))
        return rendered

    def _filter(self, batch: RowBatch, rendered: Rendered, fail: OnFailure) -> np.ndarray:
        """The mask of the rows that pass every filter."""
        numbers = np.asarray(batch.numbers, np.int64)
        wanted = np.ones(len(numbers), bool)
        for row_filter in self.filters:
            if (dropped := row_filter.drops(batch, wanted, fail)).any():
                rendered.dropped_rows[row_filter.reason] += numbers[dropped].tolist()
                wanted &= ~dropped
        return wanted & ~np.isin(numbers, rendered.failed) if rendered.failed else wanted

    def input_of_changed_row(
        self, number: int, row: dict[str, Any], changed: dict[str, Any]
    ) -> str | None:
        """Renders the input for `changed`, using the draws and choices of `row`.

        None if it cannot.
        """
        draws = self._draws
        if not self.prompt.prints_missing:
            absent = dict.fromkeys(self.target.names if self.keeps_unlabelled else (), NULL)
            row, changed = absent | fill_nulls(row), absent | fill_nulls(changed)

        def run(values: dict[str, Any]) -> tuple[list[str], list[int]]:
            draws.row, draws.generator, draws.sizes = number, None, []
            choices = split_items(self._choices.run(row)) if self._choices else self._fixed_choices
            return self._main.run(values, choices).split(SEPARATOR), draws.sizes

        try:
            parts, sizes = run(changed)
        except PromptmixError:
            raise
        except Exception:
            return None  # The template looks for something that the change took away.
        if sizes and sizes != run(row)[1]:
            return None  # The change altered a draw, so the target would differ.
        return reveal_separators(parts[0].strip()) if self._has_target(parts) else None

    def _render_row(self, number: int, row: dict[str, Any], rendered: Rendered) -> None:
        choices = split_items(self._choices.run(row)) if self._choices else self._fixed_choices
        main, picker = self._main, self.picker
        picker.outside = None
        parts = main.run(row, choices).split(SEPARATOR)
        if picker.outside and not self._is_unlabelled(row):
            rendered.outside[number] = picker.outside
        if not (has_target := self._has_target(parts)) or not (inputs := parts[0].strip()):
            reason = "empty_input" if has_target else _drop_reason(parts)
            rendered.dropped_rows[reason].append(number)
            return
        several = _targets(parts) if len(parts) > 2 else None
        target = several[0] if several else parts[1].strip()
        if not target or (self.unlabelled and self._is_unlabelled(row)):
            target = NO_LABEL
        tested = self._tested_labels
        if target in self._no_targets or (tested and all(row.get(n, NULL) is NULL for n in tested)):
            if not self.keeps_unlabelled:
                rendered.dropped_rows["unlabelled"].append(number)
                return
            target = NO_LABEL

        references = several if several and target is not NO_LABEL else [target]
        if target is not NO_LABEL and (choices or self._references):
            if main.cut and any("..." in text for text in references):
                references = self._unclipped_targets(row)
            if self._references:
                listed = split_items(self._references.run(row, choices))
                # Use the references only if the target is among them. A prompt that asks for
                # something else, such as the question, keeps its own target.
                if references[0] in listed:
                    references = [text for text in dict.fromkeys(listed + references) if text]
        if self._group:
            rendered.groups.append(self._group.run(row))
        if self._references or self.prompt.several_targets:
            rendered.references.append(references)
        if choices:
            if self._choices and not self.prompt.prints_missing and "" in choices:
                # A row with fewer options than the template has columns for.
                choices = list(filter(None, choices)) or choices
            rendered.choices.append(choices)
            known = self._fixed_gold.get(references[0]) if len(references) == 1 else None
            rendered.gold.append(known or _gold(choices, references))
        rendered.rows.append(number)
        rendered.inputs.append(inputs)
        rendered.targets.append(target)
        if main.cut:
            rendered.cuts[number] = main.cut
        null = main.printed_null or (self._choices and self._choices.printed_null)
        if null and "none" in f"{inputs}{target}".casefold():
            rendered.nulls.append(number)

    def _has_target(self, parts: list[str]) -> bool:
        return len(parts) == 2 or (len(parts) > 2 and self.prompt.several_targets)

    def _excuses_failure(self, row: dict[str, Any]) -> bool:
        """Whether the template may fail on the row because it has no label."""
        names = self.target.names
        return self._is_unlabelled(row) or (bool(names) and all(row.get(n) is NULL for n in names))

    def _is_unlabelled(self, row: dict[str, Any]) -> bool:
        for column, value in self.unlabelled:  # noqa: SIM110 (a generator costs more, per row)
            if row.get(column) == value:
                return True
        return False

    def _unclipped_targets(self, row: dict[str, Any]) -> list[str]:
        self._draws.generator = None  # Repeats the row's draws.
        choices = split_items(self._choices.run(row)) if self._choices else self._fixed_choices
        parts = self._unclipped.run(row, choices).split(SEPARATOR)
        return _targets(parts) if self.prompt.several_targets else [parts[-1].strip()]

    @cached_property
    def _unclipped(self) -> Program:
        return self._compile(self.prompt.template.jinja, self._describe_line, 0)

    def _compile(
        self, text: str, describe: Callable[[int], str], field_limit: int | None = None
    ) -> Program:
        program = Program(
            text,
            describe_line=describe,
            draws=self._draws,
            field_limit=field_limit,
            picker=self.picker,
            prints_missing=self.prompt.prints_missing,
        )
        self._programs.append(program)
        return program

    def _compile_optional(self, text: str | None, what: str) -> Program | None:
        if text is None:
            return None
        template = self.prompt.template
        place = f"{template.path}:{template.line}: the {what} of template {template.name!r}"
        return self._compile(text, lambda _: place)

    def _describe_line(self, line: int) -> str:
        template = self.prompt.template
        if template.keeps_lines:
            return f"{template.path}:{template.line + line - 1}: template {template.name!r}"
        within = f" (line {line} of its text)" if "\n" in template.jinja.strip() else ""
        return f"{template.path}:{template.line}: template {template.name!r}{within}"

    def _explain(self, error: Exception, number: int, columns: Sequence[str]) -> Exception:
        if isinstance(error, TaskFileError):
            template = self.prompt.template
            return TemplateError(
                f"{template.path}:{template.line}: the shape {self.prompt.shape!r} fails on row "
                f"{number} (counted from 0): {error}. Correct the task file."
            )
        for program in self._programs:
            if (line := program.failed_line(error)) is None:
                continue
            fix = "Correct the row, or guard the expression with {% if %}."
            if isinstance(error, SecurityError | RecursionError | OverflowError | MemoryError):
                fix = "Templates may not do that: simplify this one."
            if isinstance(error, TypeError) and line in program.bare_arithmetic_lines:
                fix = "Put arithmetic in parentheses, as in {{ (n + 1) }}."
            if isinstance(error, UnclearLabelError):
                fix = (
                    "Write {{ label }} for a choice's text, or {{ answer_choices[label | int] }} "
                    "for a position."
                )
            read = program.free_names
            if missing := sorted(read - {*match_columns(read, columns), "answer_choices"}):
                fix = f"The data has no column {missing[0]!r}. {suggest(missing[0], columns)}"
            return TemplateError(
                f"{program.describe_line(line)} fails on row {number} (counted from 0): "
                f"{str(error).rstrip('.') or type(error).__name__}. {fix}"
            )
        return error


def _raise(_: int, error: Exception) -> None:
    raise error from None


def _targets(parts: list[str]) -> list[str]:
    return [text for part in parts[1:] if (text := part.strip())]


def _gold(choices: Sequence[str], references: list[str]) -> list[int]:
    return [index for index, choice in enumerate(choices) if choice in references]


def _drop_reason(parts: list[str]) -> str:
    if len(parts) > 2:
        return "too_many_separators"
    return "no_separator" if parts[0].strip() else "skipped_by_template"


def _reveal_separators(rendered: Rendered) -> None:
    for texts in (rendered.inputs, rendered.targets, rendered.groups):
        texts[:] = map(reveal_separators, texts)
    for lists in (rendered.choices, rendered.references):
        lists[:] = (list(map(reveal_separators, texts)) for texts in lists)
