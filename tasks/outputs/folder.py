"""A folder of the user's that a command writes in."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..experiment.specs import DatasetSpec
from ..system.errors import SourceError, StoreError, option
from ..system.files import failed_to_write
from ..system.locks import locked

_LOCK = ".promptmix.lock"


def local_folder(out: str | os.PathLike[str]) -> Path:
    """Raises for a URL or a file, before any long work."""
    given = option("out", os.fspath(out))
    if "://" in given:
        raise StoreError(f"{given} is not on this machine. Write to a folder, then copy it.")
    folder = Path(out).expanduser().absolute()
    if folder.exists() and not folder.is_dir():
        raise StoreError(f"{given} is a file. Name a folder.")
    return folder


@contextmanager
def writing_in(out: Path) -> Iterator[None]:
    """Locks `out`, so that any temporary file in it must be left over from a dead run."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with locked(out / _LOCK):
            yield
    except OSError as error:
        if not failed_to_write(error, out):
            raise
        raise StoreError(
            f"Cannot write in {out} ({error.strerror or error}). Make room, or name another "
            f"folder with {option('out')}. The next run goes on from what is finished."
        ) from None


def data_files(datasets: Iterable[DatasetSpec]) -> Iterator[Path]:
    """The local files that the datasets read, which no output may replace."""
    for dataset in datasets:
        if dataset.source.local:
            with suppress(SourceError):  # Reading the dataset reports it.
                for paths in dataset.source.local.files().values():
                    yield from paths
