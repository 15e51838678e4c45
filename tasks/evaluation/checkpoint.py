"""Evaluates a model that is named or in a folder, optionally saving every answer."""

import functools
from collections.abc import Sequence
from pathlib import Path

from ..experiment.specs import TaskSpec
from ..models import ModelOptions, load_model, model_fingerprint
from ..models.loading import is_decoder_only
from ..outputs.folder import writing_in
from .results import Results
from .run import evaluate
from .saved_run import SavedRun

# Batching and the device do not change an answer, so a run may go on with others.
_OPTIONS_THAT_MATTER = ("input_eos", "max_input_tokens", "max_new_tokens", "dtype")


def evaluate_checkpoint(
    tasks: Sequence[TaskSpec],
    model: str,
    options: ModelOptions,
    *,
    split: str | None,
    limit: int | None,
    out: Path | None,
) -> Results:
    loaded = functools.cache(lambda: load_model(model, options))
    if out is None:
        return evaluate(tasks, loaded, split=split, limit=limit)
    setup = {name: getattr(options, name) for name in _OPTIONS_THAT_MATTER}
    setup["model"] = model_fingerprint(model)
    with writing_in(out):
        saved = SavedRun(out, model, setup, functools.cache(lambda: is_decoder_only(model)))
        results = evaluate(tasks, loaded, split=split, limit=limit, saved=saved)
    results.warnings += saved.warnings()
    return results
