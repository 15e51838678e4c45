"""What a user can set. The command's flags and the function's keywords are both made from this."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from ..system.errors import UsageError, option
from ..system.option_types import NonNegative, Pair, Positive
from ..vocabulary.spec import PromptFormat

_Amount = Annotated[float, Meta(ge=0, le=sys.float_info.max)]


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """Those that are fields of a `Recipe` decide the weights. The rest may change on resuming.

    Args:
        out: The folder for the model, its checkpoints and logs.
        steps: Train until this many batches are done, earlier runs in `out` included.
            [default: until the mixture's budget or `epochs` end]
        epochs: Train on every example this many times. Tasks are then drawn by size, not by rate.
        allow_change: Resume even if the mixture has changed. The optimizer and the schedule go on,
            and each unchanged task keeps its place.
        model: The T5 or decoder-only model to start from: a name on the Hugging Face Hub, or a
            folder. [default: the experiment's model]
        prompt_format: How text becomes the model's tokens. [default: seq2seq for a T5, chat for a
            model with a chat template, or else completion]
        preset: t0 is T0's settings, for many GPUs: 1,024 rows of 1,024 input and 256 target tokens,
            with `scale_updates`. Other options override it. [default: none, which suits t5-small
            on a CPU]
        batch_size: Rows in a batch, of all processes together. [default: 8]
        micro_batch_size: Rows that a process runs at once. Lower it to save memory: gradients
            accumulate, so the batch stays the same.
        length: Decoder-only: tokens in a row, to which a longer example is cut and counted.
            [default: what the data needs, from 2048 to the model's positions]
        inputs_length: T5: input tokens of an example. Longer inputs are cut and counted.
            [default: what the data needs, from 256 to 1024]
        targets_length: T5: target tokens of an example. Longer targets are cut and counted.
            [default: what the data needs, from 64 to 1024]
        row_lengths: T5: input and target tokens in a packed row, such as 1280,320. Longer rows may
            hold less padding, which plan can estimate. [default: those of an example]
        input_eos: T5: end each input in EOS. [default: as the starting model was trained]
        pack: Fill a row with several examples, or with one and padding. [default: pack]
        optimizer: The optimizer. [default: adafactor for a T5, adamw for a decoder-only model]
        learning_rate: The highest learning rate. [default: 0.001 for a T5; 2e-05 for a
            decoder-only model, or 0.0002 with LoRA]
        lr_schedule: Keep the learning rate constant, or let it fall to 0 just after `steps`.
            [default: constant for a T5, cosine for a decoder-only model]
        warmup_steps: Steps over which the learning rate rises linearly. [default: 0 for a T5, 3% of
            the first run's `steps` for a decoder-only model]
        weight_decay: Weight decay, except on biases and norms. [default: 0]
        max_grad_norm: Clip the gradient to this norm; 0 is no clipping. [default: 0 for a T5, 1 for
            a decoder-only model]
        gradient_checkpointing: Run each layer again in the backward pass, which is slower but needs
            far less memory. [default: on for a decoder-only model, off for a T5]
        lora_rank: Train a LoRA adapter of this rank on every linear layer, and freeze the rest.
            [default: train all weights]
        lora_alpha: Scale the adapter by this, divided by its rank. [default: twice the rank]
        fsdp: Shard the weights, gradients and optimizer among the processes of `accelerate launch`.
            Turning on FSDP in accelerate's configuration does the same.
        scale_updates: Adafactor: multiply each update by the root mean square of its weights, as T0
            did in Mesh TensorFlow. [default: off]
        dropout: T5: the dropout rate. A decoder-only model keeps its own. [default: 0.1]
        seed: Seeds the examples' order, dropout and a new adapter. [default: 0]
        mixed_precision: bf16 computes in bfloat16, and keeps the trained weights in float32. There
            is no float16, since T5 overflows in it. [default: bf16 on a GPU that has it, or no]
        save_every: Steps between checkpoints. The last step is always saved.
        keep: How many of the latest checkpoints to keep.
        eval_every: Steps between measurements of the validation loss and the `eval` scores. They
            are also made before the first step and after the last. 0 turns all of them off.
        eval: Mixtures, tasks or globs to score during training.
        eval_limit: Examples for each dataset's validation loss, and of each `eval` task.
        workers: Processes that make batches ahead, for each process that trains. With 0, it makes
            them itself.
        skip_failing_rows: Where a template fails on a row, use the task's next row, and count it.
    """

    out: str
    steps: Positive | None = None
    epochs: Positive | None = None
    allow_change: bool = False
    model: str | None = None
    prompt_format: PromptFormat | None = None
    preset: str | None = None
    batch_size: Positive | None = None
    micro_batch_size: Positive = 4
    length: Positive | None = None
    inputs_length: Positive | None = None
    targets_length: Positive | None = None
    row_lengths: Pair | None = None
    input_eos: bool | None = None
    pack: bool | None = None
    optimizer: Literal["adafactor", "adamw"] | None = None
    learning_rate: Annotated[float, Meta(gt=0, le=sys.float_info.max)] | None = None
    lr_schedule: Literal["constant", "linear", "cosine"] | None = None
    warmup_steps: NonNegative | None = None
    weight_decay: _Amount | None = None
    max_grad_norm: _Amount | None = None
    gradient_checkpointing: bool | None = None
    lora_rank: Positive | None = None
    lora_alpha: Positive | None = None
    fsdp: bool = False
    scale_updates: bool | None = None
    dropout: Annotated[float, Meta(ge=0, lt=1)] | None = None
    seed: NonNegative | None = None
    mixed_precision: Literal["no", "bf16"] | None = None
    save_every: Positive = 100
    keep: Positive = 2
    eval_every: NonNegative = 500
    eval: Sequence[str] | None = None
    eval_limit: Positive = 128
    workers: NonNegative = 1
    skip_failing_rows: bool = False

    def __post_init__(self) -> None:
        if self.eval and not self.eval_every:
            raise UsageError(f"{option('eval')} needs an {option('eval_every')} above 0.")
