from typing import Annotated

import typer

from .. import settings
from ..experiment.fetch import Fetched, fetch_dataset
from ..experiment.leaving_out import LeavingOut, ShareChange, leave_out
from ..experiment.selection import select_tasks
from ..vocabulary import load_encoder, load_tokenizer
from ..vocabulary.pretrained import open_pretrained
from .options import DEFAULT_EXPERIMENT, ExperimentOption, JsonOption, SplitOption, load_experiment
from .output import fail_on, print_json, print_table, reasons, say, say_verbatim, working


def fetch(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME",
            help="Tasks, mixtures or globs whose datasets to download. [default: no datasets]",
        ),
    ] = None,
    split: SplitOption = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Download templates, the vocabulary and datasets, for offline use."""
    with working("Fetching the templates and the vocabulary"):
        loaded = load_experiment(experiment)
        if model := loaded.model.name:
            load_tokenizer(loaded.model)
            _ = open_pretrained(model).stop_ids  # Downloads the file that holds them.
        else:
            load_encoder(loaded.vocabulary)
    datasets = list(dict.fromkeys(task.dataset for task in select_tasks(loaded, names or [])))
    fetched: list[Fetched] = []
    for number, dataset in enumerate(datasets, 1):
        with working(f"Fetching {dataset.label} ({number} of {len(datasets)})"):
            fetched.append(fetch_dataset(dataset, split))

    if split and fetched and not any(item.rows or item.error for item in fetched):
        fail_on([f"None of these datasets has the split {split!r}. Correct --split, or omit it."])
    missing = [item.dataset for item in fetched if item.missing]
    without = leave_out(loaded, names or [], missing) if missing else None
    if as_json:
        print_json({"home": str(settings.home()), "datasets": fetched, "without_missing": without})
    else:
        if fetched:
            rows = ([item.dataset, item.source, _outcome(item)] for item in fetched)
            print_table("Datasets", ["Dataset", "Source", "Rows"], rows)
        tokens = f"and the vocabulary of {loaded.name}"
        if model:
            tokens = f"of {loaded.name} and the tokenizer of {model}"
        say(f"The templates {tokens} are ready for offline use.")
        if not names:
            say("To download datasets too, name their tasks or mixtures, or '*' for all.")
        if missing:
            say(f"\nMissing from the Hub: {', '.join(missing)}.")
        if without:
            _print_way_out(without)
    fail_on(item.error for item in fetched if item.error)


def _outcome(item: Fetched) -> str:
    if item.error:
        return "missing" if item.missing else "failed"
    return reasons(item.rows)


def _print_way_out(without: LeavingOut) -> None:
    say("To go on without them, save these lines as without.toml and give -e without.toml:\n")
    say_verbatim(without.toml)
    for change in without.changes:
        say(_describe(change))


def _describe(change: ShareChange) -> str:
    kept = f"{change.mixture} then keeps {change.tasks_after:,} of {change.tasks_before:,} tasks."
    if not change.tasks_after:
        return kept
    if not change.factors:
        return f"{kept} The shares cannot be worked out, as a dataset's size is unknown."
    lost = ", ".join(f"{name} had {share:.2%}" for name, share in change.lost.items())
    factors = " to ".join(dict.fromkeys(f"{factor:.3f}" for factor in change.factors))
    return f"{kept} Of its examples, {lost}. Each other share is multiplied by {factors}."
