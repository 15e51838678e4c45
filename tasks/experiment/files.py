"""The sheet and the TOML file of an experiment, and of those that it extends."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import settings
from ..errors import ExperimentError
from ..prompts.library import TemplateLibrary
from ..toml_file import Section
from ..vocabulary import VocabularySpec
from .config import DEFAULTS, Config, read_config
from .sheet import Sheet, read_sheet

FALLBACK = "d4"
MAX_EXTENDS = 8
SHEET_NAME = "experiment.csv"  # In a folder that `init` made.


@dataclass(frozen=True)
class ExperimentFiles:
    path: Path
    sheet: Sheet
    config: Config
    base: "ExperimentFiles | None"

    @classmethod
    def read(
        cls, experiment: str | os.PathLike[str], defaults: Mapping[str, Any] = DEFAULTS
    ) -> "ExperimentFiles":
        return _read(*_find(experiment, Path.cwd()), defaults, depth=0)

    def layers(self) -> Iterator["ExperimentFiles"]:
        """The experiments that it extends, innermost first, and then itself."""
        if self.base:
            yield from self.base.layers()
        yield self

    def argument(self) -> str:
        """A built-in experiment's name, or else the path of the sheet or of a lone TOML file."""
        toml = self.path.with_suffix(".toml")
        if built_in_experiments().get(toml.stem) == toml:
            return toml.stem
        return str(self.path if self.path.exists() else self.config.section.path)

    def library(self) -> TemplateLibrary:
        if override := settings.templates_override():
            return TemplateLibrary([override], Path.cwd())
        with self.config.section.locating("templates"):
            return TemplateLibrary(self.config.templates, self.path.parent)

    def vocabulary(self) -> VocabularySpec:
        if override := settings.vocabulary_override():
            return VocabularySpec.parse(override, Path.cwd())
        section = self.config.section
        named = self._named_vocabulary()
        return replace(named, shift=section.integer("vocabulary_shift", named.shift, minimum=0))

    def _named_vocabulary(self) -> VocabularySpec:
        section = self.config.section
        if self.base and "vocabulary" not in section.values:
            return self.base.vocabulary()
        name = section.string("vocabulary", "t5")
        with section.locating("vocabulary"):
            return VocabularySpec.parse(name, self.path.parent)


def built_in_experiments() -> dict[str, Path]:
    """Each name with its TOML file."""
    sheets = sorted(settings.packaged_data().glob("*/*.csv"))
    return {path.stem: path.with_suffix(".toml") for path in sheets}


def experiment_by_default() -> str:
    """The experiment to use without -e: PROMPTMIX_EXPERIMENT, this folder's sheet, or else d4."""
    if name := settings.default_experiment():
        try:
            _find(name, Path.cwd())
        except ExperimentError as error:
            raise ExperimentError(f"PROMPTMIX_EXPERIMENT is {name!r}: {error}") from None
        return name
    return SHEET_NAME if Path(SHEET_NAME).is_file() else FALLBACK


def _find(experiment: str | os.PathLike[str], folder: Path) -> tuple[Path, Path]:
    """The paths of the sheet and of the TOML file. One of them may not exist."""
    built_in = built_in_experiments()
    # Unlike pathlib's, these two do not raise for a name such as "~$mine.csv".
    path = folder / os.path.expanduser(built_in.get(str(experiment), experiment))  # noqa: PTH111
    if not os.path.isfile(path):  # noqa: PTH113
        if os.path.isfile(inside := path / SHEET_NAME):  # noqa: PTH113
            raise ExperimentError(f"{path} is a folder. Give the path of its sheet, {inside}.")
        raise ExperimentError(
            f"{path}: there is no such sheet. Give the path of a CSV file, or one of "
            f"{', '.join(built_in)}."
        )
    if path.suffix.lower() == ".toml":
        return _beside(path, ".csv", ".CSV", ".tsv", ".TSV"), path
    return path, _beside(path, ".toml", ".TOML")


def _beside(path: Path, *suffixes: str) -> Path:
    candidates = [path.with_suffix(suffix) for suffix in suffixes]
    return next(filter(Path.exists, candidates), candidates[0])


def _read(path: Path, toml: Path, defaults: Mapping[str, Any], depth: int) -> ExperimentFiles:
    section = Section.read(toml) if toml.exists() else Section(toml, "", {})
    base = None
    if extends := section.string("extends"):
        if depth == MAX_EXTENDS:
            problem = f"experiments extend each other in a circle, or over {MAX_EXTENDS} deep."
            raise section.error("extends", f"{problem} Remove one `extends`.")
        with section.locating("extends"):
            paths = _find(extends, path.parent)
        base = _read(*paths, defaults, depth + 1)
    sheet = Sheet(()) if base and not path.exists() else read_sheet(path)
    original = Section.read(built_in_experiments()[sheet.original]) if sheet.original else None
    if original and not toml.exists():
        section = original
    config = read_config(section, base.config if base else None, original, defaults)
    return ExperimentFiles(path, sheet, config, base)
