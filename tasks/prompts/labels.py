"""What the label in `answer_choices[label]` picks."""

import re
from typing import Any, Literal

from jinja2 import Undefined

NUMBER = r"\s*\d{1,9}(\.0*)?\s*"
_is_number = re.compile(NUMBER).fullmatch

# How to read a text such as "2" that is one choice's text and another's position.
Reading = Literal["text", "position", "unclear"]
# What one text label shows: it is a choice's text ("word", or "number" if it is numeric but not a
# valid position), only a position, or could be "both".
Clue = Literal["word", "number", "position", "both"]


class UnclearLabelError(ValueError):
    pass


class ChoicePicker:
    """Integers are positions. A text is a choice in any letter case, or else a position."""

    def __init__(self, reading: Reading = "text") -> None:
        self._reading = reading
        # Collected from the labels seen so far.
        self.clues: set[Clue] = set()
        # Set this to a list to record each integer label with its choices.
        self.integers: list[tuple[int, list[str]]] | None = None

    def pick(self, choices: Any, label: Any) -> Any:
        if not isinstance(choices, list):
            return Undefined(name="answer_choices")
        if isinstance(label, str):
            return self._pick_by_text(choices, label)
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        if self.integers is not None and type(label) is int:
            self.integers.append((label, choices))
        if isinstance(label, int) and -len(choices) <= label < len(choices):
            return choices[label]
        return Undefined(name=f"answer_choices[{label!r}]")

    def _pick_by_text(self, choices: list[str], label: str) -> Any:
        wanted = label.strip().casefold()
        same = [choice for choice in choices if choice.casefold() == wanted]
        named = label if label in same else next(iter(same), None)
        if not _is_number(label):
            if named is None:
                return Undefined(name=label)
            self.clues.add("word")
            return named
        position = int(float(label))
        if position >= len(choices):
            if named is None:
                return Undefined(name=f"answer_choices[{position}]")
            self.clues.add("number")
            return named
        if named is None:
            self.clues.add("position")
        elif named != choices[position]:
            self.clues.add("both")
            if self._reading == "unclear":
                raise UnclearLabelError(
                    f"the label {label!r} could be the choice {named!r} or the position of "
                    f"{choices[position]!r}, and other rows have labels of both kinds"
                )
            if self._reading == "text":
                return named
        return choices[position]
