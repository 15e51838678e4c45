"""Rows to examples, for one prompt."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, repeat
from typing import Any

import pyarrow as pa
from jinja2.exceptions import SecurityError

from ..errors import PromptmixError, TemplateError, suggest
from .compiling import parse
from .conversation import Conversation
from .filters import RowDraws
from .labels import ChoicePicker, Labels, Outside, UnclearLabelError
from .messages import IGNORED, MalformedError
from .natural_instructions import (
    INSTANCE_COLUMNS,
    TASK_COLUMNS,
    TaskFileError,
    read_instance,
    read_outputs,
)
from .nulls import NULL, fill_nulls
from .program import Cut, Program
from .prompt import NATURAL_INSTRUCTIONS, NO_LABEL, SEPARATOR, Prompt, split_items
from .row_filter import RowFilter
from .rows import RowBatch, match_columns, reveal_separators
from .shapes import SHAPES, Shape
from .targets import TargetReads, target_reads

# What `Renderer.outcomes` gives for a row without an example.
DROPPED = -1
FAILED = -2


@dataclass
class Rendered:
    """Examples as parallel lists; the last six stay empty for a prompt that has no such thing.

    Rows read equal examples plus `dropped`.
    """

    rows: list[int] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    choices: list[list[str]] = field(default_factory=list)
    gold: list[list[int]] = field(default_factory=list)
    references: list[list[str]] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    # Where in each input the speech marker starts.
    markers: list[int] = field(default_factory=list)
    # For a dataset of conversations. `inputs` and `targets` are then their plain text.
    conversations: list[Conversation] = field(default_factory=list)
    # The rows that give no example, by reason.
    dropped_rows: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    # By row, kept or not, a label that picks none of the answer choices.
    outside: dict[int, Outside] = field(default_factory=dict)
    # By row, the examples in which a field was cut to the prompt's limit.
    cuts: dict[int, Cut] = field(default_factory=dict)
    # The rows whose example shows a missing value as the word None.
    nulls: list[int] = field(default_factory=list)
    # For keys of `messages.IGNORED`, the rows whose example lacks something for that reason.
    ignored: dict[str, list[int]] = field(default_factory=dict)

    @property
    def dropped(self) -> Counter[str]:
        return Counter({reason: len(rows) for reason, rows in self.dropped_rows.items()})

    @property
    def clipped(self) -> int:
        return len(self.cuts)


class Renderer:
    """Compiles a prompt once. It keeps state between rows, so each thread needs its own."""

    def __init__(self, prompt: Prompt, labels: Labels = Labels()) -> None:  # noqa: B008 (frozen)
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
        self.target = TargetReads()
        if not prompt.prints_missing:
            self.target = target_reads(parse(self.jinja), self._main.free_names)
        # If all of these are null, the row has no label. They depend on the batch's types.
        self._tested_labels: frozenset[str] = frozenset()
        # If the template never reads the label column, its target is valid on unlabelled rows too.
        self.unlabelled = [(column, value) for column, value in marks if column in names]
        self.names = frozenset[str]().union(*(program.names for program in self._programs))
        self.shape = SHAPES[prompt.shape] if prompt.shape else None
        if self.shape:
            self.names = frozenset(self.shape.columns)
        # The variables that differ between rows. Only these are searched for overlap.
        self.own_names = self.names
        if prompt.shape == NATURAL_INSTRUCTIONS:
            # The definition and the examples repeat in every row, and are most of its bytes.
            self.names = frozenset(TASK_COLUMNS[template.name])
            self.own_names = frozenset(INSTANCE_COLUMNS)
        # The variables that `outcomes` needs, to decide whether a row is kept.
        self.deciding_names = self.own_names
        self.row_filter = RowFilter(prompt) if prompt.where else None
        if self.row_filter:
            self.names |= self.row_filter.names
            self.deciding_names |= self.row_filter.names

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

    def rows_of(self, batch: RowBatch) -> list[dict[str, Any]]:
        """The batch's rows, as this prompt reads them."""
        if self.prompt.prints_missing:
            return batch.written if self.shape else batch.values
        if self.shape:
            return batch.written
        target, schema = self.target, batch.table.schema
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

    def render(self, batch: RowBatch, left_out: Container[int] = ()) -> Rendered:
        rendered = Rendered()
        draws = self._draws
        rows = self.rows_of(batch)
        if self.row_filter:
            self.row_filter.check_columns(batch.columns)
        for number, row, written in zip(batch.numbers, rows, batch.written, strict=True):
            if number in left_out:
                rendered.dropped_rows["left_out"].append(number)
                continue
            if self.row_filter and not self.row_filter.keeps(number, written):
                rendered.dropped_rows["filtered"].append(number)
                continue
            draws.row, draws.generator = number, None
            try:
                self._render_row(number, row, rendered)
            except PromptmixError:
                raise
            except Exception as error:
                if not self._excuses_failure(row):
                    raise self._explain(error, number, batch.columns) from None
                rendered.dropped_rows["unlabelled"].append(number)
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

    def outcomes(
        self, batch: RowBatch, left_out: Container[int] = (), wanted: Iterable[bool] | None = None
    ) -> Iterator[int]:
        """For each `wanted` row: how many choices its example has, `DROPPED` or `FAILED`.

        A conversation has no choices. It gives a bit for each key of `IGNORED` that applies.
        """
        if self.row_filter:
            self.row_filter.check_columns(batch.columns)
        rendered, draws = Rendered(), self._draws
        rows = zip(batch.numbers, self.rows_of(batch), batch.written, strict=True)
        for number, row, written in compress(rows, repeat(True) if wanted is None else wanted):
            try:
                if number in left_out or (
                    self.row_filter and not self.row_filter.keeps(number, written)
                ):
                    yield DROPPED
                    continue
            except TemplateError:
                yield FAILED
                continue
            if self.shape:
                yield self._outcome(self.shape, written)
                continue
            draws.row, draws.generator = number, None
            before = len(rendered.rows)
            try:
                self._render_row(number, row, rendered)
            except PromptmixError:
                raise
            except Exception:
                yield DROPPED if self._excuses_failure(row) else FAILED
                continue
            if len(rendered.rows) == before:
                yield DROPPED
            else:
                yield len(rendered.choices[-1]) if rendered.choices else 0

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
        if self.shape:
            try:
                self._read_row(self.shape, number, row, rendered)
            except MalformedError as error:
                rendered.dropped_rows[error.reason].append(number)
            return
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
        if not self.prompt.prints_missing and self._lacks_target(target, row):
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

    def _read_row(self, shape: Shape, number: int, row: dict[str, Any], rendered: Rendered) -> None:
        if self.prompt.shape == NATURAL_INSTRUCTIONS:
            outputs = self._shape_targets(read_outputs(self._without_nan(row)))
            inputs = read_instance(row, self.prompt.template.name).text()
            target = self._draws.draw(outputs) if len(outputs) > 1 else outputs[0]
            rendered.references.append(outputs)
        else:
            conversation, ignored = shape.read(self._without_nan(row))
            inputs, target = conversation.plain_input(), conversation.plain_answer()
            if self.prompt.shape == "messages":
                rendered.conversations.append(conversation)
            else:
                [target] = self._shape_targets([target])
            for reason in ignored:
                rendered.ignored.setdefault(reason, []).append(number)
        rendered.rows.append(number)
        rendered.inputs.append(inputs)
        rendered.targets.append(target)

    def _without_nan(self, row: dict[str, Any]) -> dict[str, Any]:
        if self.prompt.prints_missing or float not in map(type, row.values()):
            return row
        return {name: None if value != value else value for name, value in row.items()}

    def _shape_targets(self, texts: list[str]) -> list[str]:
        """Those that are not blank. P3 writes `NO_LABEL` in its test sets."""
        blank = ("",) if self.prompt.prints_missing else ("", NO_LABEL)
        if texts := [text for text in texts if text.strip() not in blank]:
            return texts
        if self.prompt.prints_missing or not self.keeps_unlabelled:
            raise MalformedError("no_target")
        return [NO_LABEL]

    def _outcome(self, shape: Shape, row: dict[str, Any]) -> int:
        try:
            conversation, ignored = shape.read(self._without_nan(row))
            if self.prompt.shape != "messages":
                self._shape_targets([conversation.plain_answer()])
        except MalformedError:
            return DROPPED
        return sum(1 << bit for bit, reason in enumerate(IGNORED) if reason in ignored)

    def _lacks_target(self, target: str, row: dict[str, Any]) -> bool:
        if target == NO_LABEL or target == self.target.bare_text:
            return True
        tested = self._tested_labels
        return bool(tested) and all(row.get(name, NULL) is NULL for name in tested)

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
