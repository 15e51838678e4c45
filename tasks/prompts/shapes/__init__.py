"""Ready-made tasks for rows of a known shape, which need no template."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..conversation import Conversation
from ..prompt import NATURAL_INSTRUCTIONS
from . import messages, natural_instructions, pairs

Row = Mapping[str, Any]
Reader = Callable[[Row], tuple[Conversation, set[str]]]
# Why a shape drops a row.
MALFORMED = messages.MALFORMED | pairs.MALFORMED_PAIRS


@dataclass(frozen=True)
class Shape:
    # Each gives the dataset a task, as a template's name does.
    tasks: tuple[str, ...]
    # The data needs all columns of one of the `layouts`, and may have the `others`.
    layouts: tuple[tuple[str, ...], ...]
    others: tuple[str, ...]
    # Gives a row's conversation and the keys of `IGNORED` that apply. Raises `MalformedError`.
    read: Reader
    metrics: tuple[str, ...]
    # In the fingerprint. Raise it when a row would give another example.
    version: int = 1

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that it may read."""
        return (*(name for layout in self.layouts for name in layout), *self.others)

    def layout_in(self, columns: Sequence[str]) -> tuple[str, ...] | None:
        """The first layout that data with these columns has."""
        from ..rows import match_columns  # It imports Arrow, which a plan does not need.

        whole = (each for each in self.layouts if len(match_columns(each, columns)) == len(each))
        return next(whole, None)


def _one_exchange(read: Callable[[Row], tuple[str, str]]) -> Reader:
    return lambda row: (Conversation.of_pair(*read(row)), set())


def _bare_instance(row: Row) -> tuple[str, str]:
    """Reads just enough to know if the row is kept. The renderer adds definition and examples."""
    first, *_ = natural_instructions.read_outputs(row) or [""]
    return pairs.text_of(row["input"]), first


SHAPES = {
    "messages": Shape(
        tasks=("messages",),
        layouts=tuple((name,) for name in messages.TURN_COLUMNS),
        others=messages.OTHER_COLUMNS,
        read=messages.read_conversation,
        metrics=("ROUGE",),
    ),
    "alpaca": Shape(
        tasks=("alpaca",),
        layouts=(("instruction", "output"),),
        others=("input",),
        read=_one_exchange(pairs.read_alpaca),
        metrics=("ROUGE",),
    ),
    "pairs": Shape(
        tasks=("pairs",),
        layouts=pairs.PAIR_COLUMNS,
        others=(),
        read=_one_exchange(pairs.read_pair),
        metrics=("ROUGE",),
    ),
    NATURAL_INSTRUCTIONS: Shape(
        tasks=tuple(natural_instructions.TASK_COLUMNS),
        layouts=(("Definition", *natural_instructions.INSTANCE_COLUMNS),),
        others=("Positive Examples", "Negative Examples"),
        read=_one_exchange(_bare_instance),
        metrics=("exact_match", "rougeL"),
    ),
}
