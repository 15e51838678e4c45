"""Copies a template into the user's template file for a dataset."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..experiment.datasets import DatasetEntry
from ..experiment.files import ExperimentFiles, built_in_experiments
from ..experiment.loading import load
from ..experiment.sheet import SheetRow
from ..experiment.specs import task_name
from ..prompts.library.files import FILE_NAME
from ..prompts.library.releases import RELEASES
from ..prompts.prompt import Template
from ..system.errors import PromptmixError, TemplateError, option, suggest
from .template_search import FoundTemplate
from .template_text import add_templates, is_blank


@dataclass(frozen=True)
class TemplateCopy:
    name: str
    dataset: str
    path: str
    # The dataset's other templates, copied too since the new file hides the one that had them.
    carried_over: list[str]
    # Empty if the dataset is not in the sheet.
    tasks: list[str]
    columns_checked: bool
    warnings: list[str]


def copy_template(
    files: ExperimentFiles, source: FoundTemplate, dataset: str, name: str | None
) -> TemplateCopy:
    """Adds `source` to the user's own file for `dataset`, under `name` or else its own."""
    template = replace(source.template, name=source.template.name if name is None else name)
    if not template.name.strip():
        raise TemplateError(f"The copy's name is empty. Give one with {option('name', flag='as')}.")
    if any(part.strip() in ("", ".", "..") for part in dataset.split("/")):
        raise TemplateError(f"{dataset!r} is not a dataset. Write it as 'reviews' or 'glue/mrpc'.")
    entry = _entry_of(files, dataset)
    library, shaped = entry.layer.library(), entry.shape_templates()
    path, (*_, later) = _own_file(entry), library.around_own_folder()
    present: tuple[Template, ...] = ()
    hidden: list[FoundTemplate] = []
    if not is_blank(path):
        present = library.templates(dataset)
    elif location := later.location_of(dataset, own_only=bool(shaped)):
        present = later.templates(dataset)
        hidden = [FoundTemplate(dataset, location, each) for each in present]
    _refuse_clash(template, (*present, *shaped), dataset)
    credited = [(each.template, _credit(each)) for each in hidden]
    add_templates(path, [*credited, (template, _credit(source))])
    carried_over = [each.template.name for each in hidden]
    return TemplateCopy(
        template.name, dataset, str(path), carried_over, *_check_copy(files, dataset, template)
    )


def _entry_of(files: ExperimentFiles, dataset: str) -> DatasetEntry:
    """A dataset that no sheet lists is taken to be in the outermost."""
    for layer in files.layers():
        for row in layer.rows:
            if row.label == dataset and row.groups:
                return DatasetEntry.of(row, layer, files)
    return DatasetEntry.of(SheetRow(place="", dataset=dataset), files, files)


def _own_file(entry: DatasetEntry) -> Path:
    """The file to copy into. Raises if the experiment would not read that file."""
    layer, dataset, other = entry.layer, entry.row.label, entry.settings.templates_of
    if (name := layer.argument()) in built_in_experiments():
        raise TemplateError(
            f"The built-in experiment {name} cannot be changed. List {dataset} in a sheet of your "
            "own, and name that with -e."
        )
    if entry.settings.templates:
        raise TemplateError(
            f"{entry.place('templates')}: the templates of {dataset} are written here. Add the "
            "copy by hand, or move them to a file."
        )
    if other:
        raise TemplateError(
            f"{entry.place('templates_of')}: {dataset} uses the templates of {other}. "
            "Copy to that dataset, or remove templates_of."
        )
    earlier, own, _ = layer.library().around_own_folder()
    if own is None or earlier.location_of(dataset):
        raise TemplateError(
            f"{layer.section.name}: a copy needs a folder of your own as the first "
            f"location. Write templates = {['templates', *earlier.locations]}."
        )
    if (near_miss := own / dataset / "templates.yml").exists():
        raise TemplateError(f"{near_miss}: rename this file to {FILE_NAME}.")
    return own / dataset / FILE_NAME


def _refuse_clash(copy: Template, present: Iterable[Template], dataset: str) -> None:
    def task_names(template: Template) -> set[str]:
        name = task_name(dataset, template.name)
        return {name, f"{name}_score_eval"} if template.answer_choices else {name}

    for other in present:
        if shared := task_names(copy) & task_names(other):
            raise TemplateError(
                f"{other.path}:{other.line}: {dataset} has the template {other.name!r} already, "
                f"which makes the task {min(shared)}. Give the copy another name with "
                f"{option('name', flag='as')}."
            )


def _credit(source: FoundTemplate) -> str:
    licence = " (Apache-2.0)" if source.location in RELEASES else ""
    return f"Copied from {source.location}{licence}: {source.dataset}, {source.template.name!r}."


def _check_copy(
    files: ExperimentFiles, dataset: str, copy: Template
) -> tuple[list[str], bool, list[str]]:
    """Returns the copy's tasks, whether its columns were checked, and warnings.

    Columns are checked only if that needs no download.
    """
    from ..checks.gate import gate_warnings
    from ..examples.lazy import LazySplit

    labels = [row.label for layer in files.layers() for row in layer.rows if row.groups]
    if dataset not in labels:
        problem = f"No group of the sheet has {dataset!r}, so the copy makes no task yet."
        return [], False, [f"{problem} {suggest(dataset, labels)}"]
    try:
        experiment = load(files.argument())
    except PromptmixError as error:
        return [], False, [f"The experiment does not load: {error}"]
    tasks = [
        task
        for task in experiment.tasks.values()
        if task.prompt.template == copy
        and task_name(task.dataset.name, task.dataset.subset) == task_name(dataset)
        and not (task.score_eval or task.prompt.shots)
    ]
    names, spec = [task.name for task in tasks], tasks[0].dataset
    # `show` and `check` report a source that cannot be read.
    with suppress(PromptmixError):
        if spec.source.is_on_this_machine("train"):
            split = LazySplit(tasks[0], spec.main_split())
            return names, True, gate_warnings(experiment, split, text_only=True)
    return names, False, []
