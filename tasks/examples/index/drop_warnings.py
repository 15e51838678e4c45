"""What a reader is told about rows that give no example, or only part of one."""

from ...prompts.shapes import MALFORMED
from ...prompts.shapes.messages import IGNORED
from .scan import Scannable
from .split_index import SplitIndex


def drop_warnings(split: Scannable, index: SplitIndex) -> list[str]:
    """Rows that a filter or the template drops on purpose are not mentioned."""
    task, dropped, warnings = split.task, index.dropped_by_reason, []
    if "unlabelled" in dropped and not task.prompt.prints_missing:
        rows = dropped["unlabelled"]
        # Without the task's name, since a dataset's templates mostly drop the same rows.
        warnings.append(
            f"{task.dataset.label} drops {len(rows):,} of its {index.row_count:,} rows in split "
            f"{split.name}, which have no target, first row {rows[0]}."
        )
    if malformed := sorted(dropped.keys() & MALFORMED, key=lambda reason: dropped[reason][0]):
        count = sum(len(dropped[reason]) for reason in malformed)
        unit = "conversations" if task.prompt.shape == "messages" else "rows"
        warnings.append(
            f"{task.name} drops {count:,} of its {index.row_count:,} {unit} as malformed "
            f"({', '.join(malformed)}), first row {dropped[malformed[0]][0]}. "
            "`promptmix check` gives details."
        )
    return warnings + [
        f"{task.name}, {len(index.ignored[reason]):,} of {len(index):,} conversations: {text}"
        for reason, text in IGNORED.items()
        if reason in index.ignored
    ]
