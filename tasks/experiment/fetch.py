"""Downloads for offline use."""

from dataclasses import dataclass

from ..errors import SourceError
from ..sources.hub_failures import MissingDatasetError
from .specs import DatasetSpec


@dataclass(frozen=True)
class Fetched:
    dataset: str
    source: str
    rows: dict[str, int]
    error: str | None
    # Whether the Hub lacks it, so that trying again will not help.
    missing: bool = False


def fetch_dataset(dataset: DatasetSpec, split: str | None) -> Fetched:
    """Opens every split, or the one named if there is one. A failure is returned, not raised."""
    source, rows, problem, missing = dataset.source, {}, None, False
    try:
        for name in source.splits():
            if split in (None, name):
                rows[name] = len(source.open(name))
    except SourceError as error:
        problem, missing = str(error), isinstance(error, MissingDatasetError)
    return Fetched(dataset.label, source.origin(), rows, problem, missing)
