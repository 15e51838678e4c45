"""Metrics by name, and which of them apply to a task."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from ...experiment.specs import TaskSpec
from ...system.errors import ExperimentError, suggest
from . import classification, generation, question_answering, regression, transcription
from .extraction import MATH_RULES, rule_of
from .measurement import Attempts, Measurement


@dataclass(frozen=True)
class Metric:
    name: str
    measure: Callable[[Attempts], Measurement]
    # "class" needs fixed choices, "label" uses them if there are any, and "text" ignores them.
    reads: Literal["class", "label", "text"]
    # Added to a key of this metric if an earlier metric of the task has the same key.
    prefix: str = ""


_ACCURACY = Metric("Accuracy", classification.accuracy, "label")
METRICS = (
    _ACCURACY,
    Metric("Sequence Accuracy", partial(classification.accuracy, key="sequence_accuracy"), "label"),
    Metric("F1", classification.binary_f1, "class", "binary_"),
    Metric("Macro F1", classification.macro_f1, "class"),
    Metric("Matthews Correlation", classification.matthews_correlation, "class"),
    Metric("AUC", classification.area_under_curve, "class"),
    Metric("MultiRC", classification.multirc, "class", "multirc_"),
    Metric("Pearson Correlation", regression.pearson_correlation, "label"),
    Metric("Spearman Correlation", regression.spearman_correlation, "label"),
    Metric("Mean Squared Error", regression.mean_squared_error, "label"),
    Metric("Squad", question_answering.squad, "text", "squad_"),
    Metric("Span Squad", question_answering.span_squad, "text", "span_squad_"),
    Metric("Trivia QA", question_answering.trivia_qa, "text", "trivia_qa_"),
    Metric("COQA F1", question_answering.coqa_f1, "text", "coqa_"),
    Metric("ReCoRD", question_answering.record, "text", "record_"),
    Metric("exact_match", question_answering.exact_match, "text"),
    Metric("rougeL", generation.rouge_l, "text"),
    Metric("BLEU", generation.bleu, "text"),
    Metric("ROUGE", generation.rouge, "text"),
    Metric("Edit Distance", generation.edit_distance, "text"),
    Metric("WER", transcription.word_error_rate, "text"),
    Metric("CER", transcription.character_error_rate, "text"),
)
_BY_NAME = {metric.name.lower(): metric for metric in METRICS} | {"other": _ACCURACY}
# The keys of errors and distances. For any other, higher is better.
LOWER_IS_BETTER = frozenset(["wer", "cer", "mean_squared_error", "mean_edit", "order_gap"])
# These score how near a number is, so its equality is not the main metric.
_GRADED = ("Pearson Correlation", "Spearman Correlation", "Mean Squared Error")


def metric_names(task: TaskSpec) -> tuple[str, ...]:
    """The metrics that score a task, the main one first. An unknown name is an error."""
    return tuple(metric.name for metric in task_metrics(task))


def task_metrics(task: TaskSpec, rule: str | None = None) -> list[Metric]:
    """`rule` is the task's `extract`, as its references decide it."""
    rule = rule or rule_of(task)
    if task.score_eval:
        return [_ACCURACY]

    def applies(metric: Metric) -> bool:
        return metric.reads != "class" or bool(task.prompt.fixed_choices)

    metrics = look_up(task.dataset_metrics, f"the metrics setting of {task.dataset.label}")
    if not metrics or not all(map(applies, metrics)):
        metrics = look_up(task.prompt.template.metrics, template_place(task))
    metrics = list(filter(applies, metrics)) or [_ACCURACY]
    if (rule in MATH_RULES or rule == "letter") and metrics[0].name not in _GRADED:
        return list(dict.fromkeys([_ACCURACY, *metrics]))
    return metrics


def template_place(task: TaskSpec) -> str:
    template = task.prompt.template
    return f"{template.path}:{template.line}: template {template.name!r}"


def look_up(names: Iterable[str], place: str) -> list[Metric]:
    metrics = {}
    for name in names:
        if (metric := _BY_NAME.get(name.lower())) is None:
            raise ExperimentError(
                f"{place} names the unknown metric {name!r}. {suggest(name.lower(), _BY_NAME)}"
            )
        metrics[metric.name] = metric
    return list(metrics.values())
