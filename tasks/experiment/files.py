"""The sheet and the settings of an experiment, and of those that it extends."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..prompts.library import TemplateLibrary
from ..system import settings
from ..system.errors import ExperimentError
from ..system.toml_file import Section, types_of
from ..vocabulary import VocabularySpec
from .schema import Defaults, FileSettings, InheritedSettings
from .sheet import SheetRow, read_sheet, rows_of_tables

FALLBACK = "d4"
MAX_EXTENDS = 8
SHEET_NAME = "experiment.csv"  # In a folder that `init` made.
_DICT_NAME = "experiment"

ExperimentSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class ExperimentFiles:
    # The sheet's path, which need not exist. None for a dict.
    path: Path | None
    folder: Path
    section: Section
    rows: tuple[SheetRow, ...]
    base: "ExperimentFiles | None"
    # What applies to its own datasets and mixtures.
    settings: FileSettings
    # The sources of those, weakest first: other defaults than the schema's, `[local]`, and the top
    # of this file and of those that it extends.
    defaults: Mapping[str, Any]
    local: Mapping[str, Any]
    inherited: Mapping[str, Any]

    @classmethod
    def read(
        cls,
        experiment: ExperimentSource,
        defaults: Mapping[str, Any] | None = None,
        folder: Path | None = None,
    ) -> "ExperimentFiles":
        """For a copy of the files, `folder` is where the originals are."""
        if isinstance(experiment, Mapping):
            return _read(None, Section(_DICT_NAME, experiment), defaults or {}, depth=0)
        if not isinstance(experiment, str | os.PathLike):
            raise ExperimentError(
                f"A {type(experiment).__name__} is not an experiment. Give a name, a path, or a "
                'dict such as {"datasets": {"mine": {"source": rows, "templates": [...]}}}.'
            )
        return _read(*_open(_find(experiment, Path.cwd())), defaults or {}, depth=0, folder=folder)

    def layers(self) -> Iterator["ExperimentFiles"]:
        """The experiments that it extends, innermost first, and then itself."""
        if self.base:
            yield from self.base.layers()
        yield self

    @property
    def name(self) -> str:
        return self.path.stem if self.path else _DICT_NAME

    @property
    def without(self) -> set[str]:
        return {label for layer in self.layers() for label in layer.settings.without}

    @cached_property
    def dataset_tables(self) -> dict[str, tuple[Section, ...]]:
        """By a dataset's name or label. Later ones override earlier ones."""
        inherited = self.base.dataset_tables if self.base else {}
        own = self.section.section("datasets").sections()
        return inherited | {name: (*inherited.get(name, ()), table) for name, table in own.items()}

    def argument(self) -> str:
        """A built-in's name, or the path of the sheet or of a lone TOML file. Empty for a dict."""
        if not self.path:
            return ""
        toml = self.path.with_suffix(".toml")
        if built_in_experiments().get(toml.stem) == toml:
            return toml.stem
        return str(self.path) if self.path.exists() else self.section.name

    def library(self) -> TemplateLibrary:
        if override := settings.templates_override():
            return TemplateLibrary([override], Path.cwd())
        with self.section.locating("templates"):
            return TemplateLibrary(self.settings.templates, self.folder)

    def vocabulary(self) -> VocabularySpec:
        if override := settings.vocabulary_override():
            return VocabularySpec.parse(override, Path.cwd())
        own, name = self.settings, self.settings.vocabulary
        if self.base and name is None:
            named = self.base.vocabulary()
        else:
            with self.section.locating("vocabulary"):
                named = VocabularySpec.parse("t5" if name is None else name, self.folder)
        layout: dict[str, Any] = {
            "shift": own.vocabulary_shift,
            "extra_ids": own.vocabulary_extra_ids,
        }
        return replace(named, **{key: n for key, n in layout.items() if n is not None})


def only_keys_of(schema: type, values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in types_of(schema)}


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


def _find(experiment: str | os.PathLike[str], folder: Path) -> Path:
    built_in = built_in_experiments()
    # Unlike pathlib's, these two do not raise for a name such as "~$mine.csv".
    path = folder / os.path.expanduser(built_in.get(str(experiment), experiment))  # noqa: PTH111
    if os.path.isfile(path):  # noqa: PTH113
        return path
    if os.path.isfile(inside := path / SHEET_NAME):  # noqa: PTH113
        raise ExperimentError(f"{path} is a folder. Give the path of its sheet, {inside}.")
    raise ExperimentError(
        f"{path}: there is no such sheet. Give the path of a CSV file, or one of "
        f"{', '.join(built_in)}."
    )


def _open(path: Path) -> tuple[Path, Section]:
    """The sheet's path and the settings, from the path of either file. The other may not exist."""
    if path.suffix.lower() == ".toml":
        return _beside(path, ".csv", ".CSV", ".tsv", ".TSV"), Section.read(path)
    toml = _beside(path, ".toml", ".TOML")
    return path, Section.read(toml) if toml.exists() else Section(str(toml), {}, "")


def _beside(path: Path, *suffixes: str) -> Path:
    candidates = [path.with_suffix(suffix) for suffix in suffixes]
    return next(filter(Path.exists, candidates), candidates[0])


def _read(
    path: Path | None,
    section: Section,
    defaults: Mapping[str, Any],
    depth: int,
    folder: Path | None = None,
) -> ExperimentFiles:
    folder, base = folder or (path.parent if path else Path.cwd()), None
    if extends := section.checked(types_of(FileSettings)).get("extends"):
        if depth == MAX_EXTENDS:
            problem = f"experiments extend each other in a circle, or over {MAX_EXTENDS} deep."
            raise section.error("extends", f"{problem} Remove one `extends`.")
        with section.locating("extends"):
            found = _find(extends, folder)
        base = _read(*_open(found), defaults, depth + 1)

    rows = rows_of_tables(section.section("datasets"), every_table=not (path or base))
    if not (path or base or rows):
        raise section.error("datasets", 'there are no datasets. Add "datasets", or "extends".')
    local = section.section("local").checked(types_of(Defaults))
    if path and (path.exists() or not (base or rows)):
        listed, built_in = read_sheet(path)
        rows = listed + rows
        if built_in:
            original = Section.read(built_in_experiments()[built_in])
            local = original.section("local").checked(types_of(Defaults)) | local
            section = section if Path(section.name).exists() else original

    own = section.checked(types_of(FileSettings))
    inherited = _inherit(section, own, base.inherited if base else {}, folder)
    chosen = FileSettings(**{**defaults, **local, **own, **inherited})
    return ExperimentFiles(path, folder, section, rows, base, chosen, defaults, local, inherited)


def _inherit(
    section: Section, own: Mapping[str, Any], base: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """The base's settings and then this file's, whose paths are made absolute."""
    values = {**base, **only_keys_of(InheritedSettings, own)}
    if values.get("fit") != "sentences":
        if "inputs_length" in own:
            problem = 'inputs_length has no effect without fit = "sentences".'
            raise section.error("inputs_length", problem)
    elif "inputs_length" not in values:
        raise section.error("fit", "fitting needs a length. Add inputs_length, in tokens.")
    elif base.get("fit") != "sentences":
        # Turning fitting on turns field_limit off, unless the same file sets it too.
        values["field_limit"] = own.get("field_limit", 0)
    if own.get("leave_out"):
        values["leave_out"] = str(folder / own["leave_out"])
    for key in filter(own.get, ("model", "chat_template")):
        path = folder / os.path.expanduser(own[key])  # noqa: PTH111
        if path.is_dir() or (key != "model" and (path.is_file() or path.suffix == ".jinja")):
            values[key] = str(path)
    return values
