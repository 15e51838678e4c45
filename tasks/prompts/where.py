"""A dataset's `where`: the condition that a row must meet before any template sees it."""

from collections.abc import Callable, Mapping, Sequence

from ..system.errors import PromptmixError, TemplateError, suggest
from .jinja.filters import RowDraws
from .jinja.program import Program
from .prompt import N_TOKENS, Prompt
from .rows import RowBatch, match_columns

OnFailure = Callable[[int, Exception], None]
# By row, the tokens of the examples that some rows give.
TokenCounter = Callable[[Sequence[int]], Mapping[int, int]]


class Where:
    def __init__(self, prompt: Prompt, count_tokens: TokenCounter | None) -> None:
        """Without `count_tokens`, a condition that needs it keeps every row."""
        self._count_tokens = count_tokens
        self._place = f"{prompt.where_place}: where"
        # Without the template's name, so that all tasks of the dataset keep the same rows.
        self._draws = RowDraws(["where", prompt.seed, *prompt.dataset_key])
        self._program = Program(
            f"{{% if ({prompt.where}) %}}kept{{% endif %}}",
            describe_line=lambda _: self._place,
            draws=self._draws,
        )
        self.names = self._program.compiled.names
        self._needed = self._program.compiled.free_names - self._program.compiled.optional_names
        self._needed -= {N_TOKENS}

    def drops(self, batch: RowBatch, skipped: set[int], fail: OnFailure) -> list[int]:
        """The numbers of the rows that do not meet it. Those in `skipped` are not tested."""
        # A misspelt name would keep every row, or none.
        if missing := sorted(self._needed - match_columns(self._needed, batch.columns).keys()):
            raise TemplateError(
                f"{self._place} reads {missing[0]!r}, but the data has no such column. "
                f"{suggest(missing[0], batch.columns)} If only some splits have it, test "
                f"`{missing[0]} is defined` first."
            )
        dropped, rows = list[int](), batch.written
        if N_TOKENS in self.names and not match_columns([N_TOKENS], batch.columns):
            if not self._count_tokens:
                return []
            counts = self._count_tokens(batch.numbers)
            lengths = (counts.get(number, 0) for number in batch.numbers)
            rows = [row | {N_TOKENS: length} for row, length in zip(rows, lengths, strict=True)]
        for number, row in zip(batch.numbers, rows, strict=True):
            self._draws.start(number)
            try:
                if number not in skipped and not self._program.run(row):
                    dropped.append(number)
            except PromptmixError:
                raise
            except Exception as error:
                message = (
                    f"{self._place} fails on row {number} (counted from 0): "
                    f"{str(error).rstrip('.')}. Correct the row, or guard the condition, as in "
                    "`n is not none and n > 3`."
                )
                fail(number, TemplateError(message))
        return dropped
