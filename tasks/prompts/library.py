"""Finds each dataset's templates in an ordered list of folders and promptsource releases."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

from ..errors import TemplateError, suggest
from .releases import RELEASES, release_folder
from .template import Template
from .template_files import FILE_NAME, read_templates

INSTALLED = "installed"
DEFAULT_FOLDER = "templates"


class TemplateLibrary:
    """Each location is a promptsource release, `installed`, or a folder relative to `folder`."""

    def __init__(self, locations: Sequence[str], folder: Path) -> None:
        self.locations = tuple(locations)
        self._own_folders = {
            location: _own_folder(location, folder)
            for location in self.locations
            if location not in (*RELEASES, INSTALLED)
        }
        self._found: dict[tuple[str, str], tuple[Template, ...]] = {}

    def templates(self, dataset: str, subset: str | None = None) -> tuple[Template, ...]:
        """The templates in the first location that has the dataset, ordered by name."""
        key = (dataset, subset or "")
        if key not in self._found:
            self._found[key] = self._search(Path(*key, FILE_NAME))
        return self._found[key]

    def fetch(self) -> None:
        """Downloads every release among the locations, so that no lookup needs the network."""
        for location in self.locations:
            if location in RELEASES:
                release_folder(location)

    def _search(self, relative: Path) -> tuple[Template, ...]:
        for location in self.locations:
            path = self._folder(location) / relative
            if path.is_file():
                return read_templates(path, check_syntax=location in self._own_folders)
            # Otherwise a later location would silently stand in for the user's own file.
            if (near_miss := path.with_suffix(".yml")).is_file():
                raise TemplateError(f"{near_miss}: rename this file to {FILE_NAME}.")
        return ()

    def _folder(self, location: str) -> Path:
        if location in RELEASES:
            return release_folder(location)
        if location == INSTALLED:
            return _installed_folder()
        return self._own_folders[location]


def _own_folder(location: str, base: Path) -> Path:
    folder = base / Path(location).expanduser()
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
