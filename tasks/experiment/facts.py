"""A dataset's settings: those that ship with promptmix, overridden by the user's."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from .. import settings
from ..prompts.prompt import Answers
from ..prompts.shapes import SHAPES
from ..prompts.template import Template
from ..sources import SOURCE_KEYS
from ..toml_file import Kind, Section
from .config import DATASET_DEFAULTS, read_defaults

_TEMPLATE_KEYS = ("unlabelled", "references", "group", "several_targets")
_KEYS = (*_TEMPLATE_KEYS, "metrics", "parts", "shape", "where", "templates_of", *DATASET_DEFAULTS)
_MARK = Kind("a whole number or text", lambda value: isinstance(value, int | str))


@dataclass
class DatasetFacts:
    unlabelled: tuple[tuple[str, int | str], ...] | None = None
    # A glob of template names to Jinja; the first that matches applies.
    references: dict[str, str] = field(default_factory=dict)
    group: str | None = None
    metrics: tuple[str, ...] = ()
    # The name of each part to its splits, and the source's names for them.
    parts: dict[str, dict[str, str]] = field(default_factory=dict)
    source_overrides: dict[str, Any] = field(default_factory=dict)
    # The tables that those come from, for messages.
    source_sections: list[Section] = field(default_factory=list)
    shape: str = ""
    # Empty templates that name the shape's tasks, and point to the setting's line for messages.
    shape_templates: tuple[Template, ...] = ()
    where: str = ""
    where_place: str = ""
    several_targets: bool = False
    # The keys of `DATASET_DEFAULTS` that its tables set.
    chosen: dict[str, Any] = field(default_factory=dict)
    # The folder of another dataset's templates, and the place of the setting.
    templates_of: str = ""
    templates_of_place: str = ""

    def answers(self, template_name: str) -> Answers:
        matching = (t for glob, t in self.references.items() if fnmatchcase(template_name, glob))
        return Answers(self.unlabelled, next(matching, None) or None, self.group)

    def update(self, section: Section, source_keys: Mapping[str, Kind]) -> None:
        section.allow_only((*_KEYS, *source_keys))
        values = section.values
        if "shape" in values:
            self._read_shape(section)
        if "where" in values:
            self.where, self.where_place = _read_where(section), section.place("where")
        if "templates_of" in values:
            self.templates_of = section.string("templates_of").strip("/")
            self.templates_of_place = section.place("templates_of")
        self.chosen |= read_defaults(section, DATASET_DEFAULTS)
        self.several_targets = section.flag("several_targets", self.several_targets)
        if "unlabelled" in values:
            self.unlabelled = _unlabelled_marks(section.section("unlabelled"))
        if isinstance(values.get("references"), str):
            self.references = {"*": values["references"]}
        elif "references" in values:
            self.references = _texts(section.section("references"))
        if "parts" in values:
            self.parts = {name: _texts(part) for name, part in section.section("parts").sections()}
        self.group = section.string("group", self.group or "") or None
        self.metrics = section.strings("metrics", self.metrics)
        if overrides := section.checked(source_keys):
            self.source_overrides |= overrides
            self.source_sections.append(section)

    def _read_shape(self, section: Section) -> None:
        if key := next((key for key in _TEMPLATE_KEYS if key in section.values), None):
            raise section.error(key, f"{key} has no effect on the tasks of a shape. Remove it.")
        self.shape = section.option("shape", SHAPES)
        shape, (path, _, line) = SHAPES[self.shape], section.place("shape").rpartition(":")
        self.shape_templates = tuple(
            Template(name, "", metrics=shape.metrics, path=path, line=int(line))
            for name in shape.tasks
        )


def dataset_facts(
    dataset: str, label: str, overrides: Mapping[str, Sequence[Section]], speech: bool = False
) -> DatasetFacts:
    facts, source_keys = DatasetFacts(), SOURCE_KEYS
    if speech:
        from ..sources.speech import SPEECH_KEYS
        from ..speech.options import Perturbations

        source_keys = source_keys | SPEECH_KEYS
    for entries in (_packaged(), overrides):
        for key in dict.fromkeys((dataset, label)):
            for section in entries.get(key, ()):
                facts.update(section, source_keys)
                if speech:  # Validated here, where an error can name its line.
                    Perturbations.read(section.section("perturbations"))
    return facts


@functools.cache
def _packaged() -> dict[str, list[Section]]:
    answers = Section.read(settings.packaged_data() / "answers.toml")
    return {name: [section] for name, section in answers.sections()}


def _read_where(section: Section) -> str:
    import jinja2

    if not (condition := section.string("where").strip()):
        return ""
    try:
        jinja2.Environment().parse(f"{{% if ({condition}) %}}{{% endif %}}")
    except (jinja2.TemplateSyntaxError, ValueError, SyntaxError, RecursionError):
        raise section.error(
            "where",
            f"where is not a Jinja condition: {condition!r:.80}. Write one without braces, such "
            """as "label is not none" or "language == 'en'".""",
        ) from None
    return condition


def _texts(section: Section) -> dict[str, str]:
    return {key: section.string(key) for key in section.values}


def _unlabelled_marks(section: Section) -> tuple[tuple[str, int | str], ...]:
    return tuple((column, section.get(column, _MARK)) for column in section.values)
