"""Finds each dataset's templates in an ordered list of folders and promptsource releases."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

from ...system.errors import TemplateError, suggest
from ..prompt import Template
from .files import FILE_NAME, read_templates
from .releases import RELEASES, release_folder

INSTALLED = "installed"
DEFAULT_FOLDER = "templates"


class TemplateLibrary:
    """Each location is a promptsource release, `installed`, or a folder relative to `folder`."""

    def __init__(self, locations: Sequence[str], folder: Path) -> None:
        self.locations, self._base = tuple(locations), folder
        self._own_folders = {
            location: _own_folder(location, folder)
            for location in locations
            if location not in (*RELEASES, INSTALLED)
        }

    def templates(self, label: str, *, own_only: bool = False) -> tuple[Template, ...]:
        """The templates in the first location that has the dataset, ordered by name."""
        if (location := self.location_of(label, own_only=own_only)) is None:
            return ()
        path = self._folder(location) / label / FILE_NAME
        return read_templates(path, check_syntax=location in self._own_folders)

    def location_of(self, label: str, *, own_only: bool = False) -> str | None:
        """The first location that has a dataset such as "glue/mrpc". Later ones are not fetched."""
        for location in self._own_folders if own_only else self.locations:
            path = self._folder(location) / label / FILE_NAME
            # pathlib would raise for a dataset whose name is too long for a folder.
            if os.path.isfile(path):  # noqa: PTH113
                return location
            # Otherwise a later location would silently stand in for the user's own file.
            if os.path.isfile(near_miss := path.with_suffix(".yml")):  # noqa: PTH113
                raise TemplateError(f"{near_miss}: rename this file to {FILE_NAME}.")
        return None

    def datasets(self) -> set[str]:
        """The datasets in any location. The longest form of a name is "owner/dataset/subset"."""
        return {
            path.parent.relative_to(folder).as_posix()
            for folder in map(self._folder, self.locations)
            for depth in (1, 2, 3)
            for path in folder.glob("*/" * depth + FILE_NAME)
        }

    def around_own_folder(self) -> tuple["TemplateLibrary", Path | None, "TemplateLibrary"]:
        """The locations before the user's first folder, that folder, and those after it."""
        own = next(iter(self._own_folders), None)
        index = len(self.locations) if own is None else self.locations.index(own)
        return (
            TemplateLibrary(self.locations[:index], self._base),
            None if own is None else self._own_folders[own],
            TemplateLibrary(self.locations[index + 1 :], self._base),
        )

    def _folder(self, location: str) -> Path:
        if location in RELEASES:
            return release_folder(location)
        if location == INSTALLED:
            return _installed_folder()
        return self._own_folders[location]


def _own_folder(location: str, base: Path) -> Path:
    folder = base / os.path.expanduser(location)  # noqa: PTH111 (pathlib raises for ~x)
    if not folder.is_dir() and location != DEFAULT_FOLDER:
        raise TemplateError(
            f"The template location {location!r} is not a release, and {folder} is not a folder. "
            + suggest(location, (*RELEASES, INSTALLED, "a folder that exists"))
        )
    return folder


def _installed_folder() -> Path:
    # find_spec runs none of a top-level package's code.
    spec = importlib.util.find_spec("promptsource")
    for package in (spec and spec.submodule_search_locations) or ():
        if (folder := Path(package, "templates")).is_dir():
            return folder
    raise TemplateError(
        f"The template location {INSTALLED!r} needs an installed promptsource with its templates, "
        f"and this Python has none. Use {' or '.join(RELEASES)} instead, which need no install."
    )
