from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..experiment.selection import select_tasks
from ..extras import require_extra
from ..training.recipe import CAUSAL_LORA_LEARNING_RATE, CausalRecipe, Choices, Recipe, Schedule
from .options import (
    DEFAULT_EXPERIMENT,
    ExperimentOption,
    JsonOption,
    MixtureArgument,
    PromptFormatOption,
    load_experiment,
)
from .output import counted, print_json, print_table, say, say_verbatim

if TYPE_CHECKING:
    from ..training.state import State


def _count(text: str, least: int = 1) -> Any:
    return typer.Option(min=least, metavar="N", help=text)


def train(
    name: MixtureArgument,
    out: Annotated[
        str,
        typer.Option(metavar="DIR", help="The folder for the model, its checkpoints and logs."),
    ],
    steps: Annotated[
        int, _count("Train until this many batches are done, earlier runs in --out included.")
    ],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The T5 or decoder-only model to start from: a name on the Hugging Face Hub, or "
            "a folder. [default: the experiment's model]",
        ),
    ] = None,
    prompt_format: PromptFormatOption = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="t0 is T0's settings, for many GPUs: 1,024 rows of 1,024 input and 256 target "
            "tokens, with --scale-updates. Other options override it. [default: none, which suits "
            "t5-small on a CPU]",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        _count(f"Rows in a batch, of all processes together. [default: {Recipe.batch_size}]"),
    ] = None,
    micro_batch_size: Annotated[
        int,
        _count(
            "Rows that a process runs at once. Lower it to save memory: gradients accumulate, "
            "so the batch stays the same."
        ),
    ] = Schedule.micro_batch_size,
    length: Annotated[
        int | None,
        _count(
            "Decoder-only: tokens in a row, to which a longer example is cut and counted. "
            f"[default: what the data needs, from {CausalRecipe.length} to the model's positions]"
        ),
    ] = None,
    inputs_length: Annotated[
        int | None,
        _count(
            "T5: input tokens of an example. Longer inputs are cut and counted. "
            f"[default: what the data needs, from {Recipe.inputs_length} to 1024]"
        ),
    ] = None,
    targets_length: Annotated[
        int | None,
        _count(
            "T5: target tokens of an example. Longer targets are cut and counted. "
            f"[default: what the data needs, from {Recipe.targets_length} to 1024]"
        ),
    ] = None,
    input_eos: Annotated[
        bool | None,
        typer.Option(
            help="T5: end each input in EOS. [default: as the starting model was trained]"
        ),
    ] = None,
    row_lengths: Annotated[
        str | None,
        typer.Option(
            metavar="N,N",
            help="T5: input and target tokens in a packed row, such as 1280,320. Longer rows may "
            "hold less padding: see `plan --padding`. [default: those of an example]",
        ),
    ] = None,
    pack: Annotated[
        bool | None,
        typer.Option(
            "--pack/--no-pack",
            help="Fill a row with several examples, or with one and padding. [default: pack]",
        ),
    ] = None,
    optimizer: Annotated[
        Literal["adafactor", "adamw"] | None,
        typer.Option(
            help="The optimizer. [default: adafactor for a T5, adamw for a decoder-only model]"
        ),
    ] = None,
    learning_rate: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help=f"The highest learning rate. [default: {Recipe.learning_rate} for a T5; "
            f"{CausalRecipe.learning_rate} for a decoder-only model, or "
            f"{CAUSAL_LORA_LEARNING_RATE} with LoRA]",
        ),
    ] = None,
    lr_schedule: Annotated[
        Literal["constant", "linear", "cosine"] | None,
        typer.Option(
            help="Keep the learning rate constant, or let it fall to 0 just after --steps. "
            "[default: constant for a T5, cosine for a decoder-only model]"
        ),
    ] = None,
    warmup_steps: Annotated[
        int | None,
        _count(
            "Steps over which the learning rate rises linearly. "
            "[default: 0 for a T5, 3% of the first run's --steps for a decoder-only model]",
            0,
        ),
    ] = None,
    weight_decay: Annotated[
        float | None,
        typer.Option(metavar="X", help="Weight decay, except on biases and norms. [default: 0]"),
    ] = None,
    max_grad_norm: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="Clip the gradient to this norm; 0 is no clipping. "
            "[default: 0 for a T5, 1 for a decoder-only model]",
        ),
    ] = None,
    gradient_checkpointing: Annotated[
        bool | None,
        typer.Option(
            help="Run each layer again in the backward pass, which is slower but needs far less "
            "memory. [default: on for a decoder-only model, off for a T5]"
        ),
    ] = None,
    lora_rank: Annotated[
        int | None,
        _count(
            "Train a LoRA adapter of this rank on every linear layer, and freeze the rest. "
            "[default: train all weights]"
        ),
    ] = None,
    lora_alpha: Annotated[
        int | None, _count("Scale the adapter by N divided by its rank. [default: twice the rank]")
    ] = None,
    fsdp: Annotated[
        bool,
        typer.Option(
            "--fsdp",
            help="Shard the weights, gradients and optimizer among the processes of `accelerate "
            "launch`. Turning on FSDP in accelerate's configuration does the same.",
        ),
    ] = False,
    scale_updates: Annotated[
        bool | None,
        typer.Option(
            help="Adafactor: multiply each update by the root mean square of its weights, as T0 "
            "did in Mesh TensorFlow. [default: off]"
        ),
    ] = None,
    dropout: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="T5: the dropout rate. A decoder-only model keeps that of its configuration. "
            f"[default: {Recipe.dropout}]",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        _count(
            f"Seeds the examples' order, dropout and a new adapter. [default: {Recipe.seed}]", 0
        ),
    ] = None,
    mixed_precision: Annotated[
        Literal["no", "bf16"] | None,
        typer.Option(
            help="bf16 computes in bfloat16, and keeps the weights in float32. There is no "
            "float16, since T5 overflows in it. "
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
        int,
        _count(
            "Processes that make batches ahead, for each process that trains. With 0, it makes "
            "them itself.",
            0,
        ),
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
    """Fine-tune a decoder-only model or a T5 on a mixture.

    Run the same command again to resume from the latest checkpoint, or with more --steps to go
    further. Score the result with `promptmix eval --model DIR`. For a T5, the experiment needs
    the model's vocabulary; the sample has its own, so the second example sets T5's:

    \b
      promptmix train sample_train -e sample --length 256 --steps 20 \\
          --model HuggingFaceTB/SmolLM2-135M-Instruct --out runs/chat
      PROMPTMIX_VOCABULARY=t5 promptmix train sample_train -e sample \\
          --model google-t5/t5-small --out runs/first --steps 20
    """
    if eval_names and not eval_every:
        raise typer.BadParameter("--eval needs an --eval-every above 0.")
    require_extra("torch", "Training", "torch", "transformers", "accelerate", "tensorboard")
    from ..outputs.folder import local_folder

    if lora_rank:
        require_extra("torch", "LoRA", "peft")
    values = {
        "batch_size": batch_size,
        "length": length,
        "inputs_length": inputs_length,
        "targets_length": targets_length,
        "row_lengths": _two_lengths(row_lengths) if row_lengths else None,
        "input_eos": input_eos,
        "pack": pack,
        "optimizer": optimizer,
        "learning_rate": learning_rate,
        "lr_schedule": lr_schedule,
        "warmup_steps": warmup_steps,
        "weight_decay": weight_decay,
        "max_grad_norm": max_grad_norm,
        "scale_updates": scale_updates,
        "lora_rank": lora_rank,
        "lora_alpha": lora_alpha,
        "dropout": dropout,
        "seed": seed,
        "mixed_precision": mixed_precision,
        "fsdp": fsdp,
        # A T5's recipe has no prompt format.
        "prompt_format": None if prompt_format == "seq2seq" else prompt_format,
    }
    loaded, folder = load_experiment(experiment, model, prompt_format), local_folder(out)
    if not loaded.model.name:
        raise typer.BadParameter(
            "name the model to start from, here or as `model` in the experiment's TOML file.",
            param_hint="--model",
        )
    for names in ([name], eval_names or []):
        select_tasks(loaded, names)  # Refuses a mixture without tasks.
    schedule = Schedule(
        *(steps, micro_batch_size, save_every, keep, eval_every, tuple(eval_names or ())),
        eval_limit=eval_limit,
        workers=workers,
        skip_failing_rows=skip_failing_rows,
        gradient_checkpointing=gradient_checkpointing,
    )
    from ..training import run

    state = run.train(loaded, name, folder, Choices(preset, values), schedule)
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


def _print_counts(counts: dict[str, int]) -> None:
    from ..training.log import LOST, padding_share

    title = f"Trained on {counted(counts['examples'], 'example')}"
    if "tokens" in counts:
        row = [counts["tokens"], counts["loss_tokens"], f"{padding_share(counts):.1%}"]
        print_table(title, [">Tokens", ">With a loss", ">Padding"], [row])
        for name, lost in LOST.items():
            if counts[name]:
                say(f"{counted(counts[name], 'example')} lost {lost} to fit --length.")
        if spelled := counts["spelled_special_tokens"]:
            say(f"The data spelled {counted(spelled, 'special token')}, trained as plain text.")
        return
    rows = (
        [
            *(f"{side}s", counts[f"{side}_tokens"]),
            *(f"{padding_share(counts, f'{side}_'):.1%}", counts[f"truncated_{side}s"]),
        ]
        for side in ("input", "target")
    )
    print_table(title, ["Side", ">Tokens", ">Padding", ">Truncated examples"], rows)


def _print_summary(state: State, out: str) -> None:
    counts = state.counts
    _print_counts(counts)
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
    say(f"Training loss of step {state.step:,} alone: {state.loss:.4f}")
    say_verbatim(f"The model is in {out}.")
