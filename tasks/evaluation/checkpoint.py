"""Evaluates a model from the Hub or a folder, optionally saving every answer."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..errors import EvaluationError
from ..examples.encoded import ConversationEncoder
from ..examples.fingerprints import digest
from ..experiment.specs import TaskSpec
from ..models import LanguageModel, ModelOptions, SpeechModel, load_model, model_fingerprint
from ..models.loading import is_decoder_only
from ..outputs.folder import writing_in
from .processes import ALONE, Processes
from .prompt_format import ScoredFormat
from .results import Results
from .run import TASK_PROBLEMS, evaluate, open_splits
from .saved_run import RESULTS_FILE, SavedAnswers, SavedRun

# Batch size and device do not change an answer, so they may differ when a run resumes.
_OPTIONS_THAT_MATTER = ("input_eos", "max_input_tokens", "max_new_tokens", "dtype")


def evaluate_checkpoint(
    tasks: Sequence[TaskSpec],
    model: str,
    options: ModelOptions,
    *,
    split: str | None,
    limit: int | None,
    out: Path | None,
    form: ScoredFormat | None = None,
    processes: Processes = ALONE,
) -> Results:
    """Scores `model` on `tasks`. With several processes, only the first returns all the results."""
    form = form or ScoredFormat()
    tasks, encoder = list(map(form.apply, tasks)), form.encoder
    options = processes.on_own_device(options)
    loaded = functools.cache(lambda: load_model(model, options, encoder))
    saved = None
    with ExitStack() as stack:

        def open_folder() -> None:
            nonlocal saved
            if out and processes.is_first:
                setup = _setup(model, options, encoder)
                stack.enter_context(writing_in(out))
                decoder_only = functools.cache(lambda: is_decoder_only(model))
                saved = SavedRun(out, model, setup, decoder_only, form.tokens.prompt_format)

        processes.from_each(open_folder)
        if processes.count == 1:
            results = evaluate(tasks, loaded, split=split, limit=limit, saved=saved)
        else:
            results = _evaluate_shared(tasks, loaded, split, limit, out, saved, processes)
    results.warnings += saved.warnings() if saved else []
    return results


def _setup(
    model: str, options: ModelOptions, encoder: ConversationEncoder | None
) -> dict[str, Any]:
    setup = {name: getattr(options, name) for name in _OPTIONS_THAT_MATTER}
    setup["model"] = model_fingerprint(model)
    # Only when set, so that a folder of plain-text answers stays current.
    return setup | ({"prompt format": digest(encoder.recipe)} if encoder else {})


def _evaluate_shared(
    tasks: Sequence[TaskSpec],
    model: Callable[[], LanguageModel | SpeechModel],
    split: str | None,
    limit: int | None,
    out: Path | None,
    saved: SavedRun | None,
    processes: Processes,
) -> Results:
    """Each process scores whole tasks and saves their answers. The first keeps the results file."""
    results = Results()

    def assign_tasks() -> list[list[str]]:
        sizes = {}
        for item in open_splits(tasks, split, limit, results) if processes.is_first else ():
            try:
                known = len(saved.start(item)) if saved else 0
                sizes[item.task.name] = max(item.expected_size - known, 1)
            except TASK_PROBLEMS as error:
                results.failures[item.task.name] = str(error)
        return _shares(sizes, processes.count)

    share = set(processes.from_each(assign_tasks)[0][processes.index])

    def check_folder() -> None:
        if out and share and not (out / RESULTS_FILE).exists():
            raise EvaluationError(
                f"Process {processes.index} does not see what the first wrote in {out}. "
                "Name a folder that all machines share with --out."
            )

    processes.from_each(check_folder)
    own = [task for task in tasks if task.name in share]
    answers, quiet = SavedAnswers(out) if out else None, not processes.is_first
    parts = processes.from_each(
        lambda: evaluate(own, model, split=split, limit=limit, saved=answers, quiet=quiet)
    )
    scored = {result.name: result for part in parts for result in part.tasks}
    failures = {name: error for part in parts for name, error in part.failures.items()}
    results.tasks += [scored[task.name] for task in tasks if task.name in scored]
    results.failures |= {task.name: failures[task.name] for task in tasks if task.name in failures}
    if saved:
        saved.finish(*results.tasks)
    return results


def _shares(sizes: dict[str, int], count: int) -> list[list[str]]:
    """The largest task first, each to the process that has the fewest examples so far."""
    shares, loads = [list[str]() for _ in range(count)], [0] * count
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        least = loads.index(min(loads))
        shares[least].append(name)
        loads[least] += sizes[name]
    return shares
