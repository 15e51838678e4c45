from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from typing import Any

import typer
from rich.filesize import decimal

from ..api.command import open_experiment
from ..store.inventory import Item, list_items, mark_stale, store_lock
from ..system import settings
from ..system.errors import counted
from ..system.option_types import NonNegative
from .flags import EXPERIMENT, Flag, with_flags
from .output import print_json, say, warn
from .task_table import print_task_table

_NOUNS = {"entries": "split", "indexes": "index file", "row_copies": "local file"}


@with_flags(everything=Flag("--all"), experiments=Flag(EXPERIMENT.names))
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

    def is_selected(item: Item) -> bool:
        idle_days = (datetime.now(UTC) - item.last_used) / timedelta(days=1)
        return (
            everything
            or (unfinished and item.state == "unfinished")
            or (unused_days is not None and idle_days >= unused_days)
            or (rows and item.kind == "row_copies")
            or bool(item.stale)
        )

    tasks = [task for name in experiments or () for task in open_experiment(name).tasks.values()]
    removes = prune and not dry_run
    with store_lock(shared=False) if removes else nullcontext():
        items = list_items()
        for warning in mark_stale(items, tasks) if experiments else ():
            warn(warning)
        items = [item for item in items if not prune or is_selected(item)]
        for item in items if removes else ():
            item.remove()

    kinds = {kind: [item for item in items if item.kind == kind] for kind in _NOUNS}
    if as_json:
        listed = {kind: list(map(_describe, own)) for kind, own in kinds.items()}
        size = sum(item.size for item in items)
        print_json({"home": str(settings.home()), "removed": removes, **listed, "bytes": size})
        return
    if kinds["entries"]:
        print_task_table(
            "Store",
            ["Split", ">Examples", ">Size", "Last used", "State"],
            map(_row, kinds["entries"]),
            {task.name: task for task in tasks},
        )
    verb = "Removed" if removes else "Would remove" if prune else f"{settings.home()} holds"
    splits, indexes, copies = (
        f"{counted(len(own), _NOUNS[kind])} ({_size(own)})" for kind, own in kinds.items()
    )
    say(f"{verb} {splits}, {indexes} and Arrow copies of {copies}: {_size(items)} in all.")


def _size(items: list[Item]) -> str:
    return decimal(sum(item.size for item in items))


def _describe(item: Item) -> dict[str, Any]:
    of_entry = {
        "name": item.label and item.label.task,
        "split": item.label and item.label.split,
        "examples": item.examples,
        "stale": item.stale,
    }
    return (of_entry if item.kind == "entries" else {}) | {
        "state": item.state,
        "bytes": item.size,
        "last_used": item.last_used.isoformat(),
        "path": str(item.path),
    }


def _row(entry: Item) -> tuple[str, list[object]]:
    is_index = bool(entry.label and entry.label.lengths_only)
    return entry.label.task if entry.label else entry.path.name, [
        entry.label.split if entry.label else "",
        "" if entry.examples is None else entry.examples,
        decimal(entry.size),
        f"{entry.last_used.astimezone():%Y-%m-%d}",
        entry.state + ", lengths only" * is_index + ", stale" * bool(entry.stale),
    ]
