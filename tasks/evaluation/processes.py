"""Shares the tasks of one `eval` among the processes that `accelerate launch` starts."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

from ..models.backend import ModelOptions
from ..system import log
from ..system.errors import EvaluationError, PromptmixError, option
from ..system.extras import require_extra
from .results import Results
from .run import TASK_PROBLEMS, Answerer, evaluate
from .saved.folder import SavedRun
from .saved.results_file import RESULTS_FILE
from .selection import TaskSelection
from .split import EvalSplit

_T = TypeVar("_T")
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

    def from_each(self, work: Callable[[], _T]) -> list[_T]:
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
        log.silence()
    try:
        yield Processes(state.num_processes, state.process_index, state.local_process_index)
    finally:
        state.destroy_process_group()


def evaluate_shared(
    selection: TaskSelection,
    answerer_for: Callable[[EvalSplit], Answerer],
    saved: SavedRun | None,
    processes: Processes,
) -> Results:
    """Each process scores whole tasks and saves their answers. The first keeps the results file."""
    if processes.count == 1:
        return evaluate(selection, answerer_for, saved=saved)
    results, tasks = Results(), selection.tasks

    def start_tasks() -> tuple[list[str], SavedRun | None]:
        left = Counter[str]()
        for item in selection.open(results) if processes.is_first else ():
            try:
                left[item.task.name] = item.expected_size - len(saved.start(item) if saved else ())
            except TASK_PROBLEMS as error:
                results.failures[item.task.name] = str(error)
        if saved:
            saved.write()
        return [name for name, _ in left.most_common()], saved

    # The tasks are dealt in turn, the largest first.
    names, copy = processes.from_each(start_tasks)[0]
    share = set(names[processes.index :: processes.count])

    def check_folder() -> None:
        if copy and share and not (copy.folder / RESULTS_FILE).exists():
            raise EvaluationError(
                f"Process {processes.index} does not see what the first wrote in {copy.folder}. "
                f"Name a folder that all machines share with {option('out')}."
            )

    processes.from_each(check_folder)
    if copy:
        copy.saves_scores = False
    own = replace(selection, tasks=[task for task in tasks if task.name in share])
    quiet = not processes.is_first
    parts = processes.from_each(lambda: evaluate(own, answerer_for, saved=copy, quiet=quiet))
    scored = {result.name: result for part in parts for result in part.tasks}
    failures = {name: error for part in parts for name, error in part.failures.items()}
    results.tasks.extend(scored[task.name] for task in tasks if task.name in scored)
    results.failures.update((t.name, failures[t.name]) for t in tasks if t.name in failures)
    if saved:
        saved.finish(*results.tasks)
    return results
