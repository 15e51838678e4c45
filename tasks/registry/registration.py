"""An experiment into seqio's task and mixture registries."""

import os
from collections import Counter
from pathlib import Path

import seqio

from ..experiment.files import built_in_experiments
from ..experiment.specs import Experiment, MixtureSpec, TaskSpec
from ..system import log, settings
from ..system.errors import ExperimentError, VocabularyError
from ..vocabulary import VocabularySpec
from .mixture import PromptedMixture
from .prefix import check_prefix
from .source import PromptedSource
from .task import make_task
from .vocabulary import SpecVocabulary


def register_experiment(experiment: Experiment, prefix: str = "") -> None:
    """Registers all of `experiment` or, if one of its names is taken, none of it."""
    check_prefix(prefix)
    tasks = [task for task in experiment.tasks.values() if _is_new(task, prefix)]
    mixtures = [m for m in experiment.mixtures.values() if m.tasks and _is_new(m, prefix)]
    with_audio = any(task.is_speech for task in experiment.tasks.values())
    for task in tasks:
        name = prefix + task.name
        seqio.TaskRegistry.add_provider(name, make_task(task, name, experiment, with_audio))
    for mixture in mixtures:
        provider = PromptedMixture(mixture, prefix, experiment)
        seqio.MixtureRegistry.add_provider(provider.name, provider)
    if tasks or mixtures:
        _warn_of_idle_settings(experiment)


def vocabulary_spec(vocabulary: object) -> VocabularySpec:
    if isinstance(vocabulary, SpecVocabulary):
        return vocabulary.spec
    if isinstance(vocabulary, str | os.PathLike):
        return VocabularySpec.parse(str(os.fspath(vocabulary)), Path.cwd())
    raise VocabularyError(
        f"A {type(vocabulary).__name__} cannot serve as the vocabulary. Give the name of a preset, "
        "a SentencePiece file or a promptmix.ShiftedVocabulary."
    )


def _is_new(spec: TaskSpec | MixtureSpec, prefix: str) -> bool:
    name = prefix + spec.name
    if name not in seqio.TaskRegistry.names() and name not in seqio.MixtureRegistry.names():
        return True
    taken = seqio.get_mixture_or_task(name)
    if isinstance(taken, PromptedMixture) and taken.spec == spec:
        return False
    source = getattr(taken, "source", None)
    if isinstance(source, PromptedSource) and source.task == spec:
        return False
    raise ExperimentError(
        f"seqio already has a different task or mixture named {name!r}, perhaps from another "
        "experiment, vocabulary or model. To keep both, give this one a prefix: "
        'promptmix.register(..., prefix="mine_").'
    )


def _warn_of_idle_settings(experiment: Experiment) -> None:
    if experiment.argument in built_in_experiments() and not settings.templates_override():
        return  # Nothing in it is the user's to correct.
    if counts := Counter(notice.code for notice in experiment.notices):
        found = ", ".join(f"{count} {code}" for code, count in counts.items())
        log.warn(
            f"parts of experiment {experiment.name!r} have no effect ({found}); "
            f"`{experiment.command('plan')}` lists them."
        )
