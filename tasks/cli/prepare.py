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
    from ..api.writing import prepare

    loaded = load_experiment(experiment, model, prompt_format)
    print_outcome(prepare(names, loaded, split=split, workers=workers), "Prepared", as_json)
