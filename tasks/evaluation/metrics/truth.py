"""What is known to be right for one example."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...prompts.prompt import NO_LABEL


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
                `group`, `option_texts` and `option_marks`.
        """
        target = _text(example["targets_pretokenized"])
        choices, references, *options = (
            tuple(map(_text, example.get(name, ())))
            for name in ("answer_choices", "references", "option_texts", "option_marks")
        )
        group = _text(example["group"]) if "group" in example else None
        if target == NO_LABEL:
            return cls((), choices, frozenset(), group, *options)
        references = references or (target,)
        gold = example.get("gold")
        if gold is None:
            gold = (index for index, choice in enumerate(choices) if choice in references)
        return cls(references, choices, frozenset(map(int, gold)), group, *options)


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
