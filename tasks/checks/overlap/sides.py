"""Which splits a model is trained on, which it is scored on, and what their columns are for.

Datasets that the user did not ask to check are compared too, but never downloaded.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...examples.exclusions import SourceSplit
from ...experiment.specs import DatasetSpec, Experiment, TaskSpec
from ...prompts.rows import match_columns
from ...prompts.shapes import SHAPES
from ...prompts.shapes.messages import COLUMNS
from ...prompts.shapes.turns import SPELLINGS
from ...sources import Rows, describe_source
from ...system.errors import SourceError
from ..template_reads import reads_of
from .texts import Part, RowReader

SEARCHES = ("copies", "rephrased", "repeats")
# A row's id is its split's position times this, plus its number in the split.
SPLIT_ROWS = 2**32
# A training row, what it matches, and in which way.
MATCH = np.dtype([("row", "u8"), ("other", "u8"), ("way", "u1")])
_ANSWER = re.compile(
    "|".join([*COLUMNS["answer"], *SPELLINGS["init"]["target"], *SPELLINGS["init"]["not_input"]])
)
_ASIDE = {*COLUMNS["system"], *COLUMNS["tools"], "rejected"}


@dataclass(frozen=True, eq=False)
class Side:
    dataset: DatasetSpec
    name: str
    reader: RowReader
    # Whether its dataset is one of those to check, and whether an evaluation mixture takes it.
    asked: bool
    scored: bool

    @property
    def rows(self) -> Rows:
        return self.reader.rows


@dataclass
class Sides:
    training: list[Side] = field(default_factory=list)
    evaluation: list[Side] = field(default_factory=list)
    # The names of splits that are not on this machine.
    absent: list[str] = field(default_factory=list)
    # For each training split, the positions of the evaluation splits that are the same data.
    same: list[list[int]] = field(default_factory=list)


def find_sides(experiment: Experiment, asked: Collection[str], against: Sequence[Path]) -> Sides:
    """`asked` are labels of datasets. `against` are files or folders of more evaluation rows."""
    trained, scored = (experiment.labels_on_side(evaluation=each) for each in (False, True))
    sides = Sides()
    for dataset in (each for each in experiment.datasets if each.prompts):
        source, label = dataset.source, dataset.label
        with suppress(SourceError):  # An unreadable source has a finding of its own.
            wanted = [(sides.training, "train")] * (label in trained and "train" in source.splits())
            wanted += ((sides.evaluation, x) for x in source.evaluation_splits(label in scored))
            for side, name in wanted:
                if label in asked or source.is_on_this_machine(name):
                    reader = _reader(SourceSplit(dataset, name, source.open(name)))
                    side.append(Side(dataset, name, reader, label in asked, label in scored))
                else:
                    sides.absent.append(f"{label} ({name})")
    for path in against:
        source = describe_source(path.name, None, path, Path.cwd())
        # A benchmark's folder may hold its training rows too.
        for name in source.evaluation_splits(is_scored=True):
            rows, dataset = source.open(name), DatasetSpec(path.name, None, None, source)
            reader = RowReader(rows, dict.fromkeys(rows.columns, False), _by_name(rows.columns))
            sides.evaluation.append(Side(dataset, name, reader, asked=True, scored=True))

    positions = defaultdict[Hashable, list[int]](list)
    for position, other in enumerate(sides.evaluation):
        for identity in _identities(other):
            positions[identity].append(position)
    for each in sides.training:
        sides.same.append(sorted({at for own in _identities(each) for at in positions[own]}))
    return sides


def trained_tasks(experiment: Experiment) -> dict[str, list[TaskSpec]]:
    """By dataset, each template's task without demonstrations, and with all the dataset's rows."""
    found = defaultdict[str, dict[str, TaskSpec]](dict)
    for task in experiment.tasks_on_side(evaluation=False):
        dataset = replace(task.dataset, left_out=None, evaluation=None)
        plain = replace(task.base, dataset=dataset, prompt=replace(task.prompt, shots=0))
        found[dataset.label][task.prompt.template.name] = plain
    return {
        label: sorted(tasks.values(), key=lambda task: not task.prompt.template.original_task)
        for label, tasks in found.items()
    }


def _identities(side: Side) -> tuple[Hashable, Hashable]:
    """Splits that share either are the same data."""
    return side.rows.fingerprint, side.dataset.source.address(side.name)


def _reader(split: SourceSplit) -> RowReader:
    """The first template of the dataset's original task says which columns are its answer."""
    prompts, columns = split.variables, split.columns
    main = min(prompts, key=lambda prompt: not prompt.template.original_task, default=None)
    if not main:
        return RowReader(split.rows, {}, {})
    if main.shape:
        matched = match_columns(names := SHAPES[main.shape].columns, split.rows.columns)
        parts = {matched[n]: x for n, x in _by_name(names).items() if matched.get(n) in columns}
        return RowReader(split.rows, columns, parts)
    reads, jinja = reads_of(main), main.template.jinja
    shown = set[str]().union(*(reads_of(prompt).in_input for prompt in prompts))
    named = dict.fromkeys(sorted(shown), Part.PROMPT)
    named |= dict.fromkeys(sorted(reads.names - reads.in_input), Part.ANSWER)
    named |= dict.fromkeys(re.findall(r"\w+", main.template.answer_choices or ""), Part.OPTION)
    # In the order in which the prompt has them.
    written = re.findall(r"\w+", " ".join(re.findall(r"\{[{%].*?[%}]\}", jinja, re.DOTALL)))
    order = [name for name in (*written, *named) if name in named]
    matched = match_columns(order, split.rows.columns)
    parts = {matched[name]: named[name] for name in order if matched.get(name) in columns}
    return RowReader(split.rows, columns, parts)


def _by_name(columns: Sequence[str]) -> dict[str, Part]:
    parts = {x: Part.ANSWER if _ANSWER.fullmatch(x.lower()) else Part.PROMPT for x in columns}
    return parts | dict.fromkeys(_ASIDE.intersection(columns), Part.ASIDE)
