"""What is known to be right for one example."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...prompts.prompt import NO_LABEL

_MARK = re.compile(r"(?<![^\s(])([A-Za-z]|\d\d?)[.):] +")


@dataclass(frozen=True)
class Truth:
    """What counts as right for one example.

    Args:
        references: Every right answer. An unlabelled example has none, and is not scored.
        choices: The answer choices, if it has any.
        gold: The positions of the right choices. A labelled example may have none.
        group: A key shared by the examples that a metric scores together.
        option_texts: If the input lists the choices as options, the text of each.
        option_marks: Their letters or numbers in that list.
    """

    references: tuple[str, ...]
    choices: tuple[str, ...] = ()
    gold: frozenset[int] = frozenset()
    group: str | None = None
    option_texts: tuple[str, ...] = ()
    option_marks: tuple[str, ...] = ()

    @classmethod
    def from_example(cls, example: Mapping[str, Any]) -> "Truth":
        """Reads the truth from an example.

        Args:
            example: A row of the store, or a seqio example of a text task. It needs
                `targets_pretokenized`, and may have `answer_choices`, `gold`, `references`,
                `group`, and `option_texts` and `option_marks` or else `inputs_pretokenized`.
        """
        target = _text(example["targets_pretokenized"])
        choices, references, *options = (
            tuple(map(_text, example.get(name, ())))
            for name in ("answer_choices", "references", "option_texts", "option_marks")
        )
        if choices and "option_texts" not in example:
            options = _listed(_text(example.get("inputs_pretokenized", "")), choices)
        group = _text(example["group"]) if "group" in example else None
        if target == NO_LABEL:
            return cls((), choices, frozenset(), group, *options)
        references = references or (target,)
        gold = example.get("gold")
        if gold is None:
            gold = (index for index, choice in enumerate(choices) if choice in references)
        return cls(references, choices, frozenset(map(int, gold)), group, *options)


def _listed(inputs: str, choices: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The text and the mark of each choice, if the template lists them all in its own way."""
    _, *parts = _MARK.split(inputs)
    lines = (text.partition("\n")[0].rstrip(" (,;.?") for text in parts[1::2])
    # Of two lists, as after a demonstration, the last counts.
    texts = dict(zip(parts[::2], lines, strict=True))
    marks = {text: mark for mark, text in texts.items()}
    own = tuple(marks.get(choice.rstrip(".?"), "") for choice in choices)
    own = choices if texts.keys() >= set(choices) else own
    return [tuple(texts[mark] for mark in own), own] if all(own) else []


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
