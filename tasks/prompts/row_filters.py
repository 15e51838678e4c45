"""Filters that drop rows before any template sees them.

Each has the `reason` under which its rows are counted, and the `names` that it reads. `drops` says
which of the wanted rows to drop, and `suspects` which rows it might drop, without reading them.
"""

import functools
import re
from collections.abc import Callable

import numpy as np

from ..errors import PromptmixError, TemplateError, suggest
from .jinja.filters import RowDraws
from .jinja.program import Program
from .prompt import Prompt
from .rows import RowBatch, match_columns

OnFailure = Callable[[int, Exception], None]


class LeaveOut:
    """The rows in the `leave_out` file."""

    reason, names = "left_out", frozenset[str]()

    def __init__(self, rows: frozenset[int]) -> None:
        self._rows = rows

    def drops(self, batch: RowBatch, wanted: np.ndarray, fail: OnFailure) -> np.ndarray:
        return np.asarray(wanted & np.array([n in self._rows for n in batch.numbers], bool))

    def suspects(self, rows: range) -> np.ndarray:
        return np.isin(np.arange(rows.start, rows.stop), _as_array(self._rows))


@functools.lru_cache(maxsize=8)
def _as_array(rows: frozenset[int]) -> np.ndarray:
    return np.fromiter(rows, np.int64)


class Where:
    """A dataset's `where`: the condition that a row must meet."""

    reason = "filtered"

    def __init__(self, prompt: Prompt) -> None:
        self._place = f"{prompt.where_place}: where"
        # Without the template's name, so that all tasks of the dataset keep the same rows.
        self._draws = RowDraws(["where", prompt.seed, *prompt.dataset_key])
        self._program = Program(
            f"{{% if ({prompt.where}) %}}kept{{% endif %}}",
            describe_line=lambda _: self._place,
            draws=self._draws,
        )
        self.names = self._program.compiled.names
        guarded = re.findall(r"(\w+)\s+is\s+(?:not\s+)?(?:un)?defined", prompt.where)
        self._needed = self._program.compiled.free_names - set(guarded)

    def drops(self, batch: RowBatch, wanted: np.ndarray, fail: OnFailure) -> np.ndarray:
        # A misspelt name would keep every row, or none.
        if missing := sorted(self._needed - match_columns(self._needed, batch.columns).keys()):
            raise TemplateError(
                f"{self._place} reads {missing[0]!r}, but the data has no such column. "
                f"{suggest(missing[0], batch.columns)} If only some splits have it, test "
                f"`{missing[0]} is defined` first."
            )
        dropped = np.zeros(len(wanted), bool)
        for place in np.flatnonzero(wanted).tolist():
            number = batch.numbers[place]
            self._draws.start(number)
            try:
                dropped[place] = not self._program.run(batch.written[place])
            except PromptmixError:
                raise
            except Exception as error:
                fail(number, self._explain(error, number))
        return dropped

    def suspects(self, rows: range) -> bool:
        return True

    def _explain(self, error: Exception, number: int) -> TemplateError:
        return TemplateError(
            f"{self._place} fails on row {number} (counted from 0): {str(error).rstrip('.')}. "
            "Correct the row, or guard the condition, as in `n is not none and n > 3`."
        )


RowFilter = LeaveOut | Where
