"""What the label in `answer_choices[label]` picks."""

import re
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, Literal

from jinja2 import Undefined, pass_environment
from jinja2.environment import Environment

NUMBER = r"\s*\d{1,9}(\.0*)?\s*"
_is_number = re.compile(NUMBER).fullmatch

# How to read a text such as "2" that is one choice's text and another's position.
Reading = Literal["text", "position", "unclear"]
# What one text label shows: it is a choice's text ("word", or "number" if it is numeric but not a
# valid position), only a position, or could be "both". An integer label is a choice's text
# ("named", or "named elsewhere" if that is not the choice at its position), or it is "unnamed".
Clue = Literal["word", "number", "position", "both", "named", "named elsewhere", "unnamed"]
# A label that picks no choice, and the number of choices.
Outside = tuple[object, int]


@dataclass(frozen=True)
class Labels:
    """How a split's labels are read. No single row can tell, so `examples.labels` decides."""

    digits: Reading = "text"
    integers_name_choices: bool = False
    # Whether a row without a target gives an example, with the target `NO_LABEL`.
    keeps_unlabelled: bool = False


class UnclearLabelError(ValueError):
    pass


class _NoChoice(Undefined):
    """Reports when it is printed, since a template may also test for it."""

    __slots__ = ("_on_print",)

    def __init__(self, name: str, on_print: Callable[[], None]) -> None:
        super().__init__(name=name)
        self._on_print = on_print

    def __str__(self) -> str:
        self._on_print()
        return ""


class ChoicePicker:
    """A text is a choice in any letter case, or else a position. `labels` decides for numbers."""

    def __init__(self, labels: Labels | None = None) -> None:
        self._labels = labels or Labels()
        # Set this to a set, to collect them from the labels seen.
        self.clues: set[Clue] | None = None
        # The last label that was outside the choices.
        self.outside: Outside | None = None

    def pick(self, choices: Any, label: Any) -> Any:
        if not isinstance(choices, list):
            return Undefined(name="answer_choices")
        if isinstance(label, str):
            return self._pick_by_text(choices, label)
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        if self.clues is not None and type(label) in (int, float):
            self._note_number(choices, label)
        if self._labels.integers_name_choices and str(label) in choices:
            return str(label)
        if isinstance(label, int) and -len(choices) <= label < len(choices):
            if label < -1:
                self.outside = label, len(choices)
            return choices[label]
        return self._no_choice(f"answer_choices[{label!r}]", choices, label)

    @pass_environment
    def look_up(self, environment: Environment, choices: Any, index: Any) -> Any:
        """For `answer_choices[label - 1]` or `options[label]`, where a number is a position."""
        found = environment.getitem(choices, index)
        if type(choices) not in (list, tuple, dict, str):
            return found
        if isinstance(found, Undefined):
            return self._no_choice(f"answer_choices[{index!r}]", choices, index)
        if isinstance(index, int) and index < 0 and not isinstance(choices, dict):
            self.outside = index, len(choices)
        return found

    def _no_choice(self, name: str, choices: Sized, label: Any) -> Undefined:
        is_missing = label is None or label != label or isinstance(label, Undefined)
        if is_missing or not str(label).strip():
            return Undefined(name=name)
        return _NoChoice(name, lambda: setattr(self, "outside", (label, len(choices))))

    def _note(self, clue: Clue) -> None:
        if self.clues is not None:
            self.clues.add(clue)

    def _note_number(self, choices: list[str], label: float) -> None:
        if str(label) in choices:
            self._note("named" if choices.index(str(label)) == label else "named elsewhere")
        elif label >= 0:  # A negative one marks a row without a label.
            self._note("unnamed")

    def _pick_by_text(self, choices: list[str], label: str) -> Any:
        wanted = label.strip().casefold()
        same = [choice for choice in choices if choice.casefold() == wanted]
        named = label if label in same else next(iter(same), None)
        if not _is_number(label):
            if named is None:
                return self._no_choice(label, choices, label)
            self._note("word")
            return named
        position = int(float(label))
        if position >= len(choices):
            if named is None:
                return self._no_choice(f"answer_choices[{position}]", choices, label)
            self._note("number")
            return named
        if named is None:
            self._note("position")
        elif named != choices[position]:
            self._note("both")
            if self._labels.digits == "unclear":
                raise UnclearLabelError(
                    f"the label {label!r} could be the choice {named!r} or the position of "
                    f"{choices[position]!r}, and other rows have labels of both kinds"
                )
            if self._labels.digits == "text":
                return named
        return choices[position]


class MarkPicker(ChoicePicker):
    """Gives the picked choice's mark in place of its text."""

    marks: Mapping[str, str] = {}

    def pick(self, choices: Any, label: Any) -> Any:
        return self._mark(super().pick(choices, label))

    @pass_environment
    def look_up(self, environment: Environment, choices: Any, index: Any) -> Any:
        return self._mark(super().look_up(environment, choices, index))

    def _mark(self, found: Any) -> Any:
        return self.marks.get(str(found).strip(), found)
