"""The processes of a run, which `accelerate` joins."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from ..system import log
from ..system.errors import PromptmixError, TrainingError, option
from .options import TrainOptions

Result = TypeVar("Result")
# The others wait while the first prepares a whole mixture, or evaluates.
_LONGEST_WAIT = timedelta(hours=12)


@contextmanager
def joined_processes(options: TrainOptions) -> Iterator[TrainOptions]:
    """Gives the options with what `accelerate launch` has set. `PartialState` has the rest."""
    # Cleared so that promptmix shards: accelerate's own FSDP does not run on CPUs, and we want one
    # code path for every device.
    fsdp = os.environ.pop("ACCELERATE_USE_FSDP", "").lower() == "true" or options.fsdp
    for kind in ("DEEPSPEED", "MEGATRON_LM"):
        if os.environ.get(f"ACCELERATE_USE_{kind}", "").lower() == "true":
            raise TrainingError(
                f"accelerate is set to {kind}, which promptmix does not support. "
                "Choose plain multi-GPU training or FSDP with `accelerate config`."
            )
    precision = options.mixed_precision or os.environ.get("ACCELERATE_MIXED_PRECISION") or "no"
    if precision not in ("no", "bf16"):
        raise TrainingError(
            f"accelerate is set to {precision}, in which activations can overflow. "
            f"Use {option('mixed_precision', 'bf16')} or {option('mixed_precision', 'no')}."
        )
    # CPU processes form a group only with `cpu=True`. Otherwise each would train alone.
    processes = PartialState(cpu=not torch.accelerator.is_available(), timeout=_LONGEST_WAIT)
    if fsdp and processes.num_processes == 1:
        raise TrainingError(
            "FSDP shares a model among processes, and there is only one. Start the run with "
            "`accelerate launch --multi_gpu --num_processes N -m promptmix train ...`."
        )
    if not processes.is_main_process:
        log.silence()
    yield replace(options, fsdp=fsdp)
    # Not after an error: a process that failed alone would wait here for the others.
    processes.destroy_process_group()


def default_precision() -> str:
    """bf16 if accelerate is set to it, or the device has it in hardware.

    accelerate's "no" decides nothing, since it also sets that when it has not been configured.
    """
    kind = PartialState().device.type
    is_native = kind in ("cuda", "xpu") and getattr(torch, kind).is_bf16_supported(False)
    is_asked = os.environ.get("ACCELERATE_MIXED_PRECISION") == "bf16"
    return "bf16" if is_native or is_asked else "no"


def autocast(precision: str | None) -> AbstractContextManager[Any]:
    return torch.autocast(PartialState().device.type, torch.bfloat16, precision == "bf16")


def on_first(work: Callable[[], Result]) -> Result:
    """Only the first process does `work`. All get its result, or stop with its error."""
    results = _stopping_all(work, PartialState().is_main_process)
    return gather_object(results)[0]  # type: ignore[no-any-return]


def in_all(work: Callable[[], Result]) -> Result:
    """Each process does `work`. An error stops them all."""
    return _stopping_all(work, does_it=True)[0]


def in_turn(work: Callable[[], Result]) -> Result:
    """Each process does `work`, one at a time on each machine. An error stops them all."""
    own, results = PartialState().local_process_index, []
    for turn in range(max(gather_object([own])) + 1):
        results += _stopping_all(work, turn == own)
    return results[0]


def _stopping_all(work: Callable[[], Result], does_it: bool) -> list[Result]:
    """The result, if this process does the work. An error in any process is raised in all."""
    results, failures = [], []
    try:
        results = [work()] if does_it else []
    except (PromptmixError, OSError) as error:
        failures.append(error)
    if failures := gather_object(failures):
        raise failures[0]
    return results
