"""Prompted multitask training: one sheet of datasets in, seqio tasks and mixtures out.

Importing this package loads no framework, uses no network and registers nothing.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .errors import PromptmixError

if TYPE_CHECKING:
    from .experiment.loading import ExperimentLike
    from .experiment.specs import Experiment
    from .registry.vocabulary import ShiftedVocabulary

__all__ = ["PromptmixError", "ShiftedVocabulary", "load", "register"]


def load(experiment: ExperimentLike) -> Experiment:
    """The frozen experiment `"d4"`, `"t0"`, `"sample"`, or the one whose sheet is at a path."""
    from .experiment import loading

    return loading.load(experiment)


def register(
    experiment: ExperimentLike,
    vocabulary: str | os.PathLike[str] | ShiftedVocabulary | None = None,
    prefix: str = "",
) -> Experiment:
    """Adds an experiment's tasks and mixtures to seqio, with `prefix` before every name.

    `vocabulary` takes the place of the experiment's: a preset, a SentencePiece file or a
    `ShiftedVocabulary`. Registering the same experiment twice is harmless.
    """
    from .registry.registration import register_experiment, vocabulary_spec

    loaded = load(experiment)
    if vocabulary is not None:
        loaded = loaded.with_vocabulary(vocabulary_spec(vocabulary))
    register_experiment(loaded, prefix)
    return loaded


def __getattr__(name: str) -> Any:
    if name == "ShiftedVocabulary":
        from .registry.vocabulary import ShiftedVocabulary

        return ShiftedVocabulary
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
