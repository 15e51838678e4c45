"""An export: a Parquet or JSON Lines file for each split, for use without promptmix."""

import glob
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..examples.kinds import format_of
from ..examples.twins import expand_choices
from ..experiment.specs import TaskSpec
from ..store.filling import Filled
from ..store.stored_split import StoredSplit
from ..system.errors import StoreError, option
from ..system.files import PARTIAL_FILES
from ..system.manifest import ManifestError
from .card import card_features, write_card
from .encoder import Encoder, FileJob, Target
from .record import RECORD, OutputManifest, Stats, TaskRecord
from .schemas import Schema, count_spelled, json_rows

_COMPACT_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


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

    def patterns(self, target: Target) -> list[str]:
        splits = {*target.asked, *target.recorded}
        return [glob.escape(f"{split}.{self.file_format}") for split in splits]

    def plan(self, filled: Filled) -> tuple[dict[str, FileJob | None], str]:
        task, name = filled.split.task, f"{filled.split.lazy.name}.{self.file_format}"
        return {name: ExportJob(task, filled.stored, self.out / task.name / name, self.schema)}, ""

    def start(self, target: Target, changing: bool) -> TaskRecord:
        return TaskRecord(
            target.current,
            schema=self.schema.name,
            vocabulary=target.task.tokens.name if self.schema.has_tokens else "",
            model=target.task.model.name,
            features=card_features(self.schema.types([target.task]), self.file_format),
        )

    def finish(self, target: Target, failed: bool) -> list[str]:
        self.files.remove(*self.out.glob(PARTIAL_FILES))
        target.manifest.write(target.manifest_path)
        return write_card(target.manifest, self.out, self.guard)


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
