from ..api import fetch as api
from ..authoring.dataset_removal import DatasetRemoval, ShareChange
from ..experiment.specs import Experiment
from .flags import prints
from .output import print_table, reasons, say, say_verbatim


@prints(api.fetch)
def fetch(result: api.Fetched, experiment: Experiment) -> None:
    """Download templates, the vocabulary and datasets, for offline use."""
    if fetched := result.datasets:
        rows = ([item.dataset, item.source, _outcome(item)] for item in fetched)
        print_table("Datasets", ["Dataset", "Source", "Rows"], rows)
    tokens = f"and the vocabulary of {experiment.name}"
    if model := experiment.model.name:
        tokens = f"of {experiment.name} and the tokenizer of {model}"
    say(f"The templates {tokens} are ready for offline use.")
    if not fetched:
        say("To download datasets too, name their tasks or mixtures, or '*' for all.")
    if missing := [item.dataset for item in fetched if item.missing]:
        say(f"\nMissing from the Hub: {', '.join(missing)}.")
    if result.without_missing:
        _print_way_out(result.without_missing)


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
