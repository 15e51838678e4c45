"""A task's postprocessor and metric function, which hand seqio's values to `evaluation.metrics`.

Postprocessed targets are plain dicts, because seqio's loggers write them as JSON.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from ..evaluation.metrics import Truth, score_predictions, score_rankings
from ..evaluation.metrics.catalogue import task_metrics
from ..evaluation.metrics.classification import UNKNOWN, class_number
from ..evaluation.metrics.extraction import rule_of
from ..experiment.specs import TaskSpec

Target = dict[str, Any]
_OPTIONS = ("option_texts", "option_marks")


def metric_fns(task: TaskSpec) -> list[Callable[..., dict[str, float]]]:
    # seqio decides whether to score or to generate from the names of the parameters.
    return [_score_choices if task.score_eval else partial(_score_text, task)]


def postprocess_fn(task: TaskSpec) -> Callable[..., Any]:
    return _postprocess_choice if task.score_eval else partial(_postprocess_text, task)


def _postprocess_text(
    task: TaskSpec, text: str, example: Mapping[str, Any] | None = None, is_target: bool = False
) -> Target | str | int:
    classes = task.prompt.fixed_choices or ()
    if is_target:
        known = {"targets_pretokenized": text, "answer_choices": classes, **(example or {})}
        truth = Truth.from_example(known)
        return {
            "references": list(truth.references),
            "choices": list(truth.choices),
            "gold": sorted(truth.gold),
            "group": truth.group,
            **{name: list(getattr(truth, name)) for name in _OPTIONS if truth.option_texts},
        }
    text = text.strip()
    # A class number would lose the text that holds a final answer, or that a metric such as ROUGE
    # gives partial credit for.
    if classes and rule_of(task) == "none" and all(x.reads != "text" for x in task_metrics(task)):
        return class_number(text, classes)
    return text


def _score_text(
    task: TaskSpec, targets: Sequence[Target], predictions: Sequence[str | int]
) -> dict[str, float]:
    truths = [msgspec.convert(target, Truth) for target in targets]
    classes = task.prompt.fixed_choices or ()
    # An unknown class becomes a text that is longer than every choice, so it matches none.
    texts = dict(enumerate(classes)) | {UNKNOWN: "".join(classes) + "?"}
    written = [value if isinstance(value, str) else texts[value] for value in predictions]
    return score_predictions(task, truths, written).metrics


def _postprocess_choice(
    value: str | float, example: Mapping[str, Any], is_target: bool = False
) -> Target | str | float:
    if not is_target:
        return value
    return {
        "idx": [int(number) for number in example["idx"]],
        "choice": value,
        "is_correct": bool(example["is_correct"]),
        "is_labelled": bool(example["is_labelled"]),
    }


def _score_choices(targets: Sequence[Target], scores: Sequence[float]) -> dict[str, float]:
    examples: defaultdict[int, list[tuple[Target, float]]] = defaultdict(list)
    # A cache gives the choices in any order.
    for target, score in sorted(zip(targets, scores, strict=True), key=lambda pair: pair[0]["idx"]):
        examples[target["idx"][0]].append((target, float(score)))
    truths = [_choice_truth([target for target, _ in rows]) for rows in examples.values()]
    rankings = [[score for _, score in rows] for rows in examples.values()]
    return score_rankings(truths, rankings).metrics


def _choice_truth(targets: Sequence[Target]) -> Truth:
    # A twin lacks the answer's text. Ranking only needs to know whether there is an answer.
    references = ("",) if targets[0]["is_labelled"] else ()
    gold = frozenset(index for index, target in enumerate(targets) if target["is_correct"])
    return Truth(references, tuple(target["choice"] for target in targets), gold)
