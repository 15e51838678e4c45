"""Sources and templates that cannot be read, and a `train_size` that is wrong."""

from collections.abc import Iterator

from ..errors import PromptmixError, TemplateError
from ..experiment.specs import TaskSpec
from .checked_split import CheckedSplit
from .findings import Finding, Severity
from .stats import excerpt

# A train_size that is off by up to this share hardly moves a rate, so it is only a note.
_SIZE_TOLERANCE = 0.01


def unreadable(task: TaskSpec, split: str | None, error: PromptmixError) -> Finding:
    """The tasks of a dataset give equal findings for a broken source."""
    dataset, prompt, message = task.dataset, task.prompt, str(error)
    if isinstance(error, TemplateError):
        code, name, example = (
            "template-error",
            task.name,
            excerpt(prompt.shape or prompt.template.jinja),
        )
        fix = "Correct the template or the row, or exclude the task."
    else:
        code, name, example = "source-unreadable", None, dataset.place
        fix = "Fix the source, or take the dataset out of its groups."
    return Finding(code, "error", name, dataset.label, split, message, 1, example, fix)


def wrong_size(checked: CheckedSplit) -> Iterator[Finding]:
    dataset, rows = checked.task.dataset, len(checked.rows)
    if checked.split == "train" and (size := dataset.train_size) not in (None, rows):
        off = abs((size or 0) - rows)
        severity: Severity = "warning" if off > _SIZE_TOLERANCE * rows else "note"
        message = f"{dataset.place}: train_size is {size:,}, but there are {rows:,} training rows."
        fix = "Correct train_size, which sets the rates, or leave it empty to have it counted."
        origin, label = dataset.source.origin(), dataset.label
        yield Finding("size-mismatch", severity, None, label, "train", message, off, origin, fix)
