"""An export: a Parquet or JSON Lines file for each split, for use without promptmix."""

import glob
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import StoreError, option
from ..examples.kinds import format_of
from ..examples.twins import expand_choices
from ..experiment.specs import TaskSpec
from ..files import PARTIAL_SUFFIX
from ..manifest import ManifestError
from ..store.filling import Filled
from ..store.stored_split import StoredSplit
from .card import card_features, write_card
from .encoder import Encoder, FileJob
from .record import RECORD, OutputManifest, Stats, TaskRecord
from .schemas import Schema, count_spelled, json_rows

_COMPACT_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True)
class ExportEncoder(Encoder):
    schema: Schema
    file_format: str

    label = "Exporting"

    @property
    def text_only(self) -> bool:
        return not self.schema.has_tokens

    def recipe(self, task: TaskSpec) -> dict[str, str]:
        return self.schema.recipe(task)

    def manifest_path(self, task: TaskSpec) -> Path:
        return self.out / RECORD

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

    def patterns(self, splits: Iterable[str]) -> list[str]:
        return [glob.escape(f"{split}.{self.file_format}") for split in splits]

    def describe(self, task: TaskSpec) -> TaskRecord:
        return TaskRecord(
            schema=self.schema.name,
            vocabulary="" if self.text_only else task.tokens.name,
            model=task.model.name,
            features=card_features(self.schema.types([task]), self.file_format),
        )

    def plan(self, filled: Filled) -> tuple[list["ExportJob"], str]:
        task, lazy = filled.split
        path = self.folder(task) / f"{lazy.name}.{self.file_format}"
        return [ExportJob(task, filled.stored, path, self.schema)], ""

    def start(self, path: Path, changing: bool) -> None:
        self.files.remove(*self.out.glob(f".*{PARTIAL_SUFFIX}"))

    def finish(self, path: Path, manifest: OutputManifest, complete: bool) -> list[str]:
        return write_card(manifest, self.out, self.guard)


@dataclass(frozen=True)
class ExportJob(FileJob):
    schema: Schema

    def encode(self, stored: StoredSplit, path: Path) -> Stats:
        task, schema, spelled = self.task, self.schema, 0
        format, types = format_of(task), schema.types([task])
        columns = format.uncut_columns(schema.sources(task))
        with table_writer(path, self.path.suffix, types) as write:
            for numbers, examples in stored.tables():
                if task.score_eval:
                    examples = expand_choices(examples, numbers, columns)
                examples = format.cut(examples.select(columns), {}, lambda _: [])
                spelled += count_spelled(examples)
                write(schema.table(examples, types))
        return {"spelled": spelled} if spelled else {}


@contextmanager
def table_writer(
    path: Path,
    suffix: str,
    types: pa.Schema,
    to_json: Callable[[dict[str, Any]], str] = _COMPACT_JSON,
) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that adds a table to a file in the format that `suffix` names."""
    if suffix.lower() == ".parquet":
        with pq.ParquetWriter(path, types) as writer:
            yield writer.write_table
        return
    # A tool call's JSON may hold a lone surrogate, which is written as its escape.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        yield lambda table: file.writelines(f"{to_json(row)}\n" for row in json_rows(table))
