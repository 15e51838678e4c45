"""`promptmix.fetch`."""

from dataclasses import dataclass
from typing import Any

from ..authoring.dataset_removal import DatasetRemoval, remove_datasets
from ..experiment.loading import ExperimentLike
from ..experiment.selection import select_tasks
from ..experiment.specs import DatasetSpec
from ..sources.hub.failures import MissingDatasetError
from ..system import settings
from ..system.errors import SourceError, counted, first_few, option
from ..system.option_types import Names, listed
from ..system.progress import status
from ..system.results import Table
from ..vocabulary import load_encoder, load_tokenizer
from ..vocabulary.huggingface.pretrained import open_pretrained
from .command import command, open_experiment


@dataclass(frozen=True)
class FetchedDataset:
    dataset: str
    source: str
    # By split.
    rows: dict[str, int]
    error: str | None
    # Whether the Hub lacks it, so that trying again will not help.
    missing: bool = False


@dataclass(frozen=True)
class Fetched(Table):
    home: str
    datasets: list[FetchedDataset]
    # An experiment that goes on without the missing datasets.
    without_missing: DatasetRemoval | None

    def summary(self) -> str:
        failed = [each.dataset for each in self.datasets if each.error]
        ready = counted(len(self.datasets) - len(failed), "dataset")
        return f"{ready} ready" + (f"; failed: {first_few(failed)}" if failed else "")

    def all_errors(self) -> list[str]:
        return [each.error for each in self.datasets if each.error]

    def records(self) -> list[dict[str, Any]]:
        return [
            {"dataset": each.dataset, "source": each.source, **each.rows, "error": each.error}
            for each in self.datasets
        ]


@command
def fetch(
    names: Names = (),
    experiment: ExperimentLike | None = None,
    *,
    split: str | None = None,
) -> Fetched:
    """Downloads an experiment's templates, its tokenizer and some datasets, for offline use.

    Args:
        names: Tasks, mixtures or globs whose datasets to download. * names all. [default: none]
        experiment: Anything that `load` takes. [default: as on the command line]
        split: Work on this split only. [default: all]

    Returns:
        Each dataset's number of rows by split, or in `error` why it could not be fetched.
    """
    loaded = open_experiment(experiment)
    if model := loaded.model.name:
        load_tokenizer(loaded.model)
        _ = open_pretrained(
            model, loaded.model.chat_template
        ).stop_ids  # Downloads the file that holds them.
    else:
        load_encoder(loaded.vocabulary)
    names = listed(names)
    datasets = dict.fromkeys(task.dataset for task in select_tasks(loaded, names))
    fetched = []
    for number, dataset in enumerate(datasets, 1):
        status(f"Fetching {dataset.label} ({number} of {len(datasets)})")
        fetched.append(_fetch_dataset(dataset, split))
    if split and fetched and not any(each.rows or each.error for each in fetched):
        raise SourceError(
            f"None of these datasets has the split {split!r}. "
            f"Correct {option('split')}, or omit it."
        )
    missing = [each.dataset for each in fetched if each.missing]
    return Fetched(str(settings.home()), fetched, remove_datasets(loaded, names, missing))


def _fetch_dataset(dataset: DatasetSpec, split: str | None) -> FetchedDataset:
    source, rows, problem, missing = dataset.source, {}, None, False
    try:
        for name in source.splits():
            if split in (None, name):
                rows[name] = len(source.open(name))
    except SourceError as error:
        problem, missing = str(error), isinstance(error, MissingDatasetError)
    return FetchedDataset(dataset.label, source.origin(), rows, problem, missing)
