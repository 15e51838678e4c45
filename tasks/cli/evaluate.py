from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..vocabulary.spec import PromptFormat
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
            "checkpoint records or the experiment sets, or else the model's own]"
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
            help="The split to score. Training rows are scored only if it is train. [default: "
            "each dataset's first of validation, valid, val, dev, eval and test]",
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
        bool | None,
        typer.Option(
            "--input-eos/--no-input-eos",
            help="Whether an encoder-decoder's inputs end in EOS. [default: as it was trained]",
        ),
    ] = None,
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
            help="Shorten inputs to N tokens, as training does. [default: the model's limit, or "
            "1024 if it has none]",
        ),
    ] = None,
    max_new_tokens: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Stop a generated answer at N tokens. [default: enough for the references, and "
            "at least 256]",
        ),
    ] = None,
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
          --model google/flan-t5-small --out results
    """
    from ..api.evaluate import evaluate

    loaded = load_experiment(experiment)
    results = evaluate(
        names,
        loaded,
        model=model,
        prompt_format=prompt_format,
        predictions=predictions,
        split=split,
        limit=limit,
        out=out,
        input_eos=input_eos,
        batch_size=batch_size,
        batch_tokens=batch_tokens,
        max_input_tokens=max_input_tokens,
        max_new_tokens=max_new_tokens,
        device=device,
        dtype=dtype,
    )
    for warning in results.warnings:
        warn(warning)
    # Under `accelerate launch`, all processes but the first have neither.
    if as_json and (results.tasks or results.failures):
        print_json(results.to_json())
    elif results.tasks:
        _print_results(results, loaded.tasks)
    fail_on_stopped_tasks(results.failures.values())


def _print_results(results: Results, tasks: Mapping[str, TaskSpec]) -> None:
    print_task_table(
        "By task",
        ["Split", ">Examples", "Metric", ">Score", ">SE", ">Per token", "Other metrics", "Counts"],
        ((task.name, _task_cells(task)) for task in results.tasks),
        {task.name: tasks[task.name] for task in results.tasks},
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
    if results.prompt_format == "seq2seq":
        say(f"Inputs {'end' if results.input_eos else 'do not end'} in EOS.")
    elif results.prompt_format:
        say(f"Prompt format: {results.prompt_format}.")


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
