from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..experiment.loading import load
from ..experiment.selection import select_tasks
from ..extras import require_extra
from ..vocabulary.pretrained import PromptFormat
from .options import (
    DEFAULT_EXPERIMENT,
    ExperimentOption,
    JsonOption,
    NamesArgument,
    load_experiment,
)
from .output import fail_on_stopped_tasks, print_json, print_table, reasons, say, warn
from .task_table import print_task_table

if TYPE_CHECKING:
    from ..evaluation.results import Results, TaskResult
    from ..experiment.specs import TaskSpec

_ONE_SOURCE = "give one of --model and --predictions."
_COUNTED = (
    "unlabelled",
    "no_gold",
    "fitted",
    "impossible",
    "truncated",
    "unparsable",
    "unfinished",
)


def evaluate(
    names: NamesArgument,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The model to run: a name on the Hugging Face Hub, or a folder such as the --out "
            "of `train`. [default: the experiment's model]",
        ),
    ] = None,
    prompt_format: Annotated[
        PromptFormat | None,
        typer.Option(
            help="How to present examples to the model, as in `train`. [default: the one that a "
            "checkpoint records or the experiment sets, or else plain text]"
        ),
    ] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Score answers made elsewhere: one task's .txt or .jsonl file, with a line for "
            "each example, or a folder of such files named after their tasks.",
        ),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            "--split",
            metavar="SPLIT",
            help="The split to score. [default: each dataset's first of validation, val, dev, "
            "test and train]",
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Score a fixed random sample of N examples of each task, from the same rows for "
            "every prompt. [default: all]",
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Save every answer and score, for `compare` and `report`. The same command "
            "then resumes where it stopped. [default: save nothing]",
        ),
    ] = None,
    input_eos: Annotated[
        bool,
        typer.Option(
            "--input-eos",
            help="End inputs with the end-of-sequence token. Use it for Flan-T5, but not for T0 "
            "or a model from `train`.",
        ),
    ] = False,
    batch_size: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="At most N inputs in a batch. [default: no limit, or 8 for speech]",
        ),
    ] = None,
    batch_tokens: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="At most N tokens in a batch, padding included. Lower it to save memory; scores "
            "change only by rounding. [default: 8192, or 1024 to rank on a CPU]",
        ),
    ] = None,
    max_input_tokens: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Cut inputs to N tokens. An input loses its end, as in seqio, or its start if a "
            "decoder-only model reads it as plain text. [default: 1024]",
        ),
    ] = None,
    max_new_tokens: Annotated[
        int, typer.Option(min=1, metavar="N", help="Stop a generated answer at N tokens.")
    ] = 256,
    device: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Where to run the model, such as cpu or cuda:0. auto spreads it over all devices. "
            "[default: a GPU if there is one, or else cpu]",
        ),
    ] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"],
        typer.Option(
            help="The model's precision. The 16-bit ones halve its memory. If float16 overflows, "
            "the run stops."
        ),
    ] = "float32",
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Score a model, or its saved predictions.

    Give --model or --predictions. In a task whose name ends in _score_eval the model ranks the
    answer choices; in any other it writes its answer. Prints each task's score, and each dataset's
    median over its prompts, for each number of shots. Under `accelerate launch`, the processes
    share the tasks.

    \b
      promptmix eval sample_score_eval -e sample \\
          --model google/flan-t5-small --input-eos --out results
    """
    if model and predictions:
        raise typer.BadParameter(_ONE_SOURCE)
    if predictions and (limit or prompt_format):
        raise typer.BadParameter("--limit and --prompt-format go with --model.")
    from ..outputs.folder import local_folder

    folder = local_folder(out) if out else None
    if predictions:
        from ..evaluation.prediction_files import score_files

        tasks = select_tasks(load_experiment(experiment), names)
        _report(score_files(tasks, predictions, split, folder), tasks, None, as_json)
        return

    from ..evaluation.checkpoint import evaluate_checkpoint
    from ..evaluation.processes import joined_processes
    from ..evaluation.prompt_format import select_format
    from ..models import ModelOptions

    with joined_processes() as processes:
        loaded = load_experiment(experiment) if processes.is_first else load(experiment)
        if not (name := model or loaded.model.name):
            raise typer.BadParameter(_ONE_SOURCE)
        tasks = select_tasks(loaded, names)
        require_extra("torch", "--model", "torch", "transformers")
        options = ModelOptions(
            input_eos=input_eos,
            batch_size=batch_size,
            batch_tokens=batch_tokens,
            max_input_tokens=max_input_tokens,
            max_new_tokens=max_new_tokens,
            device=device,
            dtype=dtype,
        )
        form = select_format(name, loaded.model, prompt_format)
        if form.note and processes.is_first:
            warn(form.note, "note")
        results = evaluate_checkpoint(
            tasks,
            name,
            options,
            split=split,
            limit=limit,
            out=folder,
            form=form,
            processes=processes,
        )
    if processes.is_first:
        _report(results, tasks, form.tokens.prompt_format, as_json)


def _report(
    results: Results, tasks: Sequence[TaskSpec], prompt_format: str | None, as_json: bool
) -> None:
    for warning in results.warnings:
        warn(warning)
    if as_json:
        failures = [{"name": name, "error": error} for name, error in results.failures.items()]
        tables = {"tasks": results.tasks, "datasets": results.datasets, "failures": failures}
        print_json(tables | ({"prompt_format": prompt_format} if prompt_format else {}))
    elif results.tasks:
        _print_results(results, tasks)
        if prompt_format:
            say(f"Prompt format: {prompt_format}.")
    fail_on_stopped_tasks(results.failures.values())


def _print_results(results: Results, tasks: Sequence[TaskSpec]) -> None:
    print_task_table(
        "By task",
        ["Split", ">Examples", "Metric", ">Score", ">SE", ">Per token", "Other metrics", "Counts"],
        ((task.name, _task_cells(task)) for task in results.tasks),
        {task.name: task for task in tasks},
        lesser=["Examples", "Per token", "Split", "Other metrics", "Counts"],
    )
    few_shot = any(task.shots for task in results.tasks)
    print_table(
        "By dataset, over its prompts",
        [
            *("Dataset", ">Shots", "Method", "Metric", ">Prompts", ">Median", ">IQR", ">SE"),
            *(">Per token", ">Chance", ">Majority"),
        ],
        (
            [
                *(d.dataset, d.shots if few_shot else "", d.method, d.metric, d.prompts),
                *map(_number, (d.median, d.iqr, d.standard_error, d.median_per_token)),
                *map(_number, (d.chance, d.majority)),
            ]
            for d in results.datasets
        ),
        lesser=["Chance", "Majority", "Per token"],
    )
    say("SE is the standard error of one prompt's score.", "dim")
    if any(d.chance is not None or d.majority is not None for d in results.datasets):
        say("Chance is the accuracy of guessing, and Majority of the commonest answer.", "dim")
    if any(d.median_per_token is not None for d in results.datasets):
        say("Per token ranks the choices by their mean log-probability per token.", "dim")


def _task_cells(task: TaskResult) -> list[object]:
    from ..evaluation.results import PER_TOKEN

    (metric, score), *others = task.metrics.items() or [("", None)]
    counts = {name: getattr(task, name) for name in _COUNTED}
    counts["dropped"] = sum(task.dropped.values())
    return [
        *(task.split, task.examples, metric),
        *map(_number, (score, task.standard_error, task.metrics.get(PER_TOKEN))),
        ", ".join(f"{name} {_number(value)}" for name, value in others if name != PER_TOKEN),
        reasons({name: count for name, count in counts.items() if count}),
    ]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"
