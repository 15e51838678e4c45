"""Evaluates a model from the Hub or a folder, optionally saving every answer."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import EvaluationError, option
from ..examples.fingerprints import digest
from ..examples.kinds.causal import CausalFormat
from ..models import ModelOptions, load_model, model_fingerprint
from ..outputs.folder import writing_in
from .model_answers import AnswerOptions, ask
from .processes import Processes
from .results import Results
from .run import TASK_PROBLEMS, Answerer, evaluate
from .saved.folder import SavedAnswers, SavedRun
from .saved.results_file import RESULTS_FILE, ResultsFile
from .scored_format import ScoredFormat
from .selection import TaskSelection
from .split import EvalSplit


def evaluate_checkpoint(
    selection: TaskSelection,
    model: str,
    options: ModelOptions,
    scored_format: ScoredFormat,
    answer_options: AnswerOptions,
    out: Path | None,
    processes: Processes,
) -> Results:
    """With several processes, only the first returns any results."""
    selection = replace(selection, tasks=list(map(scored_format.apply, selection.tasks)))
    options = processes.on_own_device(options)
    answerer_for = ask(functools.cache(lambda: load_model(model, options)), answer_options)
    saved = None
    with ExitStack() as stack:

        def open_folder() -> None:
            nonlocal saved
            if out and processes.is_first:
                setup = _setup(model, options, scored_format, answer_options)
                stack.enter_context(writing_in(out))
                saved = SavedRun(out, ResultsFile(model, setup, scored_format.prompt_format))

        processes.from_each(open_folder)
        if processes.count == 1:
            results = evaluate(selection, answerer_for, saved=saved)
        else:
            results = _evaluate_shared(selection, answerer_for, out, saved, processes)
    if not processes.is_first:
        return Results()
    results.warnings.extend(filter(None, [scored_format.note, *(saved.warnings if saved else ())]))
    return replace(
        results, prompt_format=scored_format.prompt_format, input_eos=scored_format.input_eos
    )


def _setup(
    model: str, options: ModelOptions, scored_format: ScoredFormat, answer_options: AnswerOptions
) -> dict[str, Any]:
    """Batch size and device do not change an answer, so they may differ when a run resumes."""
    setup = {
        "model": model_fingerprint(model),
        "dtype": options.dtype,
        "input_eos": scored_format.input_eos,
        "max_input_tokens": answer_options.max_input_tokens,
        "max_new_tokens": answer_options.max_new_tokens,
    }
    if scored_format.is_decoder_only and answer_options.scores_end:
        setup["prompt format"] = digest(CausalFormat(scored_format.model).encoder.recipe)
    return setup


def _evaluate_shared(
    selection: TaskSelection,
    answerer_for: Callable[[EvalSplit], Answerer],
    out: Path | None,
    saved: SavedRun | None,
    processes: Processes,
) -> Results:
    """Each process scores whole tasks and saves their answers. The first keeps the results file."""
    results, tasks = Results(), selection.tasks

    def assign_tasks() -> list[list[str]]:
        sizes = {}
        for item in selection.open(results) if processes.is_first else ():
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
                f"Name a folder that all machines share with {option('out')}."
            )

    processes.from_each(check_folder)
    own = replace(selection, tasks=[task for task in tasks if task.name in share])
    answers, quiet = SavedAnswers(out) if out else None, not processes.is_first
    parts = processes.from_each(lambda: evaluate(own, answerer_for, saved=answers, quiet=quiet))
    scored = {result.name: result for part in parts for result in part.tasks}
    failures = {name: error for part in parts for name, error in part.failures.items()}
    results.tasks.extend(scored[task.name] for task in tasks if task.name in scored)
    results.failures.update((t.name, failures[t.name]) for t in tasks if t.name in failures)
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
