"""Lists and searches the templates in an experiment's locations, even for datasets it lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ..experiment.files import ExperimentFiles
from ..experiment.specs import task_name
from ..prompts.library import TemplateLibrary
from ..prompts.library.releases import RELEASES
from ..prompts.prompt import Template
from ..system.errors import TemplateError, option, suggest


@dataclass(frozen=True)
class FoundTemplate:
    # As "glue/mrpc".
    dataset: str
    location: str
    template: Template


def libraries_of(files: ExperimentFiles, dataset: str | None) -> list[TemplateLibrary]:
    """A library for each sheet of the experiment, starting with the sheet that lists `dataset`."""
    layers = [layer for layer in files.layers() if layer.rows][::-1]
    layers.sort(key=lambda layer: all(row.label != dataset for row in layer.rows))
    return [layer.library() for layer in layers]


def list_templates(
    libraries: Sequence[TemplateLibrary], dataset: str | None, search: str | None = None
) -> list[FoundTemplate]:
    """Each dataset's templates, from the first location that has it.

    Args:
        libraries: Where to look, in order.
        dataset: "glue/mrpc", a glob, or "glue" for all its subsets. None is every dataset.
        search: Words that a template must all have, in any case: in its dataset's name, its own,
            its Jinja, its choices or its metrics.
    """
    listed = _first_found(libraries, dataset) if dataset else []
    if not listed:
        known = sorted({label for library in libraries for label in library.datasets()})
        globs = (dataset, f"{dataset}/*") if dataset else ("*",)
        labels = [label for label in known if any(fnmatchcase(label, glob) for glob in globs)]
        if dataset and not labels:
            places = ", ".join(map(repr, _locations(libraries)))
            problem = f"There are no templates for {dataset!r} in {places}."
            near = suggest(dataset, known) if known else ""
            raise TemplateError(
                " ".join(filter(None, (problem, near, promptsource_advice(libraries))))
            )
        listed = [each for label in labels for each in _first_found(libraries, label)]
    words = (search or "").casefold().split()
    return [each for each in listed if all(word in _searched_text(each) for word in words)]


def pick_template(listed: Sequence[FoundTemplate], name: str) -> FoundTemplate:
    """The template called `name`, or the one whose task is called that."""
    # Some of promptsource's names end in a space, which a listing cannot show.
    matches = [each for each in listed if each.template.name == name] or [
        each
        for each in listed
        if name in (each.template.name.strip(), task_name(each.dataset, each.template.name))
    ]
    if not matches:
        names = dict.fromkeys(each.template.name for each in listed)
        raise TemplateError(f"There is no template {name!r} to copy. {suggest(name, names)}")
    if len(matches) > 1:
        raise TemplateError(
            f"{len(matches)} datasets have a template {name!r}. Name one as DATASET. "
            + suggest("", (each.dataset for each in matches))
        )
    return matches[0]


def promptsource_advice(libraries: Sequence[TemplateLibrary]) -> str:
    """Advice to search promptsource, unless it is a location already. `init` does not add it."""
    if any(each in (*RELEASES, "installed") for each in _locations(libraries)):
        return ""
    return f"To look in promptsource, add {option('location', next(iter(RELEASES)), flag='from')}."


def _first_found(libraries: Sequence[TemplateLibrary], dataset: str) -> list[FoundTemplate]:
    for library in libraries:
        if location := library.location_of(dataset):
            return [FoundTemplate(dataset, location, each) for each in library.templates(dataset)]
    return []


def _searched_text(listed: FoundTemplate) -> str:
    template = listed.template
    texts = (listed.dataset, template.name, template.jinja, template.answer_choices or "")
    return " ".join((*texts, *template.metrics)).casefold()


def _locations(libraries: Sequence[TemplateLibrary]) -> list[str]:
    return list(dict.fromkeys(each for library in libraries for each in library.locations))
