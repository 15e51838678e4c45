"""A dataset's place on the Hub: its repository or, if that is missing, a copy."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...system import log, settings
from ...system.errors import SourceError
from ...system.home_cache import read_cached, record_path, write_cached
from ..facts import Repairs
from .dataset import HubDataset
from .failures import MissingDatasetError

if TYPE_CHECKING:
    from ..rows import Rows


@dataclass(frozen=True)
class OnHub:
    """Remembers the first fallback that passes the checks, so that later runs read it offline."""

    name: str
    dataset: HubDataset
    official_sizes: tuple[tuple[str, int], ...]
    # How to get the files, if the Hub has none of the rows.
    manual: str | None
    # Copies, in the order to try them, and the columns that they must have.
    fallbacks: tuple[HubDataset, ...]
    fallback_columns: tuple[str, ...]
    # The third parties' repositories to which the user has consented.
    trusted: frozenset[str]

    def origin(self) -> str:
        return "manual download" if self.manual else str(self._chosen() or self.dataset)

    def splits(self) -> tuple[str, ...]:
        return tuple(dict(self.official_sizes)) or self.dataset.splits()

    def size(self, split: str) -> int:
        sizes = dict(self.official_sizes)
        return sizes[split] if sizes else len(self.open(split, Repairs()))

    def is_on_this_machine(self, split: str) -> bool:
        return any(each and each.is_downloaded(split) for each in (self.dataset, self._chosen()))

    def address(self, split: str) -> Hashable:
        return self.dataset.repository, self.dataset.config, split

    def open(self, split: str, repairs: Repairs) -> "Rows":
        if self.manual:
            folder = (settings.data_folder() or Path("$PROMPTMIX_DATA")) / self.name
            raise MissingDatasetError(
                f"{self.name} needs a manual download. {self.manual} Put the files in {folder}, "
                "or name their folder as the dataset's source."
            )
        # Rows already downloaded from the main repository come first, to keep their fingerprint.
        if (chosen := self._chosen()) and not self.dataset.is_downloaded(split):
            return self._open_copy(chosen, split, repairs)
        try:
            return _rows(self.dataset, split, repairs)
        except MissingDatasetError as error:
            problems = [str(error)]
        for copy in self.fallbacks:
            try:
                rows = self._open_copy(copy, split, repairs)
            except MissingDatasetError as error:
                problems.append(str(error))
            else:
                write_cached(self._record(), str(copy))
                return rows
        raise MissingDatasetError(" ".join(problems))

    def _open_copy(self, copy: HubDataset, split: str, repairs: Repairs) -> "Rows":
        if not self._may_read(copy):
            raise MissingDatasetError(
                "A third party has a copy, whose rows nobody has compared with the original's. To "
                f"read it, add {copy.repository} to PROMPTMIX_TRUSTED_COPIES."
            )
        if split not in (splits := copy.splits()):
            raise self._mismatch(copy, f"it has no split {split!r}, only {', '.join(splits)}")
        rows, size = _rows(copy, split, repairs), self.size(split)
        if len(rows) != size:
            raise self._mismatch(copy, f"its split {split!r} has {len(rows):,} rows, not {size:,}")
        if lacking := [name for name in self.fallback_columns if name not in rows.columns]:
            raise self._mismatch(copy, f"it lacks the columns {', '.join(lacking)}")
        whose = "the" if copy.owner == self.dataset.owner else "a third party's"
        log.warn_once(
            f"{self.dataset} was missing, so its rows come from {whose} copy {copy}. "
            f"To try it again, delete {self._record()}."
        )
        return rows

    def _mismatch(self, copy: HubDataset, difference: str) -> SourceError:
        problem = f"{copy} cannot stand in for {self.dataset}: {difference}."
        if self._chosen():
            problem += f" Delete {self._record()} to try the other repositories."
        return MissingDatasetError(problem)

    def _may_read(self, copy: HubDataset) -> bool:
        return copy.owner == self.dataset.owner or copy.repository in self.trusted

    def _chosen(self) -> HubDataset | None:
        allowed = filter(self._may_read, self.fallbacks)
        return next((copy for copy in allowed if str(copy) == read_cached(self._record())), None)

    def _record(self) -> Path:
        dataset = self.dataset
        return record_path("fallbacks", dataset.repository, dataset.config, dataset.revision)


def _rows(dataset: HubDataset, split: str, repairs: Repairs) -> "Rows":
    from ..rows import Rows

    origin = f"{dataset}, split {split}"
    return Rows(origin, partial(dataset.download, split), repairs, dataset.classes(split))
