"""What a user can set. The command's flags and the function's keywords are both made from these."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self, get_args

import msgspec

from ..errors import UsageError, option, suggest
from ..vocabulary.pretrained import PromptFormat


@dataclass(frozen=True)
class Help:
    """An option's description, with other options' names in backticks."""

    text: str
    # What None stands for.
    default: str = ""
    least: int | None = None


@dataclass(frozen=True, kw_only=True)
class RecipeOptions:
    """The fields of a recipe. Where one is None, the preset or the kind of model decides."""

    batch_size: Annotated[
        int | None, Help("Rows in a batch, of all processes together.", "8", least=1)
    ] = None
    length: Annotated[
        int | None,
        Help(
            "Decoder-only: tokens in a row, to which a longer example is cut and counted.",
            "what the data needs, from 2048 to the model's positions",
            least=1,
        ),
    ] = None
    inputs_length: Annotated[
        int | None,
        Help(
            "T5: input tokens of an example. Longer inputs are cut and counted.",
            "what the data needs, from 256 to 1024",
            least=1,
        ),
    ] = None
    targets_length: Annotated[
        int | None,
        Help(
            "T5: target tokens of an example. Longer targets are cut and counted.",
            "what the data needs, from 64 to 1024",
            least=1,
        ),
    ] = None
    row_lengths: Annotated[
        Annotated[list[int], msgspec.Meta(min_length=2, max_length=2)] | None,
        Help(
            "T5: input and target tokens in a packed row, such as 1280,320. Longer rows may hold "
            "less padding, which plan can estimate.",
            "those of an example",
        ),
    ] = None
    input_eos: Annotated[
        bool | None, Help("T5: end each input in EOS.", "as the starting model was trained")
    ] = None
    pack: Annotated[
        bool | None, Help("Fill a row with several examples, or with one and padding.", "pack")
    ] = None
    optimizer: Annotated[
        Literal["adafactor", "adamw"] | None,
        Help("The optimizer.", "adafactor for a T5, adamw for a decoder-only model"),
    ] = None
    learning_rate: Annotated[
        float | None,
        Help(
            "The highest learning rate.",
            "0.001 for a T5; 2e-05 for a decoder-only model, or 0.0002 with LoRA",
        ),
    ] = None
    lr_schedule: Annotated[
        Literal["constant", "linear", "cosine"] | None,
        Help(
            "Keep the learning rate constant, or let it fall to 0 just after `steps`.",
            "constant for a T5, cosine for a decoder-only model",
        ),
    ] = None
    warmup_steps: Annotated[
        int | None,
        Help(
            "Steps over which the learning rate rises linearly.",
            "0 for a T5, 3% of the first run's `steps` for a decoder-only model",
            least=0,
        ),
    ] = None
    weight_decay: Annotated[
        float | None, Help("Weight decay, except on biases and norms.", "0")
    ] = None
    max_grad_norm: Annotated[
        float | None,
        Help(
            "Clip the gradient to this norm; 0 is no clipping.",
            "0 for a T5, 1 for a decoder-only model",
        ),
    ] = None
    scale_updates: Annotated[
        bool | None,
        Help(
            "Adafactor: multiply each update by the root mean square of its weights, as T0 did in "
            "Mesh TensorFlow.",
            "off",
        ),
    ] = None
    lora_rank: Annotated[
        int | None,
        Help(
            "Train a LoRA adapter of this rank on every linear layer, and freeze the rest.",
            "train all weights",
            least=1,
        ),
    ] = None
    lora_alpha: Annotated[
        int | None,
        Help("Scale the adapter by this, divided by its rank.", "twice the rank", least=1),
    ] = None
    dropout: Annotated[
        float | None,
        Help("T5: the dropout rate. A decoder-only model keeps that of its configuration.", "0.1"),
    ] = None
    seed: Annotated[
        int | None, Help("Seeds the examples' order, dropout and a new adapter.", "0", least=0)
    ] = None
    mixed_precision: Annotated[
        Literal["no", "bf16"] | None,
        Help(
            "bf16 computes in bfloat16, and keeps the weights in float32. There is no float16, "
            "since T5 overflows in it.",
            "as `accelerate launch` is set, or no",
        ),
    ] = None
    fsdp: Annotated[
        bool,
        Help(
            "Shard the weights, gradients and optimizer among the processes of `accelerate "
            "launch`. Turning on FSDP in accelerate's configuration does the same."
        ),
    ] = False

    def chosen(self) -> dict[str, Any]:
        """The fields of the recipe that are set."""
        values = {field.name: getattr(self, field.name) for field in fields(RecipeOptions)}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How a run is carried out. All of this may change when it resumes."""

    steps: Annotated[
        int, Help("Train until this many batches are done, earlier runs in `out` too.", least=1)
    ]
    micro_batch_size: Annotated[
        int,
        Help(
            "Rows that a process runs at once. Lower it to save memory: gradients accumulate, so "
            "the batch stays the same.",
            least=1,
        ),
    ] = 4
    gradient_checkpointing: Annotated[
        bool | None,
        Help(
            "Run each layer again in the backward pass, which is slower but needs far less memory.",
            "on for a decoder-only model, off for a T5",
        ),
    ] = None
    save_every: Annotated[
        int, Help("Steps between checkpoints. The last step is always saved.", least=1)
    ] = 100
    keep: Annotated[int, Help("How many of the latest checkpoints to keep.", least=1)] = 2
    eval_every: Annotated[
        int,
        Help(
            "Steps between measurements of the validation loss and the `eval` scores. They are "
            "also made before the first step and after the last. 0 turns all of them off.",
            least=0,
        ),
    ] = 500
    eval: Annotated[
        Sequence[str] | None, Help("Mixtures, tasks or globs to score during training.")
    ] = None
    eval_limit: Annotated[
        int, Help("Examples for each dataset's validation loss, and of each `eval` task.", least=1)
    ] = 128
    workers: Annotated[
        int,
        Help(
            "Processes that make batches ahead, for each process that trains. With 0, it makes "
            "them itself.",
            least=0,
        ),
    ] = 1
    skip_failing_rows: Annotated[
        bool, Help("Where a template fails on a row, use the task's next row, and count it.")
    ] = False

    def saves(self, step: int) -> bool:
        return step == self.steps or step % self.save_every == 0

    def evaluates(self, step: int) -> bool:
        return self.eval_every > 0 and (step == self.steps or step % self.eval_every == 0)


@dataclass(frozen=True, kw_only=True)
class _RunOptions:
    out: Annotated[str, Help("The folder for the model, its checkpoints and logs.")]
    model: Annotated[
        str | None,
        Help(
            "The T5 or decoder-only model to start from: a name on the Hugging Face Hub, or a "
            "folder.",
            "the experiment's model",
        ),
    ] = None
    prompt_format: Annotated[
        PromptFormat | None,
        Help(
            "How text becomes the model's tokens.",
            "seq2seq for a T5, chat for a model with a chat template, or else completion",
        ),
    ] = None
    preset: Annotated[
        str | None,
        Help(
            "t0 is T0's settings, for many GPUs: 1,024 rows of 1,024 input and 256 target tokens, "
            "with `scale_updates`. Other options override it.",
            "none, which suits t5-small on a CPU",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TrainOptions(RecipeOptions, Schedule, _RunOptions):
    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Checks each value against its option's type and range."""
        if isinstance(name := keywords.get("eval"), str):
            keywords = {**keywords, "eval": [name]}
        return cls(**{name: _checked(name, value) for name, value in keywords.items()})

    def __post_init__(self) -> None:
        if self.eval and not self.eval_every:
            raise UsageError(f"{option('eval')} needs an {option('eval_every')} above 0.")


# The type and the help of each option.
DECLARED: dict[str, tuple[Any, Help]] = {
    field.name: get_args(field.type) for field in fields(TrainOptions)
}


def _checked(name: str, value: Any) -> Any:
    if name not in DECLARED:
        raise TypeError(f"train has no option {name!r}. {suggest(name, DECLARED)}")
    kind, help = DECLARED[name]
    plain = os.fspath(value) if isinstance(value, os.PathLike) else value
    plain = plain.tolist() if hasattr(plain, "tolist") else plain  # NumPy's numbers.
    try:
        checked = msgspec.convert(plain, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{option(name, plain)} is not valid: {error}. {help.text}") from None
    if None not in (checked, help.least) and checked < help.least:
        raise UsageError(f"{option(name, checked)} is too low. Use {help.least} or more.")
    return checked
