"""The finding `label-outside-choices`: a row's label picks none of the answer choices."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ..prompts.jinja.compiling import all_nodes, compile_text, field_path
from ..prompts.rows import match_columns
from ..sources import Rows
from .batch import Batch
from .checked_split import CheckedSplit, Tally
from .columns import first_rows, other_splits
from .findings import Finding
from .template_reads import TemplateReads

_CODE = "label-outside-choices"


def rows_of_each_label(checked: CheckedSplit) -> set[int]:
    """The first row with each value of each column that may decide which choice is the target."""
    reads, paths = checked.reads, _label_paths(checked.reads)
    if checked.task.prompt.has_choices:
        paths |= {(name,) for name in reads.names - reads.own - reads.printed}
    return {row for path in paths for row in _values(checked.rows, path).values()}


def measure_labels(batch: Batch) -> None:
    if outside := batch.rendered.outside:
        label, choices = outside[first := min(outside)]
        shown = f"the label {label!r:.80} is outside its {choices} answer choices"
        just_past = sum(str(label) == str(count) for label, count in outside.values())
        details = Counter({"just past the end": just_past})
        batch.stats.tallies["outside"] = Tally(len(outside), first, shown, details)


def labels_outside(checked: CheckedSplit) -> Iterator[Finding]:
    yield from _minus_one(checked)
    if not (tally := checked.stats.tallies["outside"]).count:
        return
    fix, holds, paths = "", "", _label_paths(checked.reads)
    if len(paths) == 1 and (values := _values(checked.rows, path := min(paths))):
        if len(values) == 1 and checked.split != "train" and not checked.stats.labelled:
            return  # A placeholder, in a split that was published without its labels.
        name, numbers = ".".join(path), _as_numbers(values)
        holds = f" {name!r} holds {min(numbers)} to {max(numbers)}." if numbers else ""
        is_bare = path in map(field_path, checked.reads.indices)
        number = name if all(type(value) is int for value in values) else f"{name} | int"
        choices = "answer_choices" if "answer_choices" in checked.reads.names else "..."
        if is_bare and numbers and number != name and choices == "...":
            fix = f"A position must be an integer, so write {{{{ ...[{number}] }}}}."
        elif is_bare and min(numbers, default=0) > 0 and tally.details.total() == tally.count:
            fix = f"Choices count from 0, so write {{{{ {choices}[{number} - 1] }}}}."
    predicate = f"finds no choice in row {tally.row}: {tally.text}.{holds}"
    if not checked.is_sampled:
        predicate += f" {tally.count:,} of {len(checked.rows):,} rows are like it."
    yield replace(checked.in_template(_CODE, predicate, fix=fix), count=tally.count)


def _minus_one(checked: CheckedSplit) -> Iterator[Finding]:
    """Finds labels that start at -1, which would be taken to mean that a row has no label."""
    prompt, stats = checked.task.prompt, checked.stats
    choices = prompt.written_choices or ()
    lost = stats.dropped.get("unlabelled") or stats.tallies["unlabelled"]
    if not lost.count or prompt.answers.unlabelled is not None or "-1" in choices:
        return
    names = compile_text(prompt.template.jinja, clips=True).class_columns
    for name, column in match_columns(names, checked.rows.columns).items():
        here = _as_numbers(_values(checked.rows, (name,)))
        if column in checked.rows.class_names or -1 not in here or len(here) < 2:
            continue
        others = other_splits(checked.task.dataset.source, checked.split)
        labels = sorted(here.union(*(_as_numbers(_values(rows, (name,))) for rows in others)))
        if labels == [-1, 1]:
            index = f"({name} > 0) | int"
        elif len(choices) > 2 and labels == list(range(-1, len(choices) - 1)):
            index = f"{name} + 1"
        else:
            continue
        listed = f"{', '.join(map(str, labels[:-1]))} and {labels[-1]}"
        yield checked.in_template(
            _CODE,
            f"picks a choice by {name!r}, whose labels are {listed}. Choices count from 0, and -1 "
            "means that a row has no label, so a whole class is lost.",
            fix=f"Write {{{{ answer_choices[{index}] }}}}. If -1 does mean no label, set the "
            f"dataset's unlabelled = {{ {name} = -1 }}.",
        )


def _label_paths(reads: TemplateReads) -> set[tuple[str, ...]]:
    """The columns and fields that the choices are picked by."""
    paths = {field_path(node) for index in reads.indices for node in all_nodes(index)}
    paths = {path for path in paths if path and path[0] not in reads.own}
    return paths - {path[:-1] for path in paths}


def _values(rows: Rows, path: tuple[str, ...]) -> dict[object, int]:
    column = match_columns(path[:1], rows.columns).get(path[0])
    return first_rows(rows, column, path[1:]) if column else {}


def _as_numbers(values: dict[object, int]) -> set[int]:
    """The labels as integers. There are none if any is something else."""
    try:
        return {int(str(value).removesuffix(".0")) for value in values if str(value).strip()}
    except ValueError:
        return set()
