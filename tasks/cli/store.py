from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import typer
from rich.filesize import decimal

from .. import settings
from ..experiment.specs import TaskSpec
from ..option_types import NonNegative
from ..store import inventory, pruning
from ..store.inventory import CachedFile, Entry
from .flags import EXPERIMENT, Flag, load_experiment, with_flags
from .output import counted, print_json, say, warn
from .task_table import print_task_table


@with_flags(everything=Flag("--all"), experiments=Flag(EXPERIMENT.names, "EXPERIMENT"))
def store(
    prune: bool = False,
    unfinished: bool = False,
    unused_days: NonNegative | None = None,
    stale: bool = False,
    rows: bool = False,
    everything: bool = False,
    dry_run: bool = False,
    experiments: list[str] | None = None,
    as_json: bool = False,
) -> None:
    """List the prepared examples that are kept in PROMPTMIX_HOME, or remove some.

    Args:
        prune: Remove what any of the next five options selects.
        unfinished: Select what interrupted or failed runs left, including the shards that the next
            run would resume from.
        unused_days: Select what was not used for this many days. Arrow copies and index files go by
            the file system's access time.
        stale: Select the splits that no experiment given with -e produces. A split made with
            --model is judged with that model, and stays if its source or model cannot be read.
        rows: Select the Arrow copies of local files. They are made again when next read.
        everything: Select every split, Arrow copy and index file.
        dry_run: Only list what `prune` would remove.
        experiments: An experiment that you use. Its tasks are listed by dataset, and the splits
            that none of those named produces are marked stale.
    """
    selects = unfinished or stale or rows or everything or unused_days is not None
    if prune and not selects:
        raise typer.BadParameter(
            "--prune needs --unfinished, --unused-days N, --stale, --rows or --all."
        )
    if not prune and (selects or dry_run):
        raise typer.BadParameter(
            "add --prune to remove, or --prune --dry-run to see what would go."
        )
    if prune and stale != bool(experiments):
        raise typer.BadParameter(
            "with --prune, --stale and -e go together. All experiments share the store, so name "
            "each one whose entries should stay."
        )

    loaded = [load_experiment(name) for name in experiments or ()]
    stale_paths = None
    if prune:
        selection = pruning.Selection(unfinished, unused_days, stale, loaded, rows, everything)
        pruned = pruning.prune(selection, dry_run=dry_run)
        entries, copies, warnings = pruned.entries, pruned.row_copies, pruned.warnings
        indexes = pruned.indexes
        verb = "Would remove" if dry_run else "Removed"
    else:
        entries, copies, warnings = inventory.list_entries(), inventory.list_row_copies(), []
        indexes = inventory.list_indexes()
        if loaded:
            stale_paths, warnings = pruning.find_stale(entries, loaded)
        verb = f"{settings.home()} holds"

    for warning in warnings:
        warn(warning)
    described = [_describe(entry, stale_paths) for entry in entries]
    size = _size([*entries, *copies, *indexes])
    if as_json:
        print_json(
            {
                "home": str(settings.home()),
                "removed": prune and not dry_run,
                "entries": described,
                "row_copies": [_describe_file(copy) for copy in copies],
                "indexes": [_describe_file(index) for index in indexes],
                "bytes": size,
            }
        )
        return
    if entries:
        tasks = {name: task for each in loaded for name, task in each.tasks.items()}
        _print_entries(entries, stale_paths or set(), tasks)
    parts = [
        f"{counted(len(entries), 'split')} ({decimal(_size(entries))})",
        f"Arrow copies of {counted(len(copies), 'local file')} ({decimal(_size(copies))})",
    ]
    if indexes:
        parts.insert(1, f"{counted(len(indexes), 'index file')} ({decimal(_size(indexes))})")
    say(f"{verb} {', '.join(parts[:-1])} and {parts[-1]}: {decimal(size)} in all.")


def _size(items: Sequence[Entry | CachedFile]) -> int:
    return sum(item.size for item in items)


def _describe(entry: Entry, stale: set[Path] | None) -> dict[str, Any]:
    return {
        "name": entry.label and entry.label.task,
        "split": entry.label and entry.label.split,
        "examples": entry.examples,
        "stale": None if stale is None else entry.path in stale,
        **_describe_file(entry),
    }


def _describe_file(item: Entry | CachedFile) -> dict[str, Any]:
    return {
        "state": item.state,
        "bytes": item.size,
        "last_used": item.last_used.isoformat(),
        "path": str(item.path),
    }


def _print_entries(entries: list[Entry], stale: set[Path], tasks: Mapping[str, TaskSpec]) -> None:
    def cells(entry: Entry) -> list[object]:
        return [
            entry.label.split if entry.label else "",
            "" if entry.examples is None else entry.examples,
            decimal(entry.size),
            f"{entry.last_used.astimezone():%Y-%m-%d}",
            entry.state + ", stale" * (entry.path in stale),
        ]

    print_task_table(
        "Store",
        ["Split", ">Examples", ">Size", "Last used", "State"],
        ((entry.label.task if entry.label else entry.path.name, cells(entry)) for entry in entries),
        tasks,
        lesser=["Last used"],
    )
