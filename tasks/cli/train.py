from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..experiment.selection import select_mixture, select_tasks
from ..extras import require_extra
from ..training.recipe import Recipe, Schedule
from .options import DEFAULT_EXPERIMENT, ExperimentOption, JsonOption, load_experiment
from .output import counted, print_json, print_table, say

if TYPE_CHECKING:
    from ..training.state import State


def _count(text: str, least: int = 1) -> Any:
    return typer.Option(min=least, metavar="N", help=text)


def train(
    name: Annotated[str, typer.Argument(metavar="MIXTURE", help="A mixture, a task or a glob.")],
    model: Annotated[str, typer.Option(metavar="NAME", help="A Hugging Face T5, or its folder.")],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="For checkpoints. Run again, it resumes.")
    ],
    steps: Annotated[int, _count("The step to stop at.")],
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="A recipe: t0. Other options win over it.")
    ] = None,
    batch_size: Annotated[
        int | None, _count(f"Rows in a step, of all processes. [default: {Recipe.batch_size}]")
    ] = None,
    micro_batch_size: Annotated[
        int, _count("Rows that a process takes at once; gradients accumulate.")
    ] = Schedule.micro_batch_size,
    inputs_length: Annotated[
        int | None, _count(f"Input tokens in a row. [default: {Recipe.inputs_length}]")
    ] = None,
    targets_length: Annotated[
        int | None, _count(f"Target tokens in a row. [default: {Recipe.targets_length}]")
    ] = None,
    pack: Annotated[
        bool | None, typer.Option("--pack/--no-pack", help="Let examples share rows. [default: on]")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(metavar="X", help=f"Constant. [default: {Recipe.learning_rate}]")
    ] = None,
    scale_updates: Annotated[
        bool | None, typer.Option(help="Scale updates by the size of the weights. [default: off]")
    ] = None,
    dropout: Annotated[
        float | None, typer.Option(metavar="X", help=f"[default: {Recipe.dropout}]")
    ] = None,
    seed: Annotated[
        int | None, _count(f"Of the examples' order and of dropout. [default: {Recipe.seed}]", 0)
    ] = None,
    mixed_precision: Annotated[
        Literal["no", "bf16"] | None, typer.Option(help="[default: as accelerate is set, or no]")
    ] = None,
    save_every: Annotated[int, _count("Steps between checkpoints.")] = Schedule.save_every,
    keep: Annotated[int, _count("Checkpoints to keep.")] = Schedule.keep,
    eval_every: Annotated[
        int, _count("Steps between evaluations, besides the first and last. 0: none at all.", 0)
    ] = Schedule.eval_every,
    eval_names: Annotated[
        list[str] | None,
        typer.Option("--eval", metavar="NAME", help="Tasks to score as well. May be repeated."),
    ] = None,
    eval_limit: Annotated[
        int, _count("Examples for each dataset's validation loss, and of each --eval task.")
    ] = Schedule.eval_limit,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune a T5 on a mixture. Run again, it resumes."""
    if eval_names and not eval_every:
        raise typer.BadParameter("--eval needs an --eval-every above 0.")
    require_extra("torch", "Training", "torch", "transformers", "accelerate", "tensorboard")
    from ..store.output_folder import local_folder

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
    )
    loaded, folder = load_experiment(experiment), local_folder(out)
    mixture = select_mixture(loaded, name)
    select_tasks(loaded, [name])  # Refuses a mixture without tasks.
    eval_tasks = tuple(select_tasks(loaded, eval_names or ()))
    schedule = Schedule(
        steps, micro_batch_size, save_every, keep, eval_every, eval_tasks, eval_limit
    )
    from ..training import run

    state = run.train(mixture, model, folder, recipe, schedule)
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
