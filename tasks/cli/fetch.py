from typing import Annotated

import typer

from .. import settings
from ..experiment.fetch import Fetched, fetch_dataset
from ..experiment.selection import select_tasks
from ..vocabulary import load_encoder, load_tokenizer
from ..vocabulary.pretrained import open_pretrained
from .options import DEFAULT_EXPERIMENT, ExperimentOption, JsonOption, SplitOption, load_experiment
from .output import fail_on, print_json, print_table, reasons, say, working


def fetch(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="Tasks, mixtures or globs whose datasets to get."),
    ] = None,
    split: SplitOption = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Download the templates, the vocabulary and the datasets of each NAME, for offline use."""
    with working("Fetching the templates and the vocabulary"):
        loaded = load_experiment(experiment)
        if model := loaded.model.name:
            load_tokenizer(loaded.model)
            _ = open_pretrained(model).stop_ids  # They are in a file of their own.
        else:
            load_encoder(loaded.vocabulary)
    datasets = list(dict.fromkeys(task.dataset for task in select_tasks(loaded, names or [])))
    fetched: list[Fetched] = []
    for number, dataset in enumerate(datasets, 1):
        with working(f"Fetching {dataset.label} ({number} of {len(datasets)})"):
            fetched.append(fetch_dataset(dataset, split))

    if split and fetched and not any(item.rows or item.error for item in fetched):
        fail_on([f"None of these datasets has the split {split!r}. Correct --split, or omit it."])
    if as_json:
        print_json({"home": str(settings.home()), "datasets": fetched})
    else:
        if fetched:
            rows = (
                [f.dataset, f.source, "failed" if f.error else reasons(f.rows)] for f in fetched
            )
            print_table("Datasets", ["Dataset", "Source", "Rows"], rows)
        tokens = f"and the vocabulary of {loaded.name}"
        if model:
            tokens = f"of {loaded.name} and the tokenizer of {model}"
        say(f"The templates {tokens} are ready for offline use.")
        if not names:
            say("To download datasets too, name their tasks or mixtures, or '*' for all.")
    fail_on(item.error for item in fetched if item.error)
