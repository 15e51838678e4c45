"""The sheet and the TOML file of an experiment, and of those that it extends."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .. import settings
from ..errors import ExperimentError, VocabularyError
from ..prompts.library import TemplateLibrary
from ..vocabulary import VocabularySpec
from .config import Config, read_config
from .sheet import Sheet, read_sheet
from .toml_file import Section

MAX_EXTENDS = 8


@dataclass(frozen=True)
class ExperimentFiles:
    path: Path
    sheet: Sheet
    config: Config
    base: "ExperimentFiles | None"

    @classmethod
    def read(cls, experiment: str | os.PathLike[str]) -> "ExperimentFiles":
        return _read(_find(experiment, Path.cwd()), depth=0)

    def layers(self) -> Iterator["ExperimentFiles"]:
        """The experiments that it extends, innermost first, and then itself."""
        if self.base:
            yield from self.base.layers()
        yield self

    def library(self) -> TemplateLibrary:
        if override := settings.templates_override():
            return TemplateLibrary([override], Path.cwd())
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
        try:
            return VocabularySpec.parse(section.string("vocabulary", "t5"), self.path.parent)
        except VocabularyError as error:
            raise section.error("vocabulary", str(error)) from None


def built_in_experiments() -> dict[str, Path]:
    """Each name with its TOML file."""
    sheets = sorted(settings.packaged_data().glob("*/*.csv"))
    return {path.stem: path.with_suffix(".toml") for path in sheets}


def _find(experiment: str | os.PathLike[str], folder: Path) -> Path:
    """The path of the sheet, which an experiment that extends another need not have."""
    built_in = built_in_experiments()
    path = folder / Path(built_in.get(str(experiment), experiment)).expanduser()
    if not path.is_file():
        raise ExperimentError(
            f"{path}: there is no such sheet. Give the path of a CSV file, or one of "
            f"{', '.join(built_in)}."
        )
    return path.with_suffix(".csv") if path.suffix.lower() == ".toml" else path


def _read(path: Path, depth: int) -> ExperimentFiles:
    toml = path.with_suffix(".toml")
    section = Section.read(toml) if toml.exists() else Section(toml, "", {})
    base = None
    if extends := section.string("extends"):
        if depth == MAX_EXTENDS:
            problem = f"experiments extend each other in a circle, or over {MAX_EXTENDS} deep."
            raise section.error("extends", f"{problem} Remove one `extends`.")
        try:
            base_path = _find(extends, path.parent)
        except ExperimentError as error:
            raise section.error("extends", str(error)) from None
        base = _read(base_path, depth + 1)
    sheet = Sheet(()) if base and not path.exists() else read_sheet(path)
    if sheet.original and not toml.exists():
        section = Section.read(built_in_experiments()[sheet.original])
    return ExperimentFiles(path, sheet, read_config(section, base.config if base else None), base)
