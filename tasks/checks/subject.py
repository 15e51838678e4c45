"""One prepared split of one text task, as the checks see it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..examples.text import read_batch
from ..experiment.specs import TaskSpec
from ..prompts.renderer import Renderer
from ..sources import Rows
from ..store.shards import Shard, read_shard
from ..store.stored_split import StoredSplit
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
        """The store only counts dropped rows, so they are rendered again."""
        rows, shard = next(item for item in self.shards() if reason in item[1].counts.dropped)
        kept = read_shard(self.stored.folder / shard.file)["row"].to_numpy()
        left_out = self.task.dataset.left_out_rows(self.split)
        for number in np.setdiff1d(np.arange(rows.start, rows.stop), kept).tolist():
            batch = read_batch(self.rows, range(number, number + 1), self.renderer.names)
            if reason in self.renderer.render(batch, left_out).dropped:
                fields = (
                    f"{name}={excerpt(value) if isinstance(value, str) else f'{value!r:.160}'}"
                    for name, value in batch.values[0].items()
                )
                return f"row {number}: {', '.join(fields)}"
        return ""
