"""Builds an `Experiment` from a sheet, its TOML file and templates."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import ExperimentError, SourceError, suggest
from ..prompts.library import TemplateLibrary
from ..prompts.prompt import NATURAL_INSTRUCTIONS, Prompt
from ..prompts.template import Template
from ..sources import describe_source, names_manifests
from ..vocabulary import VocabularySpec
from .config import DATASET_DEFAULTS, DEFAULTS, Config
from .facts import DatasetFacts, dataset_facts
from .files import ExperimentFiles
from .left_out_rows import read_left_out_rows
from .mixtures import build_mixtures
from .notices import find_notices
from .sheet import SheetRow, check_unique
from .specs import ByName, DatasetSpec, Experiment, LeftOutRows, MixtureSpec, RateRule, TaskSpec

ExperimentLike = Experiment | str | os.PathLike[str]


def load(experiment: ExperimentLike) -> Experiment:
    """The experiment `"d4"`, `"t0"`, `"sample"`, or the one whose sheet is at a path."""
    return experiment if isinstance(experiment, Experiment) else build(experiment, DEFAULTS)


def build(experiment: str | os.PathLike[str], defaults: Mapping[str, Any]) -> Experiment:
    files = ExperimentFiles.read(experiment, defaults)
    config, vocabulary = files.config, files.vocabulary()
    check_unique(row for layer in files.layers() for row in layer.sheet.rows if row.groups)
    _check_settings_have_rows(files)
    left_out = read_left_out_rows(config.leave_out) if config.leave_out else {}
    datasets: list[tuple[DatasetSpec, list[TaskSpec]]] = []
    mixtures: dict[str, MixtureSpec] = {}
    for layer in files.layers():
        chosen = {**layer.config.local, **config.shared}
        builder = _RowBuilder(
            config, layer.path.parent, layer.library(), vocabulary, left_out, chosen, defaults
        )
        own = [entry for row in layer.sheet.rows if row.groups for entry in builder.datasets(row)]
        datasets += own
        mixtures = build_mixtures(layer.config, datasets, mixtures)

    variants = (task.base for m in mixtures.values() for task in m.tasks if task.prompt.shots)
    text_tasks = [task for _, tasks in datasets for task in tasks]
    tasks = ByName(_with_twins([*text_tasks, *dict.fromkeys(variants)]))
    for name in sorted(mixtures.keys() & tasks.keys()):
        raise config.section.section("mixtures").error(
            name, f"the mixture {name!r} has the name of a task. Rename the mixture."
        )
    return Experiment(
        name=files.path.stem,
        vocabulary=vocabulary,
        datasets=tuple(dataset for dataset, _ in datasets),
        tasks=tasks,
        mixtures=ByName(mixtures.values()),
        notices=find_notices(files.sheet, config, own, tasks, mixtures),
        accepted=config.accepted,
        argument=files.argument(),
        model=config.model,
        input_eos=config.input_eos,
        globs_keep_wrong_prompts=config.own["wrong_prompts"] == "keep",
        glob_rate=RateRule(
            config.own["glob_rate"], counts_all_rows=config.own["count_rows"] == "all"
        ),
    )


@dataclass(frozen=True)
class _RowBuilder:
    """Turns the rows of one sheet into specs."""

    config: Config
    folder: Path
    library: TemplateLibrary
    vocabulary: VocabularySpec
    left_out: Mapping[str, LeftOutRows]
    chosen: Mapping[str, Any]
    defaults: Mapping[str, Any]

    def datasets(self, row: SheetRow) -> Iterator[tuple[DatasetSpec, list[TaskSpec]]]:
        config, vocabulary = self.config, self.vocabulary
        facts = dataset_facts(row.dataset, row.label, config.datasets, names_manifests(row.source))
        try:
            source = describe_source(
                row.dataset, row.subset, row.source, self.folder, facts.source_overrides
            )
        except SourceError as error:
            places = " and ".join(section.place() for section in facts.source_sections)
            settings = f" Its settings are at {places}." if places else ""
            raise ExperimentError(f"{row.place}: {error}{settings}") from None
        if facts.shape and source.is_speech:
            raise ExperimentError(f"{row.place}: a speech dataset cannot have a shape. Remove it.")
        templates = self._templates(row, facts)
        chosen = {**self.chosen, **facts.chosen}
        values = {**self.defaults, **chosen}
        common: dict[str, Any] = {
            "seed": config.seed,
            "where": facts.where,
            "where_place": facts.where_place,
            "prints_missing": values["missing"] == "print",
            "labels_are_positions": values["integer_labels"] == "positions",
            "cuts_end": values["cut"] == "end",
        }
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
                template_count=len(templates) + len(facts.shape_templates),
                gated=values["gate"],
                defaulted=frozenset(DATASET_DEFAULTS).difference(chosen),
                place=row.place,
            )
            dataset = replace(dataset, left_out=self.left_out.get(dataset.label))
            key = (row.dataset, row.subset, part)
            prompts = [
                Prompt(
                    template,
                    key,
                    facts.answers(template.name),
                    field_limit=values["field_limit"],
                    fit_length=config.fit_length,
                    speech=source.is_speech,
                    several_targets=facts.several_targets,
                    **common,
                )
                for template in templates
            ]
            prompts += (
                Prompt(
                    template,
                    key,
                    fit_length=config.fit_length if facts.shape == NATURAL_INSTRUCTIONS else 0,
                    shape=facts.shape,
                    **common,
                )
                for template in facts.shape_templates
            )
            dataset = replace(dataset, prompts=tuple(prompts))
            yield (
                dataset,
                [
                    TaskSpec(dataset, prompt, vocabulary, facts.metrics, model=config.model)
                    for prompt in prompts
                ],
            )

    def _templates(self, row: SheetRow, facts: DatasetFacts) -> tuple[Template, ...]:
        if not (other := facts.templates_of):
            # With a shape, only the user's folders are searched, so promptsource is not downloaded.
            return self.library.templates(row.dataset, row.subset, own_only=bool(facts.shape))
        if templates := self.library.templates(other):
            return templates
        raise ExperimentError(
            f"{facts.templates_of_place}: templates_of names {other!r}, but no location under "
            f'`templates` has {other}/templates.yaml. Name a dataset and its subset, as "xnli/en".'
        )


def _with_twins(text_tasks: list[TaskSpec]) -> list[TaskSpec]:
    named: dict[str, TaskSpec] = {}
    for text_task in text_tasks:
        for task in (text_task, text_task.twin) if text_task.prompt.has_choices else (text_task,):
            if (first := named.setdefault(task.name, task)) is not task:
                one, other = task.prompt.template, first.prompt.template
                raise ExperimentError(
                    f"{one.path}:{one.line}: template {one.name!r} makes the task name "
                    f"{task.name!r}, as does {other.name!r} at {other.path}:{other.line}. "
                    "Rename one of them."
                )
    return list(named.values())


def _check_settings_have_rows(files: ExperimentFiles) -> None:
    rows = [row for layer in files.layers() for row in layer.sheet.rows]
    known = {name for row in rows for name in (row.dataset, row.label)}
    for name in sorted(files.config.datasets.keys() - known):
        problem = f"there are settings for {name!r}, which the sheet lacks."
        section = files.config.section.section("datasets")
        raise section.error(name, f"{problem} {suggest(name, sorted(known))}")
