"""Datasets on the Hugging Face Hub, fetched once by `datasets` and then read without it.

A revision is resolved to a commit here, and the answer is kept. Left to itself, `datasets` calls
the Hub on every load, and when offline takes the newest cached copy whatever was pinned.
"""

import re
import tempfile
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...system.errors import SourceError, suggest
from ...system.home_cache import read_cached, record_path, rows_digest, write_cached
from .failures import USE_ANOTHER, MissingDatasetError, ask_hub

if TYPE_CHECKING:
    from ..arrow.file import ArrowFile

_PARQUET_COPY = "refs/convert/parquet"
_COPY_FILE = re.compile(r"(?P<config>[^/]+)/(?P<split>[^/]+?)(?:-part\d+)?/\d{4}\.parquet")
_TIMEOUT_SECONDS = 10


class _Commit(NamedTuple):
    repository: str
    """The current id. The Hub redirects an older one, but `datasets` needs OWNER/NAME."""
    sha: str
    files: list[str]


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

    @property
    def owner(self) -> str:
        return self.repository.partition("/")[0].casefold()

    def splits(self) -> tuple[str, ...]:
        return tuple(self._listing().files)

    def is_downloaded(self, split: str) -> bool:
        known = read_cached(self._listing_record())
        if not known:
            return False
        # Only now, so that a plan of datasets on the Hub does not load Arrow.
        from ..arrow.file import whole_files

        record = record_path("hub", self.repository, self.config, known["commit"], split)
        return bool(whole_files(record))

    def download(self, split: str) -> list["ArrowFile"]:
        """The Arrow files of one split, in the cache of `datasets`."""
        from ..arrow.file import kept_files

        listing = self._listing()
        if split not in listing.files:
            raise SourceError(
                f"{self} has no split {split!r}, only {', '.join(listing.files)}. "
                "Correct `splits` in the experiment's settings, or pin an older revision."
            )
        key = (self.repository, self.config, listing.commit, split)
        record = record_path("hub", *key)
        # If there is a record and its files are not whole, the cache was damaged since.
        load = partial(self._load, listing, split, rows_digest(*key), afresh=record.exists())
        return kept_files(record, partial(ask_hub, str(self), load))

    def _load(self, listing: _Listing, split: str, key: str, afresh: bool) -> list["ArrowFile"]:
        import datasets
        from huggingface_hub.errors import RevisionNotFoundError

        from ..arrow.file import ArrowFile

        try:
            # With no network this fails at once; `datasets` would retry for a while.
            commit = self._commit(listing.commit)
        except RevisionNotFoundError as error:
            raise SourceError(
                f"{self}: the Hub no longer has the commit {listing.commit}, which earlier runs "
                f"read. Delete {self._listing_record()} to use the latest commit."
            ) from error
        # Naming the files keeps `datasets` from downloading the other splits as well. It then
        # ignores the types and class names on the dataset's card, so they are passed along.
        builder = _builder(
            commit,
            listing.config,
            Path(datasets.config.HF_DATASETS_CACHE, "promptmix", key),
            data_files={split: listing.files[split]},
            features=datasets.Features.from_dict(listing.features) if listing.features else None,
        )
        builder.download_and_prepare(
            download_mode="reuse_cache_if_exists" if afresh else None, verification_mode="no_checks"
        )
        paths = sorted(Path(builder.cache_dir).absolute().glob("*.arrow"))
        if not paths:
            raise SourceError(f"{self}: the split {split!r} has no rows. Use another.")
        return [ArrowFile.index(path, key) for path in paths]

    def _listing_record(self) -> Path:
        return record_path("revisions", *astuple(self))

    def _listing(self) -> _Listing:
        if known := read_cached(self._listing_record()):
            return _Listing(**known)
        listing = ask_hub(str(self), self._ask)
        write_cached(self._listing_record(), vars(listing))
        return listing

    def _ask(self) -> _Listing:
        from huggingface_hub.errors import RevisionNotFoundError

        commit = self._commit(self.revision)
        if f"{commit.repository.rpartition('/')[2]}.py" in commit.files:
            if self.revision not in (None, "main"):
                raise SourceError(
                    f"{self} is a loading script, which `datasets` no longer runs. "
                    f"Pin a commit of its {_PARQUET_COPY} branch instead."
                )
            try:
                return self._list_copy(self._commit(_PARQUET_COPY))
            except RevisionNotFoundError as error:
                raise MissingDatasetError(
                    f"{self} is a loading script, which `datasets` no longer runs, and has no "
                    f"Parquet copy. {USE_ANOTHER}"
                ) from error
        if all(file.startswith((".", "LICENSE")) or file.endswith(".md") for file in commit.files):
            raise MissingDatasetError(f"{self} holds no data files. {USE_ANOTHER}")
        if "README.md" not in commit.files and any(map(_COPY_FILE.fullmatch, commit.files)):
            return self._list_copy(commit)
        with tempfile.TemporaryDirectory() as scratch:
            builder = _builder(commit, self.config, Path(scratch))
        config, features = builder.config, builder.info.features
        files = {str(split): list(urls) for split, urls in config.data_files.items()}
        return _Listing(commit.sha, config.name, files, features.to_dict() if features else None)

    def _commit(self, revision: str | None) -> _Commit:
        from huggingface_hub import HfApi

        api = HfApi()
        info: Any = api.dataset_info(self.repository, revision=revision, timeout=_TIMEOUT_SECONDS)
        if info.gated:  # Listing a gated dataset's files succeeds without access.
            api.auth_check(info.id, repo_type="dataset")
        return _Commit(info.id, info.sha, sorted(file.rfilename for file in info.siblings or ()))

    def _list_copy(self, commit: _Commit) -> _Listing:
        configs: dict[str, dict[str, list[str]]] = {}
        for match in filter(None, map(_COPY_FILE.fullmatch, commit.files)):
            configs.setdefault(match["config"], {}).setdefault(match["split"], []).append(match[0])
        config = self.config or (next(iter(configs)) if len(configs) == 1 else "default")
        if config not in configs:
            raise SourceError(
                f"{self} has no subset {config!r} in its Parquet copy. {suggest(config, configs)}"
            )
        if any(split.startswith("partial-") for split in configs[config]):
            raise MissingDatasetError(
                f"{self}: the Parquet copy holds only the first part of the dataset. {USE_ANOTHER}"
            )
        return _Listing(commit.sha, None, configs[config])


def _builder(commit: _Commit, config: str | None, cache: Path, **options: Any) -> Any:
    """`cache` must hold nothing else: when a call fails, `datasets` silently uses what is there."""
    import datasets

    # Without the prefix, a folder of the same name would be read in its place.
    return datasets.load_dataset_builder(
        f"hf://datasets/{commit.repository}",
        config,
        revision=commit.sha,
        cache_dir=str(cache),
        **options,
    )
