"""An export: a Parquet or JSON Lines file for each split, for use without promptmix."""

import functools
import glob
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..examples.fingerprints import digest
from ..examples.kinds import format_of
from ..examples.lazy import LazySplit
from ..examples.parts import all_parts
from ..examples.twins import expand_choices
from ..experiment.specs import TaskSpec
from ..sources.json_columns import python_values
from ..store.filling import Filled
from ..store.stored_split import StoredSplit
from ..system.errors import StoreError, option
from ..system.files import PARTIAL_FILES
from ..system.manifest import ManifestError
from .card import CARD, Credit, write_card
from .dataset_card import card_features, dataset_card
from .encoder import Encoder, FileJob, Target
from .kept_columns import kept_values, with_kept_types
from .record import RECORD, OutputManifest, Stats, TaskRecord
from .schemas import Schema, Tokens

_JSON_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class ExportEncoder(Encoder):
    file_format: str

    label = "Exporting"

    def locate(self, task: TaskSpec) -> tuple[Path, Path]:
        return self.out / task.name, self.out / RECORD

    def open_manifest(self, path: Path, warnings: list[str]) -> OutputManifest:
        try:
            manifest = OutputManifest.read(path)
        except ManifestError as error:
            raise StoreError(
                f"{path} is damaged ({error}). Delete the export and make it again, or name "
                f"another folder with {option('out')}."
            ) from None
        if manifest is None:
            return OutputManifest("export", file_format=self.file_format)
        if manifest.kind != "export":
            raise self.guard.refusal(path)
        if (found := manifest.file_format) != self.file_format:
            raise StoreError(
                f"{self.out} holds an export in {found}, and `datasets` reads one format from a "
                f"folder. Add {option('format', found)}, or name another with {option('out')}."
            )
        return manifest

    def recipe(self, task: TaskSpec) -> dict[str, str]:
        kept = task.prompt.kept_columns
        return super().recipe(task) | ({"keep_columns": digest(kept)} if kept else {})

    def patterns(self, target: Target) -> list[str]:
        splits = {*target.asked, *target.recorded}
        return [glob.escape(f"{split}.{self.file_format}") for split in splits]

    def plan(self, filled: Filled) -> tuple[dict[str, FileJob | None], str]:
        task, name = filled.split.task, f"{filled.split.lazy.name}.{self.file_format}"
        return {name: ExportJob(task, filled.stored, self.out / task.name / name, self.schema)}, ""

    def start(self, target: Target, changing: bool) -> TaskRecord:
        return TaskRecord(
            target.current,
            credit=Credit.of(target.task.dataset),
            schema=self.schema.name,
            vocabulary=target.task.tokens.name if self.schema.has_tokens else "",
            model=target.task.model.name,
            features=card_features(_types(self.schema, target.task), self.file_format),
        )

    def finish(self, target: Target, failed: bool) -> list[str]:
        self.files.remove(*self.out.glob(PARTIAL_FILES))
        target.manifest.write(target.manifest_path)
        return write_card(self.out / CARD, dataset_card(target.manifest), self.guard)


@dataclass(frozen=True)
class ExportJob(FileJob):
    schema: Schema

    def encode(self, stored: StoredSplit, path: Path) -> Stats:
        task, schema, counts = self.task, self.schema, Counter[str]()
        format, types = format_of(task), _types(schema, task)
        # The notes say which rows have several examples.
        notes = ["notes"] * (schema.has_tokens and format.is_decoder_only)
        columns = format.uncut_columns(["row", *schema.sources(task), *notes])
        limits = {"tokens": schema.length} if isinstance(schema, Tokens) and schema.length else {}
        # Most exports need nothing but the store.
        lazy = functools.cache(lambda: LazySplit(task.base, self.path.stem))
        parts = [(task, lazy().rows)] if task.prompt.kept_columns else []
        with table_writer(path, self.path.suffix, types) as write:
            for numbers, examples in stored.tables():
                if task.score_eval:
                    examples = expand_choices(examples, numbers, columns)
                examples = examples.select(columns)
                if format.are_split(examples).any():
                    counts["earlier_parts"] -= len(examples)
                    examples = all_parts(lazy(), examples)
                    counts["earlier_parts"] += len(examples)
                examples = (
                    lazy().cut(examples, limits)
                    if limits
                    else format.cut(examples, {}, lambda _: [])
                )
                rows = examples["row"].to_numpy()
                table, more = schema.table(
                    examples, types, kept_values(parts, np.zeros_like(rows), rows)
                )
                write(table)
                counts += more
        return dict(counts)


def _types(schema: Schema, task: TaskSpec) -> pa.Schema:
    return with_kept_types(schema.types([task]), [task])


def json_value(value: object) -> str:
    """For a value of a kept column that JSON has no type for."""
    if isinstance(value, bytes):
        raise StoreError("A column in keep_columns holds bytes. Write Parquet, or leave it out.")
    return str(value)


_COMPACT_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=json_value)


@contextmanager
def table_writer(
    path: Path,
    suffix: str,
    types: pa.Schema,
    to_json: Callable[[dict[str, Any]], str] = _COMPACT_JSON.encode,
) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that adds a table to a file in the format that `suffix` names."""
    if suffix.lower() == ".parquet":
        with pq.ParquetWriter(path, types) as writer:
            yield writer.write_table
        return
    # A tool call's JSON may hold a lone surrogate, which is written as its escape.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        yield lambda table: file.writelines(f"{to_json(row)}\n" for row in _json_rows(table))


def _json_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches(_JSON_ROWS_AT_ONCE):
        columns = (python_values(column, str) for column in batch.columns)
        for values in zip(*columns, strict=True):
            yield dict(zip(table.column_names, values, strict=True))
