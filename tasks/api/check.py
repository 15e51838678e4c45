"""`promptmix.check`."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from ..checks.findings import SEVERITIES, Finding
from ..checks.overlap.losses import Loss, rows_to_leave_out
from ..checks.overlap.search import find_overlap
from ..checks.overlap.sides import SEARCHES
from ..checks.run import run_checks
from ..checks.uses import tasks_in_mixtures, wrong_prompts
from ..evaluation.metrics import metric_names
from ..examples.limits import default_limits, given_limits
from ..experiment.excluded_rows import check_excluded_rows_path, write_excluded_rows
from ..experiment.files import built_in_experiments
from ..experiment.loading import ExperimentLike
from ..experiment.selection import select_tasks
from ..experiment.specs import Experiment, TaskSpec
from ..system.errors import UsageError, counted, option
from ..system.jobs import LocalRunner
from ..system.option_types import Names, PathLike, Positive, listed, paths_of
from ..system.results import Table
from ..vocabulary.spec import PromptFormat
from .command import command, open_experiment


@dataclass(frozen=True)
class Checked(Table):
    """What `check` found. `to_pandas` has a row for each finding."""

    # The most severe first.
    findings: list[Finding]
    # How many were checked.
    examples: int
    tasks: int
    # What each dataset would lose to which other, and how rephrased rows were recognised.
    overlap: list[Loss]
    method: str
    # With `leave_out`: what the file lists, and how to use it.
    note: str = ""
    empty_columns = tuple(field.name for field in fields(Finding))

    @property
    def failed(self) -> bool:
        """Whether it found an error that the experiment does not accept."""
        return any(f.severity == "error" and not f.accepted for f in self.findings)

    def summary(self) -> str:
        counts = Counter(f.severity for f in self.findings if not f.accepted)
        totals = [counted(counts[each], each) for each in SEVERITIES if counts[each]]
        if accepted := len(self.findings) - counts.total():
            totals.append(f"{accepted:,} accepted")
        checked = f"{counted(self.examples, 'example')} of {counted(self.tasks, 'task')}"
        return f"{checked}: {', '.join(totals) or 'no findings'}"

    def all_warnings(self) -> list[str]:
        return [self.note] if self.note else []

    def payload(self) -> dict[str, Any]:
        return {"findings": self.findings, "overlap": self.overlap, "method": self.method}

    def records(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.findings))


@command
def check(
    names: Names | None = None,
    experiment: ExperimentLike | None = None,
    *,
    split: str | None = None,
    inputs_length: Positive | None = None,
    targets_length: Positive | None = None,
    length: Positive | None = None,
    model: PathLike | None = None,
    prompt_format: PromptFormat | None = None,
    leave_out: PathLike | None = None,
    workers: Positive | None = None,
    search: Names | None = None,
    against: PathLike | Sequence[PathLike] = (),
) -> Checked:
    """Reads every example, and finds what would spoil a run or its scores.

    Args:
        names: Tasks, mixtures or globs. [default: all mixtures, and the settings themselves]
        experiment: Anything that `load` takes. [default: as on the command line]
        split: Work on this split only. [default: all]
        inputs_length: Encoder-decoder: the input tokens that you will train with. [default: 1024]
        targets_length: Encoder-decoder: the target tokens. [default: 256]
        length: Decoder-only: the tokens of a whole example. [default: 2048, or the model's
            positions if fewer]
        model: Use this model's tokens: a name on the Hugging Face Hub, or a folder. [default: the
            experiment's model, or else its vocabulary]
        prompt_format: How text becomes the model's tokens. [default: what suits the model]
        leave_out: A file in which to list the training rows that hold evaluation text or repeat
            others. To skip those rows, name it as leave_out in the experiment's settings.
        search: What to look for in the training rows, and so to list: copies or rephrased copies
            of evaluation rows, or repeats. [default: copies, rephrased and repeats]
        against: A file or folder of evaluation rows that are not in the experiment.
        workers: Processes to use. The result is the same for any number. [default: all cores]

    Returns:
        The `findings`, and whether it `failed`. A broken source or template is a finding too.
    """
    loaded, runner = open_experiment(experiment, model, prompt_format), LocalRunner(workers)
    names = listed(names)
    tasks = _chosen(loaded, names)  # A wrong name is refused before any long work.
    limits = given_limits(loaded.model, inputs_length, targets_length, length)
    if wrong := min({*listed(search)} - {*SEARCHES}, default=None):
        raise UsageError(f"{option('search', wrong)}: choose among {', '.join(SEARCHES)}.")
    if leave_out:
        check_excluded_rows_path(file := Path(leave_out).expanduser())
    # The file serves the whole experiment, whichever tasks are checked.
    asked = {each.label for each in (loaded.datasets if leave_out else (t.dataset for t in tasks))}
    searches, note = listed(search) or SEARCHES, ""
    overlap = find_overlap(loaded, asked, runner, searches, paths_of(against))
    if leave_out:
        write_excluded_rows(file, found := rows_to_leave_out(overlap))
        again = open_experiment(loaded.argument or experiment)  # It may use that file.
        loaded = again.with_model(loaded.model.name, loaded.model.prompt_format)
        rows = sum(len(entry.rows) for entry in found.values())
        note = f"{file} lists {counted(rows, 'training row')} to leave out."
        note += _how_to_use(file, loaded) if rows else ""
    mixtures = [each for name, each in loaded.mixtures.items() if name in names or not names]
    run = run_checks(
        loaded,
        _chosen(loaded, names),
        default_limits(loaded.model) | limits,
        runner,
        check_metrics=metric_names,
        split=split,
        unused=wrong_prompts(loaded, mixtures),
        overlap=overlap,
    )
    examples = sum(each.stats.examples for each in run.read)
    count = len({each.task.name for each in run.read})
    return Checked(run.findings, examples, count, run.losses, run.method, note)


def _chosen(experiment: Experiment, names: list[str]) -> list[TaskSpec]:
    return select_tasks(experiment, names) if names else tasks_in_mixtures(experiment)


def _how_to_use(file: Path, experiment: Experiment) -> str:
    in_use = (dataset.left_out.path for dataset in experiment.datasets if dataset.left_out)
    if any(map(file.samefile, in_use)):
        return " The experiment uses it already."
    name = experiment.argument
    if not name or name in built_in_experiments():
        path, place = str(file.absolute()), f"settings that extend {name}" if name else "the dict"
    else:
        path, place = os.path.relpath(file, Path(name).parent), str(Path(name).with_suffix(".toml"))
    return f" Put leave_out = {json.dumps(path, ensure_ascii=False)} at the top of {place}."
