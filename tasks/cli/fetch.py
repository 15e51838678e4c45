from typing import Annotated

import typer

from ..api import fetch as api
from ..authoring.dataset_removal import DatasetRemoval, ShareChange
from .options import DEFAULT_EXPERIMENT, ExperimentOption, JsonOption, SplitOption, load_experiment
from .output import fail_on, print_json, print_table, reasons, say, say_verbatim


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
    loaded = load_experiment(experiment)
    result = api.fetch(names or (), loaded, split=split)
    fetched, model = result.datasets, loaded.model.name
    if as_json:
        print_json(result.to_json())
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
        if missing := [item.dataset for item in fetched if item.missing]:
            say(f"\nMissing from the Hub: {', '.join(missing)}.")
        if result.without_missing:
            _print_way_out(result.without_missing)
    fail_on(item.error for item in fetched if item.error)


def _outcome(item: api.FetchedDataset) -> str:
    if item.error:
        return "missing" if item.missing else "failed"
    return reasons(item.rows)


def _print_way_out(without: DatasetRemoval) -> None:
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
