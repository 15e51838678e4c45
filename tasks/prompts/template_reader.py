"""Rows to examples, through a Jinja template."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, cast

import pyarrow as pa
from jinja2.exceptions import SecurityError

from ..system.errors import PromptmixError, TemplateError, suggest
from .fields import Fields
from .jinja.compiling import parse
from .jinja.filters import RowDraws
from .jinja.labels import ChoicePicker, Labels, MarkPicker, UnclearLabelError
from .jinja.nulls import NULL, NullSandbox, fill_nulls
from .jinja.program import Program
from .jinja.sandbox import Sandbox
from .jinja.targets import HOLE, StandInSandbox, has_blank, target_names
from .options import OptionLister, Options
from .prompt import NO_LABEL, SEPARATOR, Prompt, split_items
from .rendered import Rendered
from .rows import RowBatch, hide_separators, match_columns, reveal_separators


class TemplateReader:
    def __init__(self, prompt: Prompt, labels: Labels, draws: RowDraws) -> None:
        self.prompt, self.labels, self._draws = prompt, labels, draws
        self.keeps_unlabelled = labels.keeps_unlabelled or prompt.prints_missing
        self.picker, self._marker = ChoicePicker(labels), MarkPicker(labels)
        template, answers = prompt.template, prompt.answers
        self._programs: list[Program] = []
        self._jinja = template.jinja
        if prompt.speech:
            from ..speech.markers import HIDDEN_MARKER, MARKER

            self._jinja = template.jinja.replace(MARKER, HIDDEN_MARKER)
        self._main = self._compile(self._jinja, self._describe_line, prompt.field_limit)
        self._lister = OptionLister(prompt) if template.options else None
        fixed = prompt.written_choices
        self._fixed: dict[str, Any] = {} if fixed is None else {"answer_choices": list(fixed)}
        self._fixed_gold = {x: _gold(fixed or (), [x]) for x in prompt.fixed_choices or ()}
        self._choices = (
            None if fixed else self._compile_optional(template.answer_choices, "answer_choices")
        )
        # Without the variables that only the references and the group read.
        names = self._names()
        self._references = self._compile_optional(answers.references, "references setting")
        self._group = self._compile_optional(answers.group, "group setting")

        marks = answers.unlabelled
        if marks is None:
            is_a_choice = labels.integers_name_choices and "-1" in (fixed or ())
            class_columns = () if is_a_choice else sorted(self._main.compiled.class_columns)
            marks = tuple((column, -1) for column in class_columns)
        self.target_names = frozenset[str]()
        if not prompt.prints_missing:
            read = self._main.compiled.free_names.difference(prompt.provided_names)
            self.target_names = read & target_names(parse(self._jinja))
        # A test set is often published without its label column.
        absent = self.target_names - self._main.compiled.optional_names
        self._absent = dict.fromkeys(absent if self.keeps_unlabelled else (), NULL)
        # The columns in which `{% if name %}` asks on purpose whether there is a value.
        self._not_flags = set[str]()
        # If the template never reads the label column, its target is valid on unlabelled rows too.
        self.unlabelled = [(column, value) for column, value in marks if column in names]
        self.names = self.own_names = self._names()

    def _names(self) -> frozenset[str]:
        return frozenset[str]().union(*(program.compiled.names for program in self._programs))

    def rows_of(self, batch: RowBatch) -> list[dict[str, Any]]:
        """The batch's rows, as this prompt reads them."""
        if self.prompt.prints_missing:
            return batch.values
        self._not_flags = {x.name for x in batch.schema if not pa.types.is_primitive(x.type)}
        if self._absent.keys() - set(batch.schema.names):
            return [self._absent | row for row in batch.filled]
        return batch.filled

    def reveal(self, batch: RowBatch, rendered: Rendered) -> None:
        """Puts back what was hidden while the template ran."""
        if batch.hides_separators:
            for texts in (rendered.inputs, rendered.targets, rendered.groups):
                texts[:] = map(reveal_separators, texts)
            for lists in (rendered.choices, rendered.references, rendered.option_texts):
                lists[:] = (list(map(reveal_separators, texts)) for texts in lists)
        if self.prompt.speech:
            self._reveal_markers(rendered)

    def _reveal_markers(self, rendered: Rendered) -> None:
        """A row has one clip, so its input must have one marker."""
        from ..speech.markers import HIDDEN_MARKER, MARKER

        template = self.prompt.template
        for index, inputs in enumerate(rendered.inputs):
            count, in_target = inputs.count(HIDDEN_MARKER), HIDDEN_MARKER in rendered.targets[index]
            if count != 1 or in_target:
                found = f"{MARKER} in the target" if in_target else f"{count} {MARKER} markers"
                raise TemplateError(
                    f"{template.path}:{template.line}: template {template.name!r} gives {found} on "
                    f"row {rendered.rows[index]} (counted from 0), which has 1 clip. Write "
                    f"{MARKER} once, before |||."
                )
            rendered.markers.append(inputs.index(HIDDEN_MARKER))
            rendered.inputs[index] = inputs.replace(HIDDEN_MARKER, MARKER)

    def fields(self, number: int, written: dict[str, Any], hidden: dict[str, Any]) -> Fields:
        """What the row's input is rendered from. `hidden` is the row with its `|||` hidden."""

        def render(cut: dict[str, Any]) -> str | None:
            # Hidden after the cut, which could otherwise fall inside the stand-in for a separator.
            changed = cut if hidden is written else hide_separators(cut)
            return self._input_of_changed_row(number, hidden, changed)

        # The batch may hold other templates' columns too.
        return Fields(written, render, stages=[{n: hidden[n] for n in hidden if n in self.names}])

    def _input_of_changed_row(
        self, number: int, row: dict[str, Any], changed: dict[str, Any]
    ) -> str | None:
        """The input for `changed`, with the draws and choices of `row`. None if it has none."""
        draws = self._draws
        if not self.prompt.prints_missing:
            row, changed = self._absent | fill_nulls(row), self._absent | fill_nulls(changed)

        def run(values: dict[str, Any]) -> tuple[list[str], list[int]]:
            draws.start(number)
            draws.sizes = []
            return self._main.run(values, self._provided(row)).split(SEPARATOR), draws.sizes

        try:
            parts, sizes = run(changed)
        except PromptmixError:
            raise
        except Exception:
            return None  # The template looks for something that the change took away.
        if sizes and sizes != run(row)[1]:
            return None  # The change altered a draw, so the target would differ.
        return reveal_separators(parts[0].strip()) if self._has_target(parts) else None

    def add(self, number: int, row: dict[str, Any], rendered: Rendered) -> None:
        provided = self._provided(row) if self._choices or self._lister else self._fixed
        main, picker, choices = self._main, self.picker, provided.get("answer_choices")
        picker.outside = None
        parts = main.run(row, provided).split(SEPARATOR)
        if picker.outside and not self.is_marked(row):
            rendered.outside[number] = picker.outside
        if not (has_target := self._has_target(parts)) or not (inputs := parts[0].strip()):
            reason = "empty_input" if has_target else _drop_reason(parts)
            rendered.dropped_rows[reason].append(number)
            return
        references = _targets(parts) if len(parts) > 2 else [parts[1].strip()]
        if self._may_lack_label(row, choices):
            references = self._whole_targets(row, parts)
        target = references[0] if references else ""
        if not target or target == NO_LABEL or (self.unlabelled and self.is_marked(row)):
            if not self.keeps_unlabelled:
                rendered.dropped_rows["unlabelled"].append(number)
                return
            target, references = NO_LABEL, [NO_LABEL]
        if target is not NO_LABEL and (choices or self._references):
            if main.cut and any("..." in text for text in references):
                references = self._targets_again(row, {})
            if self._references:
                unlisted = {"answer_choices": choices} if choices else None
                listed = split_items(self._references.run(row, unlisted))
                # Use the references only if the target is among them. A prompt that asks for
                # something else, such as the question, keeps its own target.
                if references[0] in listed:
                    references = [text for text in dict.fromkeys(listed + references) if text]
        if options := provided.get("options"):
            choices, gold = options.texts, _gold(options.texts, references)
            if self.prompt.template.answer == "mark":
                choices = options.marks
                if target is not NO_LABEL:
                    references = self._marked(references, options, row)
                    if not references:
                        rendered.outside[number] = target, len(choices)
                        rendered.dropped_rows["unlabelled"].append(number)
                        return
                    target = references[0]
            rendered.option_texts.append(options.texts)
            rendered.option_marks.append(options.marks)
        elif choices:
            choices = self._present(choices) if self._choices and "" in choices else choices
            known = self._fixed_gold.get(references[0]) if len(references) == 1 else None
            gold = known or _gold(choices, references)
        if choices:
            rendered.choices.append(choices)
            rendered.gold.append(gold)
        if self._group:
            rendered.groups.append(self._group.run(row))
        if self._references or self.prompt.several_targets:
            rendered.references.append(references)
        rendered.rows.append(number)
        rendered.inputs.append(inputs)
        rendered.targets.append(target)
        if main.cut:
            rendered.cuts[number] = main.cut

    decide = add

    def _provided(self, row: dict[str, Any]) -> dict[str, Any]:
        """The template's own variables. `answer_choices` keeps the order that labels refer to."""
        provided = self._fixed
        if self._choices:
            provided = {"answer_choices": split_items(self._choices.run(row))}
        if not self._lister:
            return provided
        choices = self._present(provided["answer_choices"])
        return provided | {"options": self._lister.options(self._draws.row, choices)}

    def _present(self, choices: list[str]) -> list[str]:
        """A row may have fewer options than the template has columns for."""
        return choices if self.prompt.prints_missing else list(filter(None, choices)) or choices

    def _marked(self, targets: list[str], options: Options, row: dict[str, Any]) -> list[str]:
        """The targets with a mark for each choice. Empty if they name no choice."""
        marks = dict(zip(options.texts, options.marks, strict=True))
        if targets[0] in marks:
            return [marks[text] for text in targets if text in marks]
        # A longer target, as "{{ why }} So: {{ answer_choices[label] }}", is rendered again.
        marked = self._targets_again(row, marks)
        return marked if marked[0] != targets[0] else []

    def _may_lack_label(self, row: dict[str, Any], choices: list[str] | None) -> bool:
        if not isinstance(sandbox := self._main.sandbox, NullSandbox):
            return False
        met_undefined, sandbox.met_undefined = sandbox.met_undefined, False
        if met_undefined or self.picker.outside or (choices and "" in choices):
            return True
        return any(map(has_blank, map(row.get, self.target_names)))

    def _whole_targets(self, row: dict[str, Any], parts: list[str]) -> list[str]:
        """Those of the targets in `parts` that neither print a missing value nor depend on one."""
        denied, agreed = self._with_stand_ins(row)
        targets = [part.strip() for part in parts[1:]]
        if denied is None or agreed is None:  # The template only tolerates a real null.
            return _targets(parts)
        if agreed:  # A hole there is that of an optional field, as in `{{ count or 0 }}`.
            is_picked = agreed != denied and HOLE not in "".join(agreed)
        else:  # A condition let the row pass. It is the label if nothing else makes the target.
            is_picked = all(row.get(name) is NULL for name in self.target_names)
        pairs = zip_longest(targets, denied, fillvalue="")
        return [] if is_picked else [text for text, tried in pairs if text and HOLE not in tried]

    def _with_stand_ins(self, row: dict[str, Any]) -> Iterator[list[str] | None]:
        """The targets if stand-ins deny every comparison, then if they agree. None if it fails."""
        program = self._standing_in
        sandbox = cast(StandInSandbox, program.sandbox)
        names = self.target_names & row.keys()
        for agrees in (False, True):
            sandbox.agrees = agrees
            changed = {x: sandbox.stand_in(row[x], is_flag=x not in self._not_flags) for x in names}
            try:
                self._draws.generator = None  # Repeats the row's draws.
                parts = program.run(row | changed, self._provided(row)).split(SEPARATOR)
            except Exception:
                yield None
            else:
                yield [part.strip() for part in parts[1:]]

    def _has_target(self, parts: list[str]) -> bool:
        return len(parts) == 2 or (len(parts) > 2 and self.prompt.several_targets)

    def is_marked(self, row: dict[str, Any]) -> bool:
        """Whether a value such as -1 marks the row as unlabelled."""
        for column, value in self.unlabelled:  # noqa: SIM110 (a generator costs more, per row)
            if row.get(column) == value:
                return True
        return False

    def _targets_again(self, row: dict[str, Any], marks: dict[str, str]) -> list[str]:
        """With no field cut, and with `marks` for the choices that a label picks."""
        self._draws.generator, self._marker.marks = None, marks  # Repeats the row's draws.
        parts = self._unclipped.run(row, self._provided(row)).split(SEPARATOR)
        return _targets(parts) if self.prompt.several_targets else [parts[-1].strip()]

    @cached_property
    def _unclipped(self) -> Program:
        return self._variant(type(self._main.sandbox))

    @cached_property
    def _standing_in(self) -> Program:
        return self._variant(StandInSandbox)

    def _variant(self, kind: type[Sandbox]) -> Program:
        """For rendering a row again: it cuts no field, and its picks are not noted."""
        return Program(self._jinja, self._describe_line, self._draws, 0, self._marker, kind)

    def _compile(
        self, text: str, describe: Callable[[int], str], field_limit: int | None = None
    ) -> Program:
        kind = Sandbox if self.prompt.prints_missing else NullSandbox
        self._programs.append(Program(text, describe, self._draws, field_limit, self.picker, kind))
        return self._programs[-1]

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

    def explain(
        self, error: Exception, number: int, row: dict[str, Any], columns: Sequence[str]
    ) -> Exception | None:
        """The error to show, or None if the template may fail because the row has no label."""
        if self.is_marked(row):
            return None
        if any(row.get(name) is NULL for name in self.target_names):
            denied, agreed = self._with_stand_ins(row)
            if denied is None or denied != agreed or HOLE in "".join(denied):
                return None
        for program in self._programs:
            if (line := program.failed_line(error)) is None:
                continue
            fix = "Correct the row, or guard the expression with {% if %}."
            if isinstance(error, SecurityError | RecursionError | OverflowError | MemoryError):
                fix = "Templates may not do that: simplify this one."
            if isinstance(error, TypeError) and line in program.compiled.bare_arithmetic_lines:
                fix = "Put arithmetic in parentheses, as in {{ (n + 1) }}."
            if isinstance(error, UnclearLabelError):
                fix = (
                    "Write {{ label }} for a choice's text, or {{ answer_choices[label | int] }} "
                    "for a position."
                )
            read = program.compiled.free_names.difference(self.prompt.provided_names)
            if missing := sorted(read - match_columns(read, columns).keys()):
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
