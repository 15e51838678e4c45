"""Datasets on the Hugging Face Hub, fetched once by `datasets` and then read without it.

A revision is resolved to a commit here, and the answer is kept. Left to itself, `datasets` calls
the Hub on every load, and when offline takes the newest cached copy whatever was pinned.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import SourceError, suggest
from .records import digest, making, recall, record_path, remember

if TYPE_CHECKING:
    from .arrow_file import ArrowFile

_PARQUET_COPY = "refs/convert/parquet"
_COPY_FILE = re.compile(r"(?P<config>[^/]+)/(?P<split>[^/]+?)(?:-part\d+)?/\d{4}\.parquet")
_TIMEOUT_SECONDS = 10
_USE_FILES = "name local files in the sheet's source column"


@dataclass(frozen=True)
class _Listing:
    """A configuration at one commit, and the files of each of its splits."""

    commit: str
    config: str | None
    files: dict[str, list[str]]
    features: dict[str, Any] | None = None


@dataclass(frozen=True)
class HubDataset:
    repository: str
    config: str | None = None
    revision: str | None = None

    def __str__(self) -> str:
        return f"hub:{self.repository}" + (f"@{self.revision}" if self.revision else "")

    def splits(self) -> tuple[str, ...]:
        return tuple(self._listing().files)

    def is_downloaded(self, split: str) -> bool:
        known = recall(record_path("revisions", *astuple(self)))
        if not known:
            return False
        note = record_path("hub", self.repository, self.config, known["commit"], split)
        return bool(_whole_files(note))

    def download(self, split: str) -> list["ArrowFile"]:
        """The Arrow files of one split, in the cache of `datasets`."""
        from .arrow_file import ArrowFile

        listing = self._listing()
        if split not in listing.files:
            raise SourceError(
                f"{self} has no split {split!r}, only {', '.join(listing.files)}. "
                "Correct `splits` in the experiment's TOML file, or pin an older revision."
            )
        key = (self.repository, self.config, listing.commit, split)
        note = record_path("hub", *key)
        if files := _whole_files(note):
            return files
        with making(note):
            if files := _whole_files(note):
                return files
            with self._explained():
                # One call that fails at once; `datasets` would retry each of its own for a while.
                self._contents(listing.commit)
                # A note without whole files means that the cache was damaged after it was made.
                paths = self._load(listing, split, afresh=note.exists())
                files = [ArrowFile.index(path, digest(*key)) for path in paths]
            if not files:
                raise SourceError(f"{self}: the split {split!r} has no rows. Use another.")
            remember(note, [file.to_record(note.parent) for file in files])
            return files

    def _load(self, listing: _Listing, split: str, *, afresh: bool) -> list[Path]:
        import datasets

        # Naming the files keeps `datasets` from downloading the other splits as well. It then
        # ignores the types and class names on the dataset's card, so they are passed along.
        builder = datasets.load_dataset_builder(
            self.repository,
            listing.config,
            revision=listing.commit,
            data_files={split: listing.files[split]},
            features=datasets.Features.from_dict(listing.features) if listing.features else None,
        )
        builder.download_and_prepare(
            download_mode="reuse_cache_if_exists" if afresh else None, verification_mode="no_checks"
        )
        return sorted(Path(builder.cache_dir).absolute().glob("*.arrow"))

    def _listing(self) -> _Listing:
        note = record_path("revisions", *astuple(self))
        if known := recall(note):
            return _Listing(**known)
        with self._explained():
            listing = self._ask()
        remember(note, vars(listing))
        return listing

    def _ask(self) -> _Listing:
        from huggingface_hub.errors import RevisionNotFoundError

        commit, names = self._contents(self.revision)
        if f"{self.repository.rpartition('/')[2]}.py" in names:
            if self.revision not in (None, "main"):
                raise SourceError(
                    f"{self} is a loading script, which `datasets` no longer runs. "
                    f"Pin a commit of its {_PARQUET_COPY} branch instead."
                )
            try:
                return self._list_copy(*self._contents(_PARQUET_COPY))
            except RevisionNotFoundError as error:
                raise SourceError(
                    f"{self} is a loading script, which `datasets` no longer runs, and has no "
                    f"Parquet copy. Name another repository, or {_USE_FILES}."
                ) from error
        if "README.md" not in names and any(map(_COPY_FILE.fullmatch, names)):
            return self._list_copy(commit, names)

        import datasets

        builder = datasets.load_dataset_builder(self.repository, self.config, revision=commit)
        config, features = builder.config, builder.info.features
        files = {str(split): list(urls) for split, urls in config.data_files.items()}
        return _Listing(commit, config.name, files, features.to_dict() if features else None)

    def _contents(self, revision: str | None) -> tuple[str, list[str]]:
        from huggingface_hub import HfApi

        info: Any = HfApi().dataset_info(
            self.repository, revision=revision, timeout=_TIMEOUT_SECONDS
        )
        return info.sha, sorted(file.rfilename for file in info.siblings or ())

    def _list_copy(self, commit: str, names: list[str]) -> _Listing:
        configs: dict[str, dict[str, list[str]]] = {}
        for match in filter(None, map(_COPY_FILE.fullmatch, names)):
            configs.setdefault(match["config"], {}).setdefault(match["split"], []).append(match[0])
        config = self.config or (next(iter(configs)) if len(configs) == 1 else "default")
        if config not in configs:
            raise SourceError(
                f"{self} has no subset {config!r} in its Parquet copy. {suggest(config, configs)}"
            )
        if any(split.startswith("partial-") for split in configs[config]):
            raise SourceError(
                f"{self}: the Parquet copy holds only the first part of the dataset. "
                f"Name another repository, or {_USE_FILES}."
            )
        return _Listing(commit, None, configs[config])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns the many errors of `datasets` and of the Hub's client into one message."""
        try:
            yield
        except SourceError:
            raise
        except Exception as error:
            raise SourceError(f"{self}: {_explain(error)}") from error


def _whole_files(note: Path) -> list["ArrowFile"]:
    from .arrow_file import ArrowFile

    files = [ArrowFile.from_record(record, note.parent) for record in recall(note) or ()]
    return [file for file in files if file] if all(files) else []


def _explain(error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "the dataset is gated. Ask for access on its page, then run `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            "the Hub has no such dataset, or it is private. Check the id, run `hf auth login`, "
            f"or {_USE_FILES}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return "the repository has no such revision. Pin a commit, tag or branch that it has."
    cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
    # By name, because the client's HTTP library differs from one release to the next.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & {"TransportError", "ConnectionError", "Timeout"}:
        return (
            f"not downloaded yet, and the Hub cannot be reached ({cause}). "
            "Run `promptmix fetch` with a network, or put the files under PROMPTMIX_DATA."
        )
    return f"cannot be loaded ({cause}). Check the subset and the revision, or {_USE_FILES}."
