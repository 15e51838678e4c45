"""Sheet, TOML file and templates to an `Experiment`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import settings
from ..errors import ExperimentError, SourceError, VocabularyError, suggest
from ..prompts.library import TemplateLibrary
from ..prompts.prompt import Prompt
from ..sources import describe_source
from ..vocabulary import VocabularySpec
from .config import Config, read_config
from .facts import dataset_facts
from .mixtures import TasksByDataset, build_mixtures, unused_settings
from .sheet import Sheet, SheetRow, read_sheet
from .specs import ByName, DatasetSpec, Experiment, Notice, TaskSpec

ExperimentLike = Experiment | str | os.PathLike[str]


@dataclass(frozen=True)
class ExperimentFiles:
    path: Path
    sheet: Sheet
    config: Config

    @classmethod
    def read(cls, experiment: str | os.PathLike[str]) -> "ExperimentFiles":
        path = _find_sheet(experiment)
        sheet = read_sheet(path)
        config_path = path.with_suffix(".toml")
        if sheet.original and not config_path.exists():
            config_path = built_in_experiments()[sheet.original].with_suffix(".toml")
        return cls(path, sheet, read_config(config_path))

    def library(self) -> TemplateLibrary:
        if override := settings.templates_override():
            return TemplateLibrary([override], Path.cwd())
        return TemplateLibrary(self.config.templates, self.path.parent)

    def vocabulary(self) -> VocabularySpec:
        if override := settings.vocabulary_override():
            return VocabularySpec.parse(override, Path.cwd())
        try:
            return VocabularySpec.parse(self.config.vocabulary, self.path.parent)
        except VocabularyError as error:
            raise self.config.section.error("vocabulary", str(error)) from None


def load(experiment: ExperimentLike) -> Experiment:
    """The experiment `"d4"`, `"t0"`, `"sample"`, or the one whose sheet is at a path."""
    if isinstance(experiment, Experiment):
        return experiment
    files = ExperimentFiles.read(experiment)
    library, vocabulary = files.library(), files.vocabulary()
    datasets = [
        entry
        for row in files.sheet.rows
        if row.groups
        for entry in _datasets_of_row(row, files, library, vocabulary)
    ]
    tasks = ByName(_with_twins(datasets))
    mixtures = ByName(build_mixtures(files.config, datasets))
    for name in mixtures.keys() & tasks.keys():
        raise files.config.section.section("mixtures").error(
            name, f"the mixture {name!r} has the name of a task. Rename the mixture."
        )
    notices = (*_idle_rows(files, datasets), *unused_settings(files.config, datasets, tasks))
    specs = tuple(dataset for dataset, _ in datasets)
    return Experiment(files.path.stem, vocabulary, specs, tasks, mixtures, notices)


def built_in_experiments() -> dict[str, Path]:
    return {path.stem: path for path in sorted(settings.packaged_data().glob("*/*.toml"))}


def _find_sheet(experiment: str | os.PathLike[str]) -> Path:
    built_in = built_in_experiments()
    path = Path(built_in.get(str(experiment), experiment)).expanduser().absolute()
    if path.suffix.lower() == ".toml":
        path = path.with_suffix(".csv")
    if not path.is_file():
        raise ExperimentError(
            f"{path}: there is no such sheet. Give the path of a CSV file, or one of "
            f"{', '.join(built_in)}."
        )
    return path


def _datasets_of_row(
    row: SheetRow, files: ExperimentFiles, library: TemplateLibrary, vocabulary: VocabularySpec
) -> Iterator[tuple[DatasetSpec, list[TaskSpec]]]:
    config = files.config
    facts = dataset_facts(row.dataset, row.label, config.datasets)
    try:
        source = describe_source(
            row.dataset, row.subset, row.source, files.path.parent, facts.source_overrides
        )
    except SourceError as error:
        raise ExperimentError(f"{row.place}: {error}") from None
    templates = library.templates(row.dataset, row.subset)
    parts = {name: source.with_splits(splits) for name, splits in facts.parts.items()}
    for part, part_source in parts.items() or [(None, source)]:
        dataset = DatasetSpec(
            name=row.dataset,
            subset=row.subset,
            part=part,
            source=part_source,
            category=row.category,
            groups=row.groups,
            # The sheet's size is that of all parts together.
            train_size=None if part else row.train_size,
            template_count=len(templates),
            place=row.place,
        )
        key = (row.dataset, row.subset, part)
        prompts = (
            Prompt(template, key, facts.answers(template.name), config.seed, config.field_limit)
            for template in templates
        )
        yield dataset, [TaskSpec(dataset, prompt, vocabulary, facts.metrics) for prompt in prompts]


def _with_twins(datasets: TasksByDataset) -> list[TaskSpec]:
    named: dict[str, TaskSpec] = {}
    for _, tasks in datasets:
        for text_task in tasks:
            twins = [text_task.twin] if text_task.prompt.has_choices else []
            for task in (text_task, *twins):
                if (first := named.setdefault(task.name, task)) is not task:
                    one, other = task.prompt.template, first.prompt.template
                    raise ExperimentError(
                        f"{one.path}:{one.line}: template {one.name!r} makes the task name "
                        f"{task.name!r}, as does {other.name!r} at {other.path}:{other.line}. "
                        "Rename one of them."
                    )
    return list(named.values())


def _idle_rows(files: ExperimentFiles, datasets: TasksByDataset) -> Iterator[Notice]:
    for row in files.sheet.rows:
        if row.dataset and not row.groups:
            message = f"{row.place}: {row.label} is in no group, so it has no tasks."
            yield Notice("no-group", row.label, message)
    for dataset, tasks in datasets:
        if not tasks:
            folder = "/".join(filter(None, (dataset.name, dataset.subset)))
            yield Notice(
                "no-templates",
                dataset.label,
                f"{dataset.place}: {dataset.label} has no templates, so it has no tasks. "
                f"Write templates/{folder}/templates.yaml beside the sheet.",
            )
    known = {name for row in files.sheet.rows for name in (row.dataset, row.label)}
    for name in files.config.datasets.keys() - known:
        raise files.config.section.section("datasets").error(
            name, f"there are settings for {name!r}, which the sheet lacks. {suggest(name, known)}"
        )
