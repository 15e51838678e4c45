"""`promptmix.evaluate`."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ..evaluation.results import Results
from ..evaluation.selection import TaskSelection, trained_datasets
from ..experiment.loading import ExperimentLike
from ..experiment.selection import select_tasks
from ..models.backend import ModelOptions
from ..outputs.folder import local_folder
from ..system.errors import UsageError, option
from ..system.extras import require_extra
from ..system.option_types import Names, NonNegative, PathLike, Positive, listed
from ..vocabulary.spec import PromptFormat
from .command import command, open_experiment


@command
def evaluate(
    names: Names,
    experiment: ExperimentLike | None = None,
    *,
    model: PathLike | None = None,
    prompt_format: PromptFormat | None = None,
    predictions: PathLike | None = None,
    split: str | None = None,
    limit: Positive | None = None,
    out: PathLike | None = None,
    input_eos: bool | None = None,
    batch_size: Positive | None = None,
    batch_tokens: Positive | None = None,
    max_input_tokens: Positive | None = None,
    max_new_tokens: Positive | None = None,
    device: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    samples: Positive = 1,
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None,
    seed: NonNegative = 0,
    orders: Positive = 1,
    endpoint: str | None = None,
    served_name: str | None = None,
) -> Results:
    """Scores a model, or predictions that were made elsewhere.

    In a task whose name ends in `_score_eval` the model ranks the answer choices; in any other it
    writes its answer. A task that cannot be scored is in `failures`, and does not stop the rest.

    Args:
        names: Tasks, mixtures or globs of either.
        experiment: Anything that `load` takes. [default: as on the command line]
        model: The model to run: a name on the Hugging Face Hub, or a folder such as one that
            `train` wrote. [default: the experiment's model]
        prompt_format: How to present examples to the model. [default: the one that a checkpoint
            records or the experiment sets, or else the model's own]
        predictions: Score answers made elsewhere: one task's .txt, .jsonl or .json file, or a
            folder of such files named after their tasks.
        split: The split to score. Training rows are scored only if it is train. [default: each
            dataset's evaluation split]
        limit: Score a fixed random sample of this many examples of each task, from the same rows
            for every prompt. [default: all]
        out: A folder in which to save every answer and score, for `compare` and the report. The
            same command then resumes where it stopped.
        input_eos: Whether an encoder-decoder's inputs end in EOS. [default: as it was trained]
        batch_size: The most inputs in a batch, or requests to a server at once. [default: no limit,
            8 for speech, and 32 for a server]
        batch_tokens: The most tokens in a batch, padding included. Lower it to save memory; scores
            change only by rounding. [default: 16384 to generate; 8192 to rank, or 1024 on a CPU]
        max_input_tokens: Shorten inputs to this, as training does. [default: the model's limit, or
            1024 if it has none]
        max_new_tokens: Stop a generated answer here. [default: enough for the references, at least
            256, and 8192 more for a model that reasons]
        device: Where to run the model, such as cpu or cuda:0. auto spreads it over all devices.
            [default: a GPU if there is one, or else cpu]
        dtype: The model's precision. The 16-bit ones halve its memory. If float16 overflows, the
            run stops.
        samples: Generate this many answers to each row, for their mean, pass@k and majority vote.
        temperature: Sample answers at this temperature. [default: 0, which is greedy, or 1 with
            `samples`]
        seed: The seed of the samples.
        orders: Score each row with its options in this many orders, for the score in its worst and
            its best. A template needs the key options.
        endpoint: The address of an OpenAI-compatible server that runs the model, such as
            http://localhost:8000/v1. Its key is read from OPENAI_API_KEY.
        served_name: The server's name for the model. [default: `model`]

    Returns:
        The scores. Under `accelerate launch`, only the first process gets any.
    """
    loaded = open_experiment(experiment)
    name = os.fspath(model) if model else "" if predictions else loaded.model.name
    if bool(name) == bool(predictions):
        raise UsageError(f"Give one of {option('model')} and {option('predictions')}.")
    asked = {"limit": limit, "prompt_format": prompt_format, "endpoint": endpoint}
    of_model = asked | {"samples": samples > 1, "temperature": temperature}
    if predictions and (given := next(filter(of_model.get, of_model), None)):
        raise UsageError(f"{option(given)} goes with {option('model')}.")
    if samples > 1 and (temperature == 0 or orders > 1):
        other = option("orders") if orders > 1 else option("temperature", 0)
        raise UsageError(f"{option('samples')} does not go with {other}. Leave out one of them.")
    if (served_name or endpoint is not None) and not re.match(r"https?://[^/]", endpoint or ""):
        raise UsageError(f"Give {option('endpoint')} an address like http://localhost:8000/v1.")
    tasks = select_tasks(loaded, listed(names))
    if orders > 1 and not any(task.prompt.template.options for task in tasks):
        raise UsageError(
            f"{option('orders')} needs templates that list their choices with {{{{ options }}}}. "
            "Give them the key 'options: letters'."
        )
    trained = trained_datasets(loaded)
    selection = TaskSelection(loaded, tasks, split, limit, trained, samples, orders)
    folder = local_folder(os.fspath(out)) if out else None
    if predictions:
        from ..evaluation.predictions.answers import score_files

        return score_files(selection, Path(predictions).expanduser(), folder)

    extra, library = ("served", "openai") if endpoint else ("torch", "torch")
    require_extra(extra, "Scoring a model", library, "transformers")
    from ..evaluation.model_run import evaluate_model

    temperature = float(samples > 1) if temperature is None else temperature
    running = batch_size, batch_tokens, device, dtype, endpoint, served_name
    options = ModelOptions(*running, max_input_tokens, max_new_tokens, temperature, seed)
    return evaluate_model(selection, name, options, folder, prompt_format, input_eos)
