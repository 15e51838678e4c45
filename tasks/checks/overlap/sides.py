"""Which splits a model is trained on, which it is scored on, and what their columns are for.

Datasets that the user did not ask to check are compared too, but never downloaded.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jinja2 import nodes

from ...examples.exclusions import SourceSplit
from ...experiment.specs import DatasetSpec, Experiment, TaskSpec
from ...prompts.rows import match_columns
from ...prompts.shapes import SHAPES
from ...prompts.shapes.messages import COLUMNS
from ...prompts.shapes.turns import SPELLINGS
from ...sources import describe_source
from ...sources.formats import SUFFIXES
from ...sources.layout import files_in, passed_over
from ...system.errors import SourceError
from ..template_reads import reads_of
from .texts import Part, Side

SEARCHES = ("copies", "rephrased", "repeats")
# A row's id is its split's position times this, plus its number in the split.
SPLIT_ROWS = 2**32
# A training row, what it matches, and in which way.
MATCH = np.dtype([("row", "u8"), ("other", "u8"), ("way", "u1")])
_ANSWER = re.compile(
    "|".join([*COLUMNS["answer"], *SPELLINGS["init"]["target"], *SPELLINGS["init"]["not_input"]])
)
_ASIDE = {*COLUMNS["system"], *COLUMNS["tools"], "rejected"}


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
        source, label, dataset = dataset.source, dataset.label, _with_all_rows(dataset)
        with suppress(SourceError):  # An unreadable source has a finding of its own.
            wanted = [(sides.training, "train")] * (label in trained and "train" in source.splits())
            wanted += ((sides.evaluation, x) for x in source.evaluation_splits(label in scored))
            for side, name in wanted:
                if label in asked or source.is_on_this_machine(name):
                    parts = _parts(SourceSplit(dataset, name, rows := source.open(name)))
                    side.append(Side(dataset, name, rows, parts, label in asked, label in scored))
                else:
                    sides.absent.append(f"{label} ({name})")
    sides.evaluation += (side for path in against for side in _benchmarks(path, path.name))

    positions = defaultdict[Hashable, list[int]](list)
    for position, other in enumerate(sides.evaluation):
        for identity in _identities(other):
            positions[identity].append(position)
    for each in sides.training:
        alike = sorted({at for own in _identities(each) for at in positions[own]})
        sides.same.append([at for at in alike if not _are_folds(each, sides.evaluation[at])])
    return sides


def _benchmarks(path: Path, label: str) -> Iterator[Side]:
    """The rows of a file, or of all data files in and below a folder but their training rows."""
    others = [path / name for name in passed_over(path) if not name.startswith("train")]
    others = [x for x in others if x.is_dir() or f"{x.name}.".split(".")[1] in SUFFIXES]
    is_nested = label != path.name
    if path.is_file() or files_in(path) or not (others or is_nested):
        source = describe_source(path.name, None, path, Path.cwd())
        names = [name for name in source.splits() if not name.startswith("train")]
        for name in names or (() if is_nested and path.is_dir() else source.splits()):
            rows, dataset = source.open(name), DatasetSpec(label, None, None, source)
            yield Side(dataset, name, rows, _by_name(rows.columns), asked=True, scored=True)
    for other in others:
        yield from _benchmarks(other, f"{label}/{other.name}")


def _are_folds(one: Side, other: Side) -> bool:
    """Whether `where` gives each of two splits its own rows of the same data."""
    if len(one.rows) != len(other.rows):
        return False
    return not any((one.kept(run) & other.kept(run)).any() for run in one.runs())


def trained_tasks(experiment: Experiment) -> dict[str, list[TaskSpec]]:
    """By dataset, each template's task without demonstrations, and with all the dataset's rows."""
    found = defaultdict[str, dict[str, TaskSpec]](dict)
    for task in experiment.tasks_on_side(evaluation=False):
        dataset = _with_all_rows(task.dataset)
        # The mark of an answer changes with the order of the options.
        template = replace(task.prompt.template, answer="text")
        prompt = replace(task.prompt, template=template, shots=0)
        found[dataset.label][template.name] = replace(task.base, dataset=dataset, prompt=prompt)
    return {
        label: sorted(tasks.values(), key=lambda task: not task.prompt.template.original_task)
        for label, tasks in found.items()
    }


def _with_all_rows(dataset: DatasetSpec) -> DatasetSpec:
    """That also keeps the other datasets out of each job."""
    return replace(dataset, left_out=None, evaluation=None)


def _identities(side: Side) -> tuple[Hashable, Hashable]:
    """Splits that share either are the same data."""
    return side.rows.fingerprint, side.dataset.source.address(side.name)


def _parts(split: SourceSplit) -> dict[str, Part]:
    """The first template of the dataset's original task says which columns are its answer."""
    prompts, columns = split.dataset.prompts, split.columns
    main = min(prompts, key=lambda prompt: not prompt.template.original_task)
    if main.shape:
        matched = match_columns(names := SHAPES[main.shape].columns, split.rows.columns)
        return {matched[n]: x for n, x in _by_name(names).items() if matched.get(n) in columns}
    reads = reads_of(main)
    shown = set[str]().union(*(reads_of(prompt).in_input for prompt in prompts))
    named = dict.fromkeys(sorted(shown), Part.PROMPT)
    named |= dict.fromkeys(sorted(reads.names - reads.in_input), Part.ANSWER)
    named |= {node.name: Part.OPTION for node in reads.choices.find_all(nodes.Name)}
    # In the order in which the prompt has them.
    order = [*(node.name for node in reads.main.find_all(nodes.Name)), *named]
    matched = match_columns(order, split.rows.columns)
    return {matched[name]: named[name] for name in order if matched.get(name) in columns}


def _by_name(columns: Sequence[str]) -> dict[str, Part]:
    parts = {x: Part.ANSWER if _ANSWER.fullmatch(x.lower()) else Part.PROMPT for x in columns}
    return parts | dict.fromkeys(_ASIDE.intersection(columns), Part.ASIDE)
