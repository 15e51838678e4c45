"""Other repositories of a dataset, which are read only if the main one is missing from the Hub."""

import functools
import logging
from collections.abc import Collection, Iterable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SourceError
from .facts import Repairs
from .hub import HubDataset
from .hub_failures import MissingDatasetError
from .places import OnHub
from .records import recall, record_path, remember

if TYPE_CHECKING:
    from .rows import Rows


@dataclass(frozen=True)
class Fallbacks:
    # In the order to try them.
    allowed: tuple[HubDataset, ...]
    # The ids of third parties' copies to which the user has not consented.
    untrusted: tuple[str, ...]
    # What a copy must have, by the names that templates see.
    columns: tuple[str, ...]

    @classmethod
    def of(
        cls, first: HubDataset, ids: Iterable[str], columns: Iterable[str], trusted: Collection[str]
    ) -> "Fallbacks":
        """Each id is OWNER/NAME[@REVISION]. If its owner is not `first`'s, it must be `trusted`."""
        allowed, untrusted = [], []
        for repository, _, revision in (each.partition("@") for each in ids):
            if _owner(repository) == _owner(first.repository) or repository in trusted:
                allowed.append(HubDataset(repository, first.config, revision or None))
            else:
                untrusted.append(repository)
        return cls(tuple(allowed), tuple(untrusted), tuple(columns))


@dataclass(frozen=True)
class OnHubWithFallbacks(OnHub):
    """Remembers the first copy that passes the checks, so that later runs read it offline."""

    fallbacks: Fallbacks

    def origin(self) -> str:
        return str(self._chosen() or self.dataset)

    def is_on_this_machine(self, split: str) -> bool:
        return any(each and each.is_downloaded(split) for each in (self.dataset, self._chosen()))

    def open(self, split: str, repairs: Repairs) -> "Rows":
        # Prefer rows already downloaded from the main repository, so that the fingerprint stays the
        # same.
        if (chosen := self._chosen()) and not self.dataset.is_downloaded(split):
            return self._open_copy(chosen, split, repairs)
        try:
            return super().open(split, repairs)
        except MissingDatasetError as error:
            problems = [str(error)]
        for copy in self.fallbacks.allowed:
            try:
                rows = self._open_copy(copy, split, repairs)
            except MissingDatasetError as error:
                problems.append(str(error))
                continue
            remember(self._note(), str(copy))
            return rows
        problems += (
            f"A third party has a copy, whose rows nobody has compared with the original's. To "
            f"read it, add {repository} to PROMPTMIX_TRUSTED_COPIES."
            for repository in self.fallbacks.untrusted
        )
        raise MissingDatasetError(" ".join(problems))

    def _open_copy(self, copy: HubDataset, split: str, repairs: Repairs) -> "Rows":
        if split not in (splits := copy.splits()):
            raise self._mismatch(copy, f"it has no split {split!r}, only {', '.join(splits)}")
        rows, size = OnHub(copy, {}).open(split, repairs), self.official_sizes[split]
        if len(rows) != size:
            raise self._mismatch(copy, f"its split {split!r} has {len(rows):,} rows, not {size:,}")
        if lacking := [name for name in self.fallbacks.columns if name not in rows.columns]:
            raise self._mismatch(copy, f"it lacks the columns {', '.join(lacking)}")
        _announce(self.dataset, copy, self._note())
        return rows

    def _mismatch(self, copy: HubDataset, difference: str) -> SourceError:
        problem = f"{copy} cannot stand in for {self.dataset}: {difference}."
        if self._chosen():
            problem += f" Delete {self._note()} to try the other repositories."
        return MissingDatasetError(problem)

    def _chosen(self) -> HubDataset | None:
        noted = recall(self._note())
        return next((copy for copy in self.fallbacks.allowed if str(copy) == noted), None)

    def _note(self) -> Path:
        return record_path("fallbacks", *astuple(self.dataset))


def _owner(repository: str) -> str:
    return repository.partition("/")[0].casefold()


@functools.cache
def _announce(first: HubDataset, copy: HubDataset, note: Path) -> None:
    whose = "the" if _owner(copy.repository) == _owner(first.repository) else "a third party's"
    logging.getLogger("promptmix").warning(
        "promptmix: %s was missing, so its rows come from %s copy %s. To try it again, delete %s.",
        *(first, whose, copy, note),
    )
