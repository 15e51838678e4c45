"""The filters that templates have beyond Jinja's own."""

import functools
import hashlib
import json
import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jinja2 import pass_context
from jinja2.runtime import Context

if TYPE_CHECKING:
    from ...segmenter import Segmenter


@functools.cache
def segmenter() -> "Segmenter":
    from ...segmenter import Segmenter

    return Segmenter()


def sentences(text: object) -> list[str]:
    return segmenter().sentences(str(text))


def most_frequent(items: Iterable[Hashable]) -> list[Hashable]:
    """All items that tie for most frequent, in first-seen order."""
    counts = Counter(items)
    highest = max(counts.values(), default=0)
    return [item for item, count in counts.items() if count == highest]


def highlight(text: object) -> str:
    return f"<span style='color: #F08080'>{text}</span>"


class RowDraws:
    """Random draws that depend on the task and the row alone, whatever was rendered before."""

    def __init__(self, task_key: Sequence[object]) -> None:
        self._task_key = json.dumps(task_key)
        self.row = 0
        self.generator: random.Random | None = None
        # How many options each draw of the current generator had.
        self.sizes: list[int] = []

    def start(self, row: int) -> None:
        self.row, self.generator = row, None

    # Taking the context keeps Jinja from folding a draw into a constant when it compiles.
    @pass_context
    def choice(self, context: Context, items: Iterable[Any], name: object = None) -> Any:
        """Within a row, all draws with one `name` fall at the same place of their lists."""
        options = list(items)
        if not options:
            return context.environment.undefined("there is nothing to choose from")
        return self.draw(options, name)

    def draw(self, options: Sequence[Any], name: object = None) -> Any:
        if self.generator is None:
            self.generator, self.sizes = self._seeded(""), []
        generator = self.generator if name is None else self._seeded(f" {name}")
        self.sizes.append(len(options))
        # Only `random()` is promised to give the same numbers in every version of Python.
        return options[int(generator.random() * len(options))]

    def _seeded(self, name: str) -> random.Random:
        return random.Random(hashlib.sha256(f"{self._task_key}{self.row}{name}".encode()).digest())


def template_filters(draws: RowDraws) -> dict[str, Callable[..., Any]]:
    return {
        "choice": draws.choice,
        "random": draws.choice,
        "most_frequent": most_frequent,
        "highlight": highlight,
        "sentences": sentences,
    }
