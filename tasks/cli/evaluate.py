from ..api import evaluate as api
from ..evaluation.results import PER_TOKEN, Results, TaskResult
from ..experiment.specs import Experiment
from .flags import prints
from .output import print_table, reasons, say
from .task_table import print_task_table

_COUNTED = (
    "unlabelled",
    "no_gold",
    "fitted",
    "impossible",
    "truncated",
    "unparsable",
    "unfinished",
)


@prints(api.evaluate)
def evaluate(results: Results, experiment: Experiment) -> None:
    """Score a model, or its saved predictions.

    Give --model or --predictions. In a task whose name ends in _score_eval the model ranks the
    answer choices; in any other it writes its answer. Prints each task's score, and each dataset's
    median over its prompts, for each number of shots. Under `accelerate launch`, the processes
    share the tasks.

    \b
      promptmix eval sample_score_eval -e sample \\
          --model google/flan-t5-small --out results
    """
    if not results.tasks:
        return
    print_task_table(
        "By task",
        ["Split", ">Examples", "Metric", ">Score", ">SE", ">Per token", "Other metrics", "Counts"],
        ((task.name, _task_cells(task)) for task in results.tasks),
        experiment.tasks,
    )
    few_shot = any(task.shots for task in results.tasks)
    print_table(
        "By dataset, over its prompts",
        [
            *("Dataset", ">Shots", "Method", "Metric", ">Prompts", ">Median", ">IQR", ">SE"),
            *(">Per token", ">Chance", ">Majority"),
        ],
        (
            [
                *(d.dataset, d.shots if few_shot else "", d.method, d.metric, d.prompts),
                *map(_number, (d.median, d.iqr, d.standard_error, d.median_per_token)),
                *map(_number, (d.chance, d.majority)),
            ]
            for d in results.datasets
        ),
    )
    say("SE is the standard error of one prompt's score.", "dim")
    if any(d.chance is not None or d.majority is not None for d in results.datasets):
        say("Chance is the accuracy of guessing, and Majority of the commonest answer.", "dim")
    if any(d.median_per_token is not None for d in results.datasets):
        say("Per token ranks the choices by their mean log-probability per token.", "dim")
    if results.prompt_format == "seq2seq":
        say(f"Inputs {'end' if results.input_eos else 'do not end'} in EOS.")
    elif results.prompt_format:
        say(f"Prompt format: {results.prompt_format}.")


def _task_cells(task: TaskResult) -> list[object]:
    def with_error(key: str) -> str:
        error = f" (SE {_number(task.errors[key])})" if key in task.errors else ""
        return f"{key} {_number(task.metrics[key])}{error}"

    metric, *others = task.metrics or [""]
    counts = {name: getattr(task, name) for name in _COUNTED}
    counts["dropped"] = sum(task.dropped.values())
    return [
        *(task.split, task.examples, metric),
        *map(_number, (task.metrics.get(metric), task.standard_error, task.metrics.get(PER_TOKEN))),
        ", ".join(with_error(key) for key in others if key != PER_TOKEN),
        reasons({name: count for name, count in counts.items() if count}),
    ]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"
