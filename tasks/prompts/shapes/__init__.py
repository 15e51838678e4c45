"""Ready-made tasks for rows of a known shape, which need no template."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..conversation import Conversation
from ..prompt import NATURAL_INSTRUCTIONS, PLAIN_TEXT
from . import natural_instructions
from .messages import (
    COLUMNS,
    LAYOUTS,
    OTHER_COLUMNS,
    PROMPT_PARTS,
    TURN_LAYOUTS,
    Row,
    read_conversation,
)
from .text import read_text
from .turns import MalformedError, text_of

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Shape:
    # Each gives the dataset a task, as a template's name does.
    tasks: tuple[str, ...]
    # The data needs all columns of one of the `layouts`, and may have the `others`.
    layouts: tuple[tuple[str, ...], ...]
    others: tuple[str, ...]
    # Gives a row's input and target. None if its rows are always conversations.
    read_pair: Callable[[Row], tuple[str, str]] | None = None
    metrics: tuple[str, ...] = ("ROUGE",)
    # Whether its prompt may be turns, or come with a system text, a history or tools.
    takes_turns: bool = False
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

    def has_conversations(self, schema: "pa.Schema") -> bool:
        """Whether rows with these columns may be more than an input and a target."""
        from ...sources.json_columns import holds_objects
        from ..rows import match_columns

        if not self.takes_turns:
            return not self.read_pair
        found = match_columns(self.columns, schema.names)
        prompts = (schema.field(found[name]) for name, _ in self.layouts if name in found)
        has_parts = not found.keys().isdisjoint((*PROMPT_PARTS, "context"))
        return has_parts or any(holds_objects(column.type) for column in prompts)

    def read(self, row: Row, is_conversation: bool) -> tuple[Conversation, set[str]]:
        """Also gives the keys of `IGNORED` that apply. Raises `MalformedError`."""
        if is_conversation or not self.read_pair:
            return read_conversation(row)
        return Conversation.of_pair(*self.read_pair(row)), set()


def _alpaca(row: Row) -> tuple[str, str]:
    parts = (text_of(row.get("instruction")), text_of(row.get("input")))
    if not (inputs := "\n\n".join(filter(str.strip, parts))):
        raise MalformedError("no_input")
    return inputs, text_of(row["output"] if "output" in row else row.get("response"))


def _pair(row: Row) -> tuple[str, str]:
    for inputs, target in LAYOUTS["pairs"]:
        if row.get(inputs) is not None and target in row:
            if not (text := text_of(row[inputs])).strip():
                break
            return text, text_of(row[target])
    raise MalformedError("no_input")


def _bare_instance(row: Row) -> tuple[str, str]:
    """Reads just enough to know if the row is kept. The renderer adds definition and examples."""
    first, *_ = natural_instructions.read_outputs(row) or [""]
    return text_of(row["input"]), first


_BESIDE_PAIRS = (*PROMPT_PARTS, "context", *COLUMNS["accepted"])
SHAPES = {
    "preference": Shape(
        tasks=("preference",),
        layouts=(("rejected", "chosen"),),
        others=(*COLUMNS["turns"], *COLUMNS["prompt"], *OTHER_COLUMNS),
    ),
    "alpaca": Shape(
        ("alpaca",), LAYOUTS["alpaca"], ("input", *_BESIDE_PAIRS), _alpaca, takes_turns=True
    ),
    "pairs": Shape(("pairs",), LAYOUTS["pairs"], _BESIDE_PAIRS, _pair, takes_turns=True),
    "messages": Shape(("messages",), TURN_LAYOUTS, (*OTHER_COLUMNS, *COLUMNS["accepted"])),
    NATURAL_INSTRUCTIONS: Shape(
        tasks=tuple(natural_instructions.TASK_COLUMNS),
        layouts=(("Definition", *natural_instructions.INSTANCE_COLUMNS),),
        others=("Positive Examples", "Negative Examples"),
        read_pair=_bare_instance,
        metrics=("exact_match", "rougeL"),
    ),
    PLAIN_TEXT: Shape((PLAIN_TEXT,), (("text",),), (), read_text),
}
