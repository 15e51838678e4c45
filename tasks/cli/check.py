import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..checks.findings import CODES, SEVERITIES, Finding
from ..examples.limits import Limits
from ..experiment.excluded_rows import check_excluded_rows_path, write_excluded_rows
from ..experiment.files import built_in_experiments
from ..experiment.loading import load
from ..experiment.selection import select_tasks
from ..experiment.specs import Experiment, TaskSpec
from .limits import InputsLengthOption, LengthOption, TargetsLengthOption, refuse_idle_lengths
from .options import (
    DEFAULT_EXPERIMENT,
    ExperimentOption,
    JsonOption,
    ModelOption,
    PromptFormatOption,
    SplitOption,
    WorkersOption,
)
from .output import counted, print_json, say, warn
from .task_table import FULL_NAMES, dataset_and_template
from .tuning import tune_for_bulk_work

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold"}
# Under one code, the datasets that are shown in full. The others are only named.
_SHOWN = {"error": 20, "warning": 5, "note": 2}


def check(
    context: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="Tasks, mixtures or globs. [default: all mixtures]"),
    ] = None,
    split: SplitOption = None,
    inputs_length: InputsLengthOption = Limits.inputs_length,
    targets_length: TargetsLengthOption = Limits.targets_length,
    length: LengthOption = None,
    model: ModelOption = None,
    prompt_format: PromptFormatOption = None,
    leave_out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write to FILE the training rows that hold evaluation text. To skip those rows, "
            "name FILE as leave_out in the experiment's TOML file.",
        ),
    ] = None,
    show_all: Annotated[
        bool,
        typer.Option(
            "--all",
            help="Print every finding. Otherwise each kind shows the largest finding of a few "
            "datasets, and names the rest.",
        ),
    ] = False,
    workers: WorkersOption = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Find what would spoil a run: wrong labels, cut text, evaluation data in training.

    With a model, it checks that model's tokens. Exits with status 1 if it finds an error.
    """
    tune_for_bulk_work()
    from ..checks.overlap import find_overlap
    from ..checks.run import CheckOptions, run_checks
    from ..checks.uses import tasks_in_mixtures
    from ..jobs import LocalRunner

    loaded, runner = load(experiment).with_model(model, prompt_format), LocalRunner(workers)
    select_tasks(loaded, names or ())  # A wrong name is refused before any long work.
    refuse_idle_lengths(context, loaded.model)
    overlap = None
    if leave_out:
        check_excluded_rows_path(leave_out)
        # The file serves the whole experiment, whichever tasks are checked.
        found = find_overlap(loaded, loaded.datasets, runner)
        write_excluded_rows(leave_out, found.left_out)
        before, loaded = loaded, load(experiment).with_model(model, prompt_format)
        overlap = found if before.datasets == loaded.datasets and not names else None
        rows = counted(sum(len(entry.rows) for entry in found.left_out.values()), "training row")
        advice = _how_to_use(leave_out, experiment, loaded) if found.left_out else ""
    tasks = select_tasks(loaded, names) if names else tasks_in_mixtures(loaded)
    options = CheckOptions(
        split, inputs_length=inputs_length, targets_length=targets_length, length=length
    )
    checked = run_checks(loaded, tasks, options, runner, overlap)
    if as_json:
        print_json({"findings": checked.findings})
    else:
        _print_findings([f for f in checked.findings if not f.accepted], loaded.tasks, show_all)
        examples = counted(sum(subject.stats.examples for subject in checked.read), "example")
        of_tasks = counted(len({subject.task.name for subject in checked.read}), "task")
        say(f"Checked {examples} of {of_tasks}: {_totals(checked.findings)}.", "bold")
    if leave_out:
        warn(f"{leave_out} lists {rows} to leave out.{advice}", "note")
    if checked.failed:
        raise typer.Exit(1)


def _how_to_use(file: Path, name: str, experiment: Experiment) -> str:
    in_use = (dataset.left_out.path for dataset in experiment.datasets if dataset.left_out)
    if any(map(file.samefile, in_use)):
        return " The experiment uses it already."
    if name in built_in_experiments():
        toml, path = (
            f"the TOML file of an experiment that extends {name}",
            file.absolute().as_posix(),
        )
    else:
        toml = str(Path(name).with_suffix(".toml"))
        path = Path(os.path.relpath(file, Path(name).parent)).as_posix()
    return f" Put leave_out = {json.dumps(path, ensure_ascii=False)} at the top of {toml}."


def _print_findings(
    findings: Sequence[Finding], tasks: Mapping[str, TaskSpec], show_all: bool
) -> None:
    sections = defaultdict[tuple[str, str], dict[object, list[Finding]]](dict)
    for finding in findings:
        key = finding if show_all else (finding.dataset or finding.example)
        sections[finding.severity, finding.code].setdefault(key, []).append(finding)
    abridged = False
    for (severity, code), by_dataset in sections.items():
        say(f"{severity} {code}: {CODES[code]}", _STYLES[severity])
        groups = [sorted(group, key=lambda f: -f.count) for group in by_dataset.values()]
        shown = groups if show_all else groups[: _SHOWN[severity]]
        by_heading = defaultdict(list)
        for group in shown:
            heading, template = _subject(group[0], tasks)
            by_heading[heading].append((template, group))
        for heading, members in by_heading.items():
            if heading:
                say(f"  {heading}", "cyan")
            for template, group in members:
                _print_group(group, template, "    " if heading else "  ")
        if rest := [first.dataset or first.example for first, *_ in groups[len(shown) :]]:
            say(f"  Also: {', '.join(dict.fromkeys(rest))}")
        for fix in dict.fromkeys(group[0].fix for group in shown):
            say(f"  Fix: {fix}", "green")
        say()
        abridged |= bool(rest) or any(len(group) > 1 for group in shown)
    if any(finding.task in tasks for finding in findings):
        say(FULL_NAMES, "dim")
    if abridged:
        say("--all prints every finding, and a task's name narrows the check to it.")


def _subject(finding: Finding, tasks: Mapping[str, TaskSpec]) -> tuple[str, str]:
    """The dataset and the template that a finding is about. Either may be empty."""
    if finding.task and finding.task in tasks:
        return dataset_and_template(tasks[finding.task])
    return finding.dataset or "", finding.task or ""


def _print_group(group: Sequence[Finding], template: str, indent: str) -> None:
    first = group[0]
    place = f"{template} ({first.split})" if template and first.split else template or first.split
    say(f"{indent}{place}: {first.message}" if place else indent + first.message)
    if first.example not in first.message:
        say(f"{indent}  {first.example}", "dim")
    if len(group) > 1:
        say(f"{indent}  and {len(group) - 1:,} more in {first.dataset or 'the sheet'}", "dim")


def _totals(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings if not finding.accepted)
    totals = [counted(counts[severity], severity) for severity in SEVERITIES if counts[severity]]
    if accepted := len(findings) - counts.total():
        totals.append(f"{accepted:,} accepted")
    return ", ".join(totals) or "no findings"
