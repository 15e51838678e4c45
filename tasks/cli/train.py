from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..experiment.selection import select_tasks
from ..extras import require_extra
from ..training.recipe import Recipe, Schedule
from .options import DEFAULT_EXPERIMENT, ExperimentOption, JsonOption, load_experiment
from .output import counted, print_json, print_table, say

if TYPE_CHECKING:
    from ..training.state import State


def _count(text: str, least: int = 1) -> Any:
    return typer.Option(min=least, metavar="N", help=text)


def train(
    name: Annotated[
        str,
        typer.Argument(
            metavar="MIXTURE", help="The mixture to train on (`plan` lists them), a task or a glob."
        ),
    ],
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The T5 to start from: a name on the Hugging Face Hub, such as "
            "google-t5/t5-small, or a folder.",
        ),
    ],
    out: Annotated[
        str,
        typer.Option(metavar="DIR", help="The folder for the model, its checkpoints and logs."),
    ],
    steps: Annotated[
        int, _count("Train until this many batches are done, earlier runs in --out included.")
    ],
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="t0 takes T0's settings (1,024 rows of 1,024 input tokens, for many GPUs) in "
            "place of the defaults, which suit t5-small on a CPU. Other options win over it.",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        _count(f"Rows in a batch, of all processes together. [default: {Recipe.batch_size}]"),
    ] = None,
    micro_batch_size: Annotated[
        int,
        _count("Rows that a process runs at once. Lower it to save memory; the batch stays whole."),
    ] = Schedule.micro_batch_size,
    inputs_length: Annotated[
        int | None,
        _count(f"Input tokens of an example; more are cut. [default: {Recipe.inputs_length}]"),
    ] = None,
    targets_length: Annotated[
        int | None,
        _count(f"Target tokens of an example; more are cut. [default: {Recipe.targets_length}]"),
    ] = None,
    row_lengths: Annotated[
        str | None,
        typer.Option(
            metavar="N,N",
            help="Input and target tokens in a packed row, such as 1280,320. Longer rows may hold "
            "less padding: see `plan --padding`. [default: those of an example]",
        ),
    ] = None,
    pack: Annotated[
        bool | None,
        typer.Option(
            "--pack/--no-pack",
            help="Fill a row with several examples, or with one and padding. [default: pack]",
        ),
    ] = None,
    learning_rate: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help=f"Adafactor's constant learning rate. [default: {Recipe.learning_rate}]",
        ),
    ] = None,
    scale_updates: Annotated[
        bool | None,
        typer.Option(help="Scale each update by the size of its weights, as T0 did. [default: no]"),
    ] = None,
    dropout: Annotated[
        float | None,
        typer.Option(metavar="X", help=f"The dropout rate. [default: {Recipe.dropout}]"),
    ] = None,
    seed: Annotated[
        int | None, _count(f"Sets the examples' order and dropout. [default: {Recipe.seed}]", 0)
    ] = None,
    mixed_precision: Annotated[
        Literal["no", "bf16"] | None,
        typer.Option(
            help="bf16 computes in bfloat16, and keeps the weights in float32. "
            "[default: as `accelerate launch` is set, or no]"
        ),
    ] = None,
    save_every: Annotated[
        int, _count("Steps between checkpoints. The last step is always saved.")
    ] = Schedule.save_every,
    keep: Annotated[int, _count("Keep the latest N checkpoints.")] = Schedule.keep,
    eval_every: Annotated[
        int,
        _count(
            "Steps between measurements of the validation loss and the --eval scores. They are "
            "also made before the first step and after the last. 0 turns all of them off.",
            0,
        ),
    ] = Schedule.eval_every,
    eval_names: Annotated[
        list[str] | None,
        typer.Option(
            "--eval",
            metavar="NAME",
            help="A mixture, task or glob to score during training, as `eval` does. May be "
            "repeated.",
        ),
    ] = None,
    eval_limit: Annotated[
        int, _count("Examples for each dataset's validation loss, and of each --eval task.")
    ] = Schedule.eval_limit,
    workers: Annotated[
        int, _count("Processes that make batches ahead, for each that trains. 0 is none.", 0)
    ] = Schedule.workers,
    skip_failing_rows: Annotated[
        bool,
        typer.Option(
            "--skip-failing-rows",
            help="Where a template fails on a row, use the task's next row, and count it.",
        ),
    ] = False,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune a T5 on a mixture.

    Run the same command again to resume from the latest checkpoint, or with more --steps to go
    further. Score the result with `promptmix eval --model DIR`. The experiment needs the model's
    vocabulary; the sample has its own, so this example sets T5's:

    \b
      PROMPTMIX_VOCABULARY=t5 promptmix train sample_train -e sample \\
          --model google-t5/t5-small --out runs/first --steps 20
    """
    if eval_names and not eval_every:
        raise typer.BadParameter("--eval needs an --eval-every above 0.")
    require_extra("torch", "Training", "torch", "transformers", "accelerate", "tensorboard")
    from ..outputs.folder import local_folder

    recipe = Recipe.from_preset(
        preset,
        batch_size=batch_size,
        inputs_length=inputs_length,
        targets_length=targets_length,
        pack=pack,
        learning_rate=learning_rate,
        scale_updates=scale_updates,
        dropout=dropout,
        seed=seed,
        mixed_precision=mixed_precision,
        row_lengths=_two_lengths(row_lengths) if row_lengths else None,
    )
    loaded, folder = load_experiment(experiment), local_folder(out)
    select_tasks(loaded, [name])  # Refuses a mixture without tasks.
    eval_tasks = tuple(select_tasks(loaded, eval_names or ()))
    schedule = Schedule(
        *(steps, micro_batch_size, save_every, keep, eval_every, eval_tasks, eval_limit),
        workers=workers,
        skip_failing_rows=skip_failing_rows,
    )
    from ..training import run

    state = run.train(loaded, name, model, folder, recipe, schedule)
    if state and as_json:
        print_json(
            {
                **{"steps": state.step, "loss": state.loss, "out": str(folder)},
                **{"recipe": state.origin.recipe, "counts": state.counts},
                "evaluations": state.evaluations,
            }
        )
    elif state:
        _print_summary(state, out)


def _two_lengths(text: str) -> list[int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*", text)):
        raise typer.BadParameter("give two numbers, such as 1280,320.", param_hint="--row-lengths")
    return list(map(int, match.groups()))


def _print_summary(state: State, out: str) -> None:
    from ..training.log import padding_share

    counts = state.counts
    print_table(
        f"Trained on {counted(counts['examples'], 'example')}",
        ["Side", ">Tokens", ">Padding", ">Truncated examples"],
        (
            [
                *(f"{side}s", counts[f"{side}_tokens"]),
                *(f"{padding_share(counts, side):.1%}", counts[f"truncated_{side}s"]),
            ]
            for side in ("input", "target")
        ),
    )
    if counts["overflow"]:
        say(f"Packing had no room for {counted(counts['overflow'], 'example')}.")
    if failing := counts.get("failing_rows"):
        say(f"{counted(failing, 'example')} took the place of a row on which the template fails.")
    if state.evaluations and state.evaluations[-1].scalars():
        ends = {item.step: item.scalars() for item in (state.evaluations[0], state.evaluations[-1])}
        print_table(
            "Evaluation",
            ["Measure", *(f">Step {step:,}" for step in ends)],
            (
                [name, *(f"{end[name]:.3f}" if name in end else "" for end in ends.values())]
                for name in state.evaluations[-1].scalars()
            ),
        )
    say(f"The loss of step {state.step:,} is {state.loss:.4f}. The model is in {out}.")
