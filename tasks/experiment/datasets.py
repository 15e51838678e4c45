"""A row of the sheet, with its settings and templates, as the specs of datasets and tasks."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from ..prompts.library import TemplateLibrary
from ..prompts.library.files import parse_templates
from ..prompts.prompt import NATURAL_INSTRUCTIONS, PLAIN_TEXT, Answers, Prompt, Template
from ..prompts.shapes import SHAPES
from ..sources import SOURCE_KEYS, Source, describe_source, names_manifests
from ..system import settings
from ..system.errors import ExperimentError, SourceError, TemplateError
from ..system.toml_file import Section, types_of
from .files import ExperimentFiles, only_keys_of
from .schema import DatasetDefaults, DatasetSettings, SheetColumns
from .sheet import SheetRow
from .specs import DatasetSpec

_TEMPLATE_KEYS = ("unlabelled", "references", "group", "several_targets")


@dataclass(frozen=True)
class DatasetEntry:
    """A row and its settings: those that ship with promptmix, overridden by the user's."""

    row: SheetRow
    # The file whose sheet has the row, and the outermost one.
    layer: ExperimentFiles
    files: ExperimentFiles
    settings: DatasetSettings
    source_settings: dict[str, Any]
    # By key, the table that set it last.
    tables: dict[str, Section]

    @classmethod
    def of(cls, row: SheetRow, layer: ExperimentFiles, files: ExperimentFiles) -> "DatasetEntry":
        source_keys, is_speech = SOURCE_KEYS, names_manifests(row.source)
        if is_speech:
            from ..sources.speech import SPEECH_KEYS
            from ..speech.options import Perturbations

            source_keys = source_keys | SPEECH_KEYS
        keys = types_of(DatasetSettings) | types_of(SheetColumns) | source_keys
        values = only_keys_of(DatasetDefaults, {**files.defaults, **layer.local, **files.inherited})
        tables: dict[str, Section] = {}
        for entries in (_packaged(), files.dataset_tables):
            for name in dict.fromkeys((row.dataset, row.label)):
                for table in entries.get(name, ()):
                    values |= (own := table.checked(keys))
                    tables |= dict.fromkeys(own, table)
                    _check_table(table, own)
                    if is_speech:  # Validated here, where an error can name its line.
                        Perturbations.read(table.section("perturbations"))
        chosen = DatasetSettings(**only_keys_of(DatasetSettings, values))
        of_source = {key: value for key, value in values.items() if key in source_keys}
        return cls(row, layer, files, chosen, of_source, tables)

    def place(self, key: str) -> str:
        return self.tables[key].place(key) if key in self.tables else ""

    def shape_templates(self) -> list[Template]:
        """Empty templates that name the shape's tasks, and point to its line for messages."""
        if not (shape := SHAPES.get(self.settings.shape)):
            return []
        path, line = self.tables["shape"].position("shape")
        return [Template(n, "", metrics=shape.metrics, path=path, line=line) for n in shape.tasks]

    def specs(self, library: TemplateLibrary) -> Iterator[DatasetSpec]:
        """One for the row, or for each of its parts."""
        row, source = self.row, self._source()
        prompts = list(self._prompts(library, source.is_speech))
        parts = {name: source.with_splits(splits) for name, splits in self.settings.parts.items()}
        written = {*self.layer.local, *self.files.inherited, *self.tables}
        for part, part_source in parts.items() or [(None, source)]:
            key = (row.dataset, row.subset or None, part)
            yield DatasetSpec(
                name=row.dataset,
                subset=row.subset or None,
                part=part,
                source=part_source,
                category=row.category,
                license=row.license,
                groups=row.groups,
                # The sheet's size is that of all parts together.
                train_size=None if part else row.train_size,
                template_count=len(prompts),
                prompts=tuple(replace(prompt, dataset_key=key) for prompt in prompts),
                gated=self.settings.gate,
                extract=self.settings.extract,
                defaulted=frozenset(types_of(DatasetDefaults)) - written,
                place=row.place,
            )

    def _source(self) -> Source:
        row, folder = self.row, self.layer.folder
        try:
            source = describe_source(
                row.dataset, row.subset or None, row.source, folder, self.source_settings
            )
        except SourceError as error:
            places = dict.fromkeys(self.tables[key].place() for key in self.source_settings)
            advice = f" Its settings are at {' and '.join(places)}." if places else ""
            raise ExperimentError(f"{row.place}: {error}{advice}") from None
        if self.settings.shape and source.is_speech:
            raise ExperimentError(f"{row.place}: a speech dataset cannot have a shape. Remove it.")
        if self.settings.shape == PLAIN_TEXT:
            return replace(source, piece_length=self.settings.piece_length)
        if place := self.place("piece_length"):
            raise ExperimentError(f'{place}: piece_length has no effect without shape = "text".')
        return source

    def _prompts(self, library: TemplateLibrary, is_speech: bool) -> Iterator[Prompt]:
        own, top = self.settings, self.files.settings
        fit_length = top.inputs_length if top.fit == "sentences" else 0
        kwargs = top.chat_template_kwargs | own.chat_template_kwargs
        prompt = functools.partial(
            Prompt,
            seed=top.seed,
            where=own.where.strip(),
            where_place=self.place("where"),
            prints_missing=own.missing == "print",
            labels_are_positions=own.integer_labels == "positions",
            cuts_end=own.cut == "end",
            system=own.system,
            template_kwargs=json.dumps(kwargs, default=str) if kwargs else "",
            kept_columns=own.keep_columns,
        )
        for template in self._templates(library):
            yield prompt(
                template,
                answers=self._answers(template.name),
                field_limit=own.field_limit,
                fit_length=fit_length,
                speech=is_speech,
                several_targets=own.several_targets,
            )
        fit_length = fit_length if own.shape == NATURAL_INSTRUCTIONS else 0
        # A shorter text would be split at another word, and its prefix would not fit its target.
        cuts_end = own.cut == "end" or own.shape == PLAIN_TEXT
        for template in self.shape_templates():
            yield prompt(template, fit_length=fit_length, shape=own.shape, cuts_end=cuts_end)

    def _templates(self, library: TemplateLibrary) -> tuple[Template, ...]:
        own = self.settings
        if own.templates:
            templates = map(_inline_template, self.tables["templates"].listed("templates"))
            return tuple(sorted(templates, key=lambda template: template.name))
        if not (other := own.templates_of.strip("/")):
            # With a shape, only the user's folders are searched, so promptsource is not downloaded.
            return library.templates(self.row.label, own_only=bool(own.shape))
        if found := library.templates(other):
            return found
        raise ExperimentError(
            f"{self.place('templates_of')}: templates_of names {other!r}, but no location under "
            f'`templates` has {other}/templates.yaml. Name a dataset and its subset, as "xnli/en".'
        )

    def _answers(self, template_name: str) -> Answers:
        own = self.settings
        by_glob = {"*": own.references} if isinstance(own.references, str) else own.references
        matching = (jinja for glob, jinja in by_glob.items() if fnmatchcase(template_name, glob))
        unlabelled = None if own.unlabelled is None else tuple(own.unlabelled.items())
        return Answers(unlabelled, next(matching, None) or None, own.group or None)


def _check_table(table: Section, values: Mapping[str, Any]) -> None:
    if "shape" in values and (key := next(filter(values.__contains__, _TEMPLATE_KEYS), None)):
        raise table.error(key, f"{key} has no effect on the tasks of a shape. Remove it.")
    if values.get("templates") and values.get("templates_of"):
        raise table.error("templates_of", "templates_of has no effect beside templates. Keep one.")
    if condition := values.get("where", "").strip():
        from ..prompts.jinja.compiling import UnusableText, parse

        try:
            parse(f"{{% if ({condition}) %}}{{% endif %}}")
        except UnusableText:
            raise table.error(
                "where",
                f"where is not a Jinja condition: {condition!r:.80}. Write one without braces, "
                """such as "label is not none" or "language == 'en'".""",
            ) from None


def _inline_template(table: Section) -> Template:
    """Reads it as the only template of a file, so that both have the same keys and checks."""
    place, entry = table.place("jinja"), table.values
    table.checked({key: str if key in ("name", "jinja") else Any for key in entry})
    try:
        [template] = parse_templates(yaml.safe_dump({"templates": [dict(entry)]}), Path())
    except yaml.YAMLError:
        raise TemplateError(f"{place}: give only text, lists of text, True or False.") from None
    except TemplateError as error:
        raise TemplateError(place + re.sub(r"^\.:\d+", "", str(error))) from None
    path, line = table.position("jinja")
    return replace(template, path=path, line=line, keeps_lines=table.text is None)


@functools.cache
def _packaged() -> dict[str, list[Section]]:
    answers = Section.read(settings.packaged_data() / "answers.toml")
    return {name: [section] for name, section in answers.sections().items()}
