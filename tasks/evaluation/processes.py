"""The processes that `accelerate launch` starts for one `eval`. One process needs no imports."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

from ..errors import EvaluationError, PromptmixError, option
from ..extras import require_extra
from ..models import ModelOptions

Result = TypeVar("Result")
# How long a process that has finished its tasks waits for the others.
_LONGEST_WAIT = timedelta(days=7)
_MPI_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


@dataclass(frozen=True)
class Processes:
    count: int = 1
    index: int = 0
    # Among those on this machine.
    local_index: int = 0

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def from_each(self, work: Callable[[], Result]) -> list[Result]:
        """Runs `work` in every process, and gives each all the results. If one fails, all stop."""
        if self.count == 1:
            return [work()]
        import torch.distributed

        try:
            outcome: tuple[Any, Any] = work(), None
        except (PromptmixError, OSError) as error:
            outcome = None, error
        outcomes: list[Any] = [None] * self.count
        torch.distributed.all_gather_object(outcomes, outcome)
        if failures := [failure for _, failure in outcomes if failure]:
            # The first process reports the error. The others exit with 0, or the launcher would
            # kill it before it prints.
            raise failures[0] if self.is_first else SystemExit(0)
        return [result for result, _ in outcomes]

    def on_own_device(self, options: ModelOptions) -> ModelOptions:
        if self.count == 1:
            return options
        import torch

        if options.device == "auto":
            raise EvaluationError(
                f"{option('device', 'auto')} spreads one model over all devices, and a launch "
                "gives each process a model of its own. Use one or the other."
            )
        found = torch.accelerator.current_accelerator(check_available=True)
        if not found or options.device not in (None, found.type):
            return options
        index = self.local_index % torch.accelerator.device_count()
        return replace(options, device=f"{found.type}:{index}")


@contextmanager
def joined_processes() -> Iterator[Processes]:
    # A cluster may set WORLD_SIZE for a whole job. Only a launcher sets LOCAL_RANK too.
    names = ("WORLD_SIZE", *_MPI_SIZES) if "LOCAL_RANK" in os.environ else _MPI_SIZES
    if all(os.environ.get(name, "1") == "1" for name in names):
        yield Processes()
        return
    require_extra("torch", "Scoring in several processes", "torch", "accelerate")
    from accelerate import PartialState

    # With these settings for training, transformers would give weights to the first process only.
    for name in ("ACCELERATE_USE_FSDP", "FSDP_CPU_RAM_EFFICIENT_LOADING"):
        os.environ.pop(name, None)
    # They exchange only results, which needs no accelerator.
    state = PartialState(cpu=True, timeout=_LONGEST_WAIT)
    if not state.is_main_process:
        logging.getLogger("promptmix").setLevel(logging.ERROR)
    try:
        yield Processes(state.num_processes, state.process_index, state.local_process_index)
    finally:
        state.destroy_process_group()
