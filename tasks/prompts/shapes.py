"""Ready-made tasks for rows of a known shape, which need no template."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from . import messages
from .conversation import Conversation


@dataclass(frozen=True)
class Shape:
    # Each gives the dataset a task, as a template's name does.
    tasks: tuple[str, ...]
    # The data needs one of `columns`, and may have the `optional` ones.
    columns: tuple[str, ...]
    optional: tuple[str, ...]
    # A row's conversation and what it ignored of the row. It raises `MalformedError`.
    read: Callable[[Mapping[str, Any]], tuple[Conversation, set[str]]]
    metrics: tuple[str, ...]
    # In the fingerprint. Raise it when a row would give another example.
    version: int = 1


SHAPES = {
    "messages": Shape(
        tasks=("messages",),
        columns=messages.TURN_COLUMNS,
        optional=messages.OTHER_COLUMNS,
        read=messages.read_conversation,
        metrics=("ROUGE",),
    ),
}
