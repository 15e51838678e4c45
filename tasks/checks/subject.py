"""One prepared split of one text task, as the checks see it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..experiment.specs import TaskSpec
from ..prompts.renderer import Rendered, Renderer
from ..sources import Rows
from ..store.examples import read_batch
from ..store.shards import Counts, Shard, read_shard
from ..store.stored_split import StoredSplit
from .arrays import holds_text
from .evidence import excerpt
from .findings import Finding, Severity
from .template_reads import TemplateReads
from .uses import Use


@dataclass(frozen=True)
class Subject:
    task: TaskSpec
    split: str
    use: Use
    rows: Rows
    stored: StoredSplit
    renderer: Renderer
    reads: TemplateReads

    def finding(
        self, code: str, severity: Severity, message: str, count: int, example: str, fix: str
    ) -> Finding:
        task = self.task
        return Finding(
            code, severity, task.name, task.dataset.label, self.split, message, count, example, fix
        )

    def share(self, count: int) -> str:
        return f"{count:,} of {self.stored.counts.examples:,} examples"

    def shards(self) -> Iterator[tuple[range, Shard]]:
        """Each with the numbers of its source rows."""
        start = 0
        for shard in self.stored.shards:
            yield range(start, start + shard.counts.rows), shard
            start += shard.counts.rows

    def first_dropped(self, reason: str) -> str:
        """The store counts dropped rows and clipped fields, so an example is rendered again."""
        rows, table = self._first_shard(lambda counts: reason in counts.dropped)
        gaps = np.setdiff1d(np.arange(rows.start, rows.stop), table["row"].to_numpy())
        return self._first_row(gaps, lambda rendered: reason in rendered.dropped)

    def first_clipped(self) -> str:
        _, table = self._first_shard(lambda counts: counts.clipped > 0)
        texts = (table[f"{side}_pretokenized"].combine_chunks() for side in ("inputs", "targets"))
        # Those with an ellipsis first; a clipped field that a macro swallows shows none.
        order = np.argsort(
            ~np.logical_or(*(holds_text(t, r"\.\.\.") for t in texts)), kind="stable"
        )
        return self._first_row(table["row"].to_numpy()[order], lambda r: r.clipped > 0)

    def _first_shard(self, has: Callable[[Counts], bool]) -> tuple[range, pa.Table]:
        rows, shard = next(item for item in self.shards() if has(item[1].counts))
        return rows, read_shard(self.stored.folder / shard.file)

    def _first_row(self, numbers: np.ndarray, has: Callable[[Rendered], bool]) -> str:
        left_out = self.task.dataset.left_out_rows(self.split)
        for number in numbers.tolist():
            batch = read_batch(self.rows, range(number, number + 1), self.renderer.names)
            if has(self.renderer.render(batch, left_out)):
                fields = (
                    f"{name}={excerpt(value) if isinstance(value, str) else f'{value!r:.160}'}"
                    for name, value in batch.values[0].items()
                )
                return f"row {number}: {', '.join(fields)}"
        return ""
