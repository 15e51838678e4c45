"""The files that `init` writes: a new experiment, or more for one that exists."""

import csv
import io
from pathlib import Path
from typing import Any

import tomlkit

from ...experiment.files import ExperimentFiles
from ...experiment.rules import read_rules
from ...prompts.library import DEFAULT_FOLDER
from ...system.errors import ExperimentError, option
from ...system.overwriting import OverwriteGuard
from ..template_text import replace_text

Table = dict[str, Any]
_TOP = {"vocabulary": "t5", "templates": [DEFAULT_FOLDER]}


def write_experiment(
    sheet: Path, lines: list[Table], settings: Table, templates: dict[Path, str]
) -> list[Path]:
    """`lines` are the rows of the sheet, and `settings` the keys of its TOML file."""
    toml = sheet.with_suffix(".toml")
    if taken := next(filter(Path.exists, (sheet, toml)), None):
        raise ExperimentError(
            f"{taken} exists already. Add to that experiment with {option('add', True)}, or name "
            f"another folder with {option('out')}."
        )
    writer = csv.DictWriter(table := io.StringIO(), list(lines[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(lines)
    return _write({sheet: table.getvalue(), toml: tomlkit.dumps(_TOP | settings), **templates})


def add_to_experiment(
    sheet: Path, lines: list[Table], settings: Table, templates: dict[Path, str]
) -> list[Path]:
    """Each line becomes a dataset's table, so the sheet may have any columns and dialect."""
    toml = sheet.with_suffix(".toml")
    if not (toml.exists() or sheet.exists()):
        raise ExperimentError(
            f"There is no {sheet} to add to. Name its folder with {option('out')}, or leave out "
            f"{option('add', True)}."
        )
    files = ExperimentFiles.read(sheet if sheet.exists() else toml)
    names = {row.dataset for layer in files.layers() for row in layer.rows}
    document = tomlkit.parse(toml.read_bytes().decode("utf-8-sig") if toml.exists() else "")
    for line in lines:
        if (name := line["dataset"]) in names or name in document.get("datasets", {}):
            raise ExperimentError(
                f"{toml} has a dataset {name!r} already. Choose another name with {option('name')}."
            )
        own = {key: value for key, value in line.items() if key != "dataset"}
        own |= {"groups": line["groups"].split(";"), **settings.get("datasets", {}).get(name, {})}
        document.setdefault("datasets", tomlkit.table(is_super_table=True))[name] = own
    # Without mixtures, each group is one. A new one is needed only for a group that none takes.
    taken = {word for rule in read_rules(files) for word in (rule.name, *rule.groups)}
    for name, rule in settings["mixtures"].items():
        if "mixtures" in document and name not in taken:
            document.setdefault("mixtures", {})[name] = rule
    if globs := settings.get("exclude"):
        document["exclude"] = [*files.settings.exclude, *globs]
    if templates and DEFAULT_FOLDER not in files.settings.templates:
        document["templates"] = [DEFAULT_FOLDER, *files.settings.templates]
    written = _write(templates)
    replace_text(toml, tomlkit.dumps(document))
    return [toml, *written]


def _write(contents: dict[Path, str]) -> list[Path]:
    for path in contents:
        OverwriteGuard().check(path, is_ours=False)
    for path, text in contents.items():
        replace_text(path, text)
    return list(contents)
