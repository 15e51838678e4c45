from ..experiment.selection import select_tasks
from .options import (
    DEFAULT_EXPERIMENT,
    ExperimentOption,
    JsonOption,
    ModelOption,
    NamesArgument,
    PromptFormatOption,
    SplitOption,
    WorkersOption,
    load_experiment,
)
from .summary import print_outcome
from .tuning import tune_for_bulk_work


def prepare(
    names: NamesArgument,
    split: SplitOption = None,
    workers: WorkersOption = None,
    model: ModelOption = None,
    prompt_format: PromptFormatOption = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Render and tokenise tasks ahead of time, so that they are read faster.

    They are kept in the store, under PROMPTMIX_HOME. Only what is missing or changed is done.
    """
    tune_for_bulk_work()
    from ..jobs import LocalRunner
    from ..store.prepare import prepare as fill_store

    tasks = select_tasks(load_experiment(experiment, model, prompt_format), names)
    print_outcome(fill_store(tasks, split, LocalRunner(workers)), "Prepared", as_json)
