"""A row's answer choices as the list that `{{ options }}` prints: their order, and their marks."""

import hashlib
import json
from dataclasses import dataclass
from string import ascii_uppercase

from .prompt import Prompt


@dataclass
class Options:
    texts: list[str]
    # Such as "A" or "1". A list with dashes has none.
    marks: list[str]

    def __str__(self) -> str:
        signs = [f"{mark}." for mark in self.marks] or ["-"] * len(self.texts)
        return "\n".join(map(" ".join, zip(signs, self.texts, strict=True)))


class OptionLister:
    """Its draws depend on the seed, the task and the row, and move none of the template's own."""

    def __init__(self, prompt: Prompt) -> None:
        template = prompt.template
        self._key = json.dumps(["options", prompt.seed, *prompt.dataset_key, template.name])
        self._shuffles, self._order = template.shuffle_choices, prompt.order
        self.styles = [template.options]
        if template.options == "random":
            self.styles = ["letters", "numbers", *["dashes"] * (template.answer != "mark")]

    def style(self, row: int) -> str:
        count = len(self.styles)
        return self.styles[self._draws(f"style {row}", 1)[0] % count if count > 1 else 0]

    def options(self, row: int, choices: list[str]) -> Options:
        count = len(choices)
        # Successive orders rotate the list, so that every choice comes to every place.
        shuffle, turn = divmod(self._order, count)
        if self._shuffles or shuffle:
            draws = self._draws(f"{row} {shuffle}", count)
            choices = [choice for _, choice in sorted(zip(draws, choices, strict=True))]
        style = self.style(row)
        numbers = () if style == "dashes" else range(1, count + 1)
        marks = [_letter(number) if style == "letters" else str(number) for number in numbers]
        return Options(choices[turn:] + choices[:turn], marks)

    def _draws(self, what: str, count: int) -> list[int]:
        digest = hashlib.shake_128(f"{self._key}{what}".encode()).digest(8 * count)
        return [int.from_bytes(digest[at : at + 8], "little") for at in range(0, len(digest), 8)]


def _letter(number: int) -> str:
    """From 1, as a spreadsheet names its columns: A to Z, then AA."""
    before, last = divmod(number - 1, len(ascii_uppercase))
    return (_letter(before) if before else "") + ascii_uppercase[last]
