"""The postprocessor and metric functions of a task, from t5."""

import functools
from collections.abc import Callable
from typing import Any

from t5.data import postprocessors
from t5.evaluation import metrics

from ..experiment.specs import TaskSpec

_METRICS = {
    "bleu": metrics.bleu,
    "rouge": metrics.rouge,
    "span squad": metrics.span_squad,
    "squad": metrics.squad,
    "record": metrics.squad,
    "trivia qa": metrics.trivia_qa,
    "sequence accuracy": metrics.sequence_accuracy,
    "pearson correlation": metrics.pearson_corrcoef,
    "spearman correlation": metrics.spearman_corrcoef,
    "multirc": metrics.multirc_f1_over_all_answers,
    "auc": metrics.auc,
    "coqa f1": metrics.coqa_f1,
    "edit distance": metrics.edit_distance,
    "f1": metrics.f1_score_with_invalid,
    "macro f1": metrics.mean_multiclass_f1(num_classes=3),
    "matthews correlation": metrics.sklearn_metrics_wrapper("matthews_corrcoef"),
}


def metric_fns(task: TaskSpec) -> list[Callable[..., Any]]:
    if task.score_eval:
        return [metrics.rank_classification]
    names = task.dataset_metrics or task.prompt.template.metrics or ("accuracy",)
    return list(dict.fromkeys(_METRICS.get(name.lower(), metrics.accuracy) for name in names))


def postprocess_fn(task: TaskSpec) -> Any:
    if task.score_eval:
        return postprocessors.rank_classification
    return functools.partial(_postprocess, choices=task.prompt.fixed_choices)


def _postprocess(text: str, choices: tuple[str, ...] | None, **unused: Any) -> str | int:
    text = text.strip()
    if choices is None:
        return text
    return choices.index(text) if text in choices else -1
