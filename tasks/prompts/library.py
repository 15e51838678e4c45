"""Finds each dataset's templates in an ordered list of folders and promptsource releases."""

import importlib.util
import os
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
        self._locations = tuple(locations)
        self._own_folders = {
            location: _own_folder(location, folder)
            for location in locations
            if location not in (*RELEASES, INSTALLED)
        }

    def templates(
        self, dataset: str, subset: str | None = None, *, own_only: bool = False
    ) -> tuple[Template, ...]:
        """The templates in the first location that has the dataset, ordered by name."""
        for location in self._own_folders if own_only else self._locations:
            path = self._folder(location) / dataset / (subset or "") / FILE_NAME
            # pathlib would raise for a dataset whose name is too long for a folder.
            if os.path.isfile(path):  # noqa: PTH113
                return read_templates(path, check_syntax=location in self._own_folders)
            # Otherwise a later location would silently stand in for the user's own file.
            if os.path.isfile(near_miss := path.with_suffix(".yml")):  # noqa: PTH113
                raise TemplateError(f"{near_miss}: rename this file to {FILE_NAME}.")
        return ()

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
