"""`promptmix.evaluate`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UsageError, option
from ..evaluation.results import Results
from ..evaluation.selection import TaskSelection, trained_datasets
from ..experiment.files import experiment_by_default
from ..experiment.loading import load
from ..experiment.selection import select_tasks
from ..extras import require_extra
from ..models.options import ModelOptions, check_positive
from ..outputs.folder import local_folder

if TYPE_CHECKING:
    from ..experiment.loading import ExperimentLike
    from ..vocabulary.spec import PromptFormat


def evaluate(
    names: str | Sequence[str],
    experiment: ExperimentLike | None = None,
    *,
    model: str | os.PathLike[str] | None = None,
    prompt_format: PromptFormat | None = None,
    predictions: str | os.PathLike[str] | None = None,
    split: str | None = None,
    limit: int | None = None,
    out: str | os.PathLike[str] | None = None,
    input_eos: bool | None = None,
    batch_size: int | None = None,
    batch_tokens: int | None = None,
    max_input_tokens: int | None = None,
    max_new_tokens: int | None = None,
    device: str | None = None,
    dtype: str = "float32",
) -> Results:
    """Scores a model, or predictions that were made elsewhere.

    In a task whose name ends in `_score_eval` the model ranks the answer choices; in any other it
    writes its answer. A task that cannot be scored is in `failures`, and does not stop the rest.

    Args:
        names: Tasks, mixtures, or globs of either.
        experiment: Anything that `load` takes. The default is that of the command line.
        model: A name on the Hugging Face Hub, or a folder. By default, the experiment's model.
        prompt_format: `"chat"`, `"completion"` or `"seq2seq"`. By default, the one that a
            checkpoint records or the experiment sets, or else the model's own.
        predictions: In place of a model, one task's file of answers, or a folder of such files.
        split: By default, each dataset's evaluation split. A dataset that a mixture trains on is
            scored on `"train"` only if that is named here.
        limit: Scores a fixed random sample of this many examples of each task.
        out: A folder in which to save every answer and score. The same call then resumes.
        input_eos: Whether an encoder-decoder's inputs end in EOS. By default, as it was trained.
        batch_size: The most inputs in a batch.
        batch_tokens: The most tokens in a batch, padding included. Lower it to save memory.
        max_input_tokens: Longer inputs are shortened. By default, the model's limit.
        max_new_tokens: The most tokens in a generated answer. By default, enough for the
            references, and at least 256.
        device: Such as `"cpu"` or `"cuda:0"`; `"auto"` spreads the model over all devices. By
            default, a GPU if there is one.
        dtype: `"float32"`, `"bfloat16"` or `"float16"`.

    Returns:
        The scores. Under `accelerate launch`, only the first process gets any.
    """
    loaded = load(experiment_by_default() if experiment is None else experiment)
    name = os.fspath(model) if model else "" if predictions else loaded.model.name
    if bool(name) == bool(predictions):
        raise UsageError(f"Give one of {option('model')} and {option('predictions')}.")
    if predictions and (limit or prompt_format):
        raise UsageError(
            f"{option('limit')} and {option('prompt_format')} go with {option('model')}."
        )
    check_positive(limit=limit)
    tasks = select_tasks(loaded, [names] if isinstance(names, str) else names)
    selection = TaskSelection(loaded, tasks, split, limit, trained_datasets(loaded))
    folder = local_folder(os.fspath(out)) if out else None
    if predictions:
        from ..evaluation.predictions.answers import score_files

        return score_files(selection, Path(predictions).expanduser(), folder)

    require_extra("torch", "Scoring a model", "torch", "transformers")
    from ..evaluation.model_answers import AnswerOptions
    from ..evaluation.model_run import evaluate_checkpoint
    from ..evaluation.processes import joined_processes
    from ..evaluation.scored_format import choose_format

    options = ModelOptions(batch_size, batch_tokens, device, dtype)
    with joined_processes() as processes:
        scored_format = choose_format(name, loaded, prompt_format, input_eos)
        answer_options = AnswerOptions(
            max_input_tokens, max_new_tokens, scores_end=not scored_format.is_base_model
        )
        return evaluate_checkpoint(
            selection, name, options, scored_format, answer_options, folder, processes
        )
