"""Datasets on the Hugging Face Hub, fetched once and then read without `datasets`.

A revision is resolved to a commit here, and the answer is kept. Left to itself, `datasets` calls
the Hub on every load, and when offline takes the newest cached copy whatever was pinned.
"""

import math
import re
import tempfile
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...system import migrations
from ...system.errors import SourceError, suggest
from ...system.home_cache import read_cached, record_path, rows_digest, write_cached
from ..facts import FirstRows, class_labels
from ..formats.options import ReadOptions
from ..layout import split_names
from .failures import USE_ANOTHER, MissingDatasetError, ask_hub

if TYPE_CHECKING:
    from ..arrow.file import ArrowFile

_PARQUET_COPY = "refs/convert/parquet"
_COPY_FILE = re.compile(r"(?P<config>[^/]+)/(?P<split>[^/]+?)(?:-part\d+)?/\d{4}\.parquet")
# `datasets` would guess the types of these: `NA` would be missing, and `007` would be 7.
_TEXT_FILE = re.compile(r".*\.(csv|tsv|jsonl?)(\.gz|\.zst)?", re.IGNORECASE)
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
    # The `ReadOptions` that the card states. None if it was not asked for them.
    options: dict[str, Any] | None = None

    def is_text(self, split: str) -> bool:
        return all(map(_TEXT_FILE.fullmatch, self.files.get(split, [""])))


@dataclass(frozen=True)
class HubDataset:
    repository: str
    config: str | None = None
    revision: str | None = None
    read_options: ReadOptions = field(default_factory=ReadOptions)
    # Only the files that hold these are downloaded.
    first_rows: FirstRows = field(default_factory=FirstRows)

    def __str__(self) -> str:
        return f"hub:{self.repository}" + (f"@{self.revision}" if self.revision else "")

    @property
    def owner(self) -> str:
        return self.repository.partition("/")[0].casefold()

    def splits(self) -> tuple[str, ...]:
        return tuple(self._listing().files)

    def is_downloaded(self, split: str) -> bool:
        if not read_cached(self._listing_record()):
            return False
        # Only now, so that a plan of datasets on the Hub does not load Arrow.
        from ..arrow.file import whole_files

        split = split_names(self.splits()).get(split, split)
        return any(map(whole_files, self._records(split)))

    def classes(self, split: str) -> dict[str, tuple[str, ...]]:
        """The class names on the card, for files that cannot hold them."""
        listing = self._listing()
        return class_labels(listing.features or {}) if listing.is_text(split) else {}

    def download(self, split: str) -> list["ArrowFile"]:
        from ..arrow.file import kept_files, whole_files

        listing = self._listing()
        if split not in listing.files:
            raise SourceError(
                f"{self} has no split {split!r}, only {', '.join(listing.files)}. "
                "Correct `splits` in the experiment's settings, or pin an older revision."
            )
        if (stated := self.read_options.stated()) and not listing.is_text(split):
            raise SourceError(f"{self}: {min(stated)} applies only to CSV and JSON. Remove it.")
        whole, needed = self._records(split)
        # If there is a record and its files are not whole, the cache was damaged since.
        load = partial(self._load, listing, split, afresh=needed.exists())
        return whole_files(whole) or kept_files(needed, partial(ask_hub, str(self), load))

    def _key(self, split: str) -> tuple[Any, ...]:
        return self.repository, self.config, self._listing().commit, split

    def _records(self, split: str) -> tuple[Path, Path]:
        """Of files that would serve if they were here, and of as much as is needed."""
        key, most = self._key(split), self.first_rows.of(split, self.splits(), self)
        limit = () if most is None else (most,)
        if self._listing().is_text(split):
            # More shards would change the first rows' fingerprint, and perhaps their types.
            key, limit = (*key, self.read_options.stated(), *limit), ()
        return record_path("hub", *key), record_path("hub", *key, *limit)

    def _pinned_commit(self, listing: _Listing) -> _Commit:
        from huggingface_hub.errors import RevisionNotFoundError

        try:
            # With no network this fails at once; `datasets` would retry for a while.
            return self._commit(listing.commit)
        except RevisionNotFoundError as error:
            raise SourceError(
                f"{self}: the Hub no longer has the commit {listing.commit}, which earlier runs "
                f"read. Delete {self._listing_record()} to use the latest commit."
            ) from error

    def _load(self, listing: _Listing, split: str, afresh: bool) -> list["ArrowFile"]:
        urls, most = listing.files[split], self.first_rows.of(split, self.splits(), self)
        count = len(urls) if most is None else 1
        while True:
            if listing.is_text(split):
                files = self._read_text(listing, split, urls[:count])
            else:
                files = self._build(listing, split, urls[:count], afresh)
            rows = sum(sum(file.lengths) for file in files)
            # With no row to spare, the first rows would get the whole split's fingerprint.
            if most is None or count >= len(urls) or rows > most:
                return files
            count = math.ceil(count * (most + 1) / max(rows, 1))

    def _read_text(self, listing: _Listing, split: str, urls: list[str]) -> list["ArrowFile"]:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        from ..copies import arrow_copies

        names = [url.removeprefix("hf://datasets/").split(f"@{listing.commit}/") for url in urls]
        where: dict[str, Any] = {"repo_type": "dataset", "revision": listing.commit}
        if not all(try_to_load_from_cache(*name, **where) for name in names):
            self._pinned_commit(listing)
        paths = [Path(hf_hub_download(*name, **where)) for name in names]
        on_card = listing.options or replace(self, revision=listing.commit)._ask().options or {}
        options = ReadOptions(**on_card | self.read_options.stated())
        old_record = record_path("hub", *self._key(split))
        return migrations.same_rows_as_before(old_record, arrow_copies(paths, options))

    def _build(
        self, listing: _Listing, split: str, urls: list[str], afresh: bool
    ) -> list["ArrowFile"]:
        import datasets

        from ..arrow.file import ArrowFile

        key = rows_digest(*self._key(split))
        # Naming the files keeps `datasets` from downloading the other splits as well. It then
        # ignores the types and class names on the dataset's card, so they are passed along.
        builder = _builder(
            self._pinned_commit(listing),
            listing.config,
            Path(datasets.config.HF_DATASETS_CACHE, "promptmix", key),
            data_files={split: urls},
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
        return record_path("revisions", self.repository, self.config, self.revision)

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
        stated = {
            "columns": getattr(config, "names", None),
            "rows_at": getattr(config, "field", None),
        }
        return _Listing(commit.sha, config.name, files, features and features.to_dict(), stated)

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
