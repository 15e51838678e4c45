"""The sheet and TOML file for a checkout of Super-NaturalInstructions, as Tk-Instruct uses it."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...system.errors import ExperimentError
from ...system.text_files import read_lines

SHAPE = "natural-instructions"
_SCORED_INSTANCES = 100
_LISTS = {"train": "train_tasks.txt", "eval": "test_tasks.txt"}
_COLUMNS = ("dataset", "category", "groups", "train_size", "source")
_UNLISTED = "other"
_FORMULA_MARKS = "=+-@ \t"
# Tk-Instruct shows the definition and two positive examples. These are the other two prompts.
_EXCLUDE = ["*_definition", "*_definition_pos2_neg2_explanations"]


def is_checkout(data: Path) -> bool:
    return any((data / "tasks").glob("task*.json"))


def read_checkout(
    checkout: Path, relative: Callable[[Path], str]
) -> tuple[list[dict[str, Any]], dict[str, Any], list[str]]:
    """The sheet's rows, its TOML, and notes. `relative` gives a path as the sheet has it."""
    lists = {group: checkout / "splits/default" / name for group, name in _LISTS.items()}
    listed = {group: set(map(str.strip, read_lines(path))) - {""} for group, path in lists.items()}
    paths = sorted(p for p in (checkout / "tasks").glob("*.json") if not p.name.startswith("."))
    rows, tables, sizes = [], {}, Counter[str]()
    for path in paths:
        name, source = path.stem.lstrip(_FORMULA_MARKS), relative(path)
        groups = [group for group in listed if path.stem in listed[group]] or [_UNLISTED]
        tables[name] = dict[str, Any](shape=SHAPE, rows_at="Instances")
        if "eval" in groups:
            source = f"train={source};test={source}"
            tables[name]["first_rows"] = {"test": _SCORED_INSTANCES}
        category, instances = _read_task(path)
        cells = (name, category.lstrip(_FORMULA_MARKS), ";".join(groups), instances, source)
        rows.append(dict(zip(_COLUMNS, cells, strict=True)))
        sizes.update(groups)

    used = [group for group in (*listed, _UNLISTED) if sizes[group]]
    mixtures = {group: {"groups": [group], "rate": "equal"} for group in used}
    notes = [f"Task files by group: {', '.join(f'{group} {sizes[group]:,}' for group in used)}."]
    for group, path in lists.items():
        if absent := sorted(listed[group] - {path.stem for path in paths}):
            notes.append(f"{path} lists {len(absent):,} that tasks/ lacks, such as {absent[0]}.")
    return rows, {"exclude": _EXCLUDE, "mixtures": mixtures, "datasets": tables}, notes


def _read_task(path: Path) -> tuple[str, int]:
    """Its first category, and its number of instances."""
    try:
        task = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ExperimentError(f"{path}: cannot be read ({error}). Check it out again.") from None
    if not isinstance(task, dict) or not isinstance(task.get("Instances"), list):
        raise ExperimentError(f'{path}: it has no list of "Instances". Move it out of tasks/.')
    categories = task.get("Categories") or ""
    category = categories[0] if isinstance(categories, list) else categories
    return str(category), len(task["Instances"])
