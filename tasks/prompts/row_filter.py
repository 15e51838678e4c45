"""A dataset's `where`: the condition that a row must meet to give an example."""

import re
from collections.abc import Sequence
from typing import Any

from ..errors import PromptmixError, TemplateError, suggest
from .filters import RowDraws
from .program import Program
from .prompt import Prompt
from .rows import match_columns


class RowFilter:
    def __init__(self, prompt: Prompt) -> None:
        self._place = f"{prompt.where_place}: where"
        # Without the template's name, so that all tasks of the dataset keep the same rows.
        self._draws = RowDraws(["where", prompt.seed, *prompt.dataset_key])
        self._program = Program(
            f"{{% if ({prompt.where}) %}}kept{{% endif %}}",
            describe_line=lambda _: self._place,
            draws=self._draws,
        )
        self.names = self._program.names
        guarded = re.findall(r"(\w+)\s+is\s+(?:not\s+)?(?:un)?defined", prompt.where)
        self._needed = self._program.free_names - set(guarded)

    def check_columns(self, columns: Sequence[str]) -> None:
        """Refuses an unknown column, since a misspelt name would keep every row, or none."""
        if missing := sorted(self._needed - match_columns(self._needed, columns).keys()):
            raise TemplateError(
                f"{self._place} reads {missing[0]!r}, but the data has no such column. "
                f"{suggest(missing[0], columns)} If only some splits have it, test "
                f"`{missing[0]} is defined` first."
            )

    def keeps(self, number: int, row: dict[str, Any]) -> bool:
        self._draws.row, self._draws.generator = number, None
        try:
            return bool(self._program.run(row))
        except PromptmixError:
            raise
        except Exception as error:
            raise TemplateError(
                f"{self._place} fails on row {number} (counted from 0): {str(error).rstrip('.')}. "
                "Correct the row, or guard the condition, as in `n is not none and n > 3`."
            ) from None
