"""The processes of a run, which `accelerate` joins."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, InitProcessGroupKwargs, PartialState
from accelerate.state import AcceleratorState, is_initialized
from accelerate.utils import gather_object

from ..system import log
from ..system.errors import PromptmixError, TrainingError, first_line, option
from .options import TrainOptions

Result = TypeVar("Result")
# The others wait while the first prepares a whole mixture, or evaluates.
_LONGEST_WAIT = timedelta(hours=12)


@contextmanager
def joined_processes(options: TrainOptions) -> Iterator[tuple[Any, TrainOptions]]:
    """Gives the `Accelerator`, and the options with what `accelerate launch` has set."""
    # Cleared so that promptmix shards: accelerate's own FSDP does not run on CPUs, and we want one
    # code path for every device.
    fsdp = os.environ.pop("ACCELERATE_USE_FSDP", "").lower() == "true" or options.fsdp
    was_in_use = is_initialized()
    try:
        accelerator = _new_accelerator(options.mixed_precision)
        if fsdp and accelerator.num_processes == 1:
            raise TrainingError(
                "FSDP shares a model among processes, and there is only one. Start the run with "
                "`accelerate launch --multi_gpu --num_processes N -m promptmix train ...`."
            )
        if not accelerator.is_main_process:
            log.silence()
        yield accelerator, replace(options, mixed_precision=accelerator.mixed_precision, fsdp=fsdp)
        # Not after an error: a process that failed alone would wait here for the others.
        accelerator.end_training()
    finally:
        # accelerate would give the next run in this process the precision of this one.
        if not was_in_use:
            AcceleratorState._reset_state(reset_partial_state=True)


def _new_accelerator(mixed_precision: str | None) -> Any:
    plain, bf16 = option("mixed_precision", "no"), option("mixed_precision", "bf16")
    try:
        accelerator = Accelerator(
            # CPU processes form a group only with `cpu=True`. Otherwise each would train alone.
            cpu=not torch.accelerator.is_available(),
            mixed_precision=mixed_precision,
            kwargs_handlers=[InitProcessGroupKwargs(timeout=_LONGEST_WAIT)],
        )
    # A precision that the device lacks, or a setting whose library is not installed.
    except (ValueError, ImportError) as error:
        raise TrainingError(
            f"accelerate cannot start ({first_line(error)}). Pass {plain}, or choose plain "
            "training with `accelerate config`."
        ) from error
    if accelerator.mixed_precision not in ("no", "bf16"):
        raise TrainingError(
            f"accelerate is set to {accelerator.mixed_precision}, in which activations can "
            f"overflow. Pass {bf16} or {plain}."
        )
    kind = accelerator.distributed_type.value
    if kind != "NO" and not kind.startswith("MULTI_"):
        raise TrainingError(
            f"accelerate is set to {kind}, which promptmix does not support. "
            "Choose plain multi-GPU training or FSDP with `accelerate config`."
        )
    return accelerator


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
