"""Scores of one task, from predicted text or from a score for each choice."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...experiment.specs import TaskSpec
from ...system.errors import ExperimentError
from .catalogue import Metric, task_metrics, template_place
from .measurement import Attempts, Measurement, UnsuitableMetricError, means
from .truth import Truth
from .words import english_examples


@dataclass(frozen=True)
class Scores:
    """The result of `score_predictions` or `score_rankings`.

    Attributes:
        metrics: Finite values by key, the main metric first. Empty if no example has a label.
        standard_error: That of the main metric, if it is a mean over two or more examples or
            groups.
        scored: How many examples have a label.
        unlabelled: How many have none, and so are not scored.
        unparsable: How many scored examples are wrong because the prediction cannot be read as a
            choice or as a number.
        no_gold: How many scored examples have choices, but no right one.
        chance: With choices, the accuracy of a uniform guess.
        majority: With choices, the accuracy of always picking the position most often right.
    """

    metrics: dict[str, float]
    standard_error: float | None
    scored: int
    unlabelled: int
    unparsable: int
    no_gold: int
    chance: float | None
    majority: float | None


def score_predictions(
    task: TaskSpec, truths: Sequence[Truth], predictions: Sequence[str]
) -> Scores:
    """Scores generated text by the task's metrics.

    Args:
        task: The task, from `promptmix.load(...).tasks`.
        truths: What is right for each example.
        predictions: The predicted text for each example, in the same order.
    """
    metrics = task_metrics(task)
    labelled = [pair for pair in zip(truths, predictions, strict=True) if pair[0].references]
    if not labelled:
        return _summarise(truths, Measurement({}))
    known, guesses = zip(*labelled, strict=True)
    try:
        measured = list(measure_texts(metrics, task.prompt.fixed_choices or (), known, guesses))
    except UnsuitableMetricError as error:
        raise ExperimentError(f"{template_place(task)} {error}") from None
    values = {key: value for each in measured for key, value in each.values.items()}
    standard_error = next((each.standard_error for each in measured if each.values), None)
    unparsable = frozenset(position for each in measured for position in each.unparsable)
    return _summarise(truths, Measurement(values, standard_error, unparsable))


def measure_texts(
    metrics: Iterable[Metric],
    classes: tuple[str, ...],
    truths: Sequence[Truth],
    predictions: Sequence[str],
) -> Iterator[Measurement]:
    """Measures labelled examples by each metric. A repeated key gets its metric's prefix."""
    stripped = [prediction.strip() for prediction in predictions]
    attempts = Attempts(truths, stripped, english_examples(truths), classes)
    taken: set[str] = set()
    for metric in metrics:
        try:
            measured = metric.measure(attempts)
        except UnsuitableMetricError as error:
            raise UnsuitableMetricError(f"cannot be scored by {metric.name}: {error}") from None
        keys = {key: metric.prefix + key if key in taken else key for key in measured.values}
        taken.update(keys.values())
        yield replace(
            measured,
            values={keys[key]: float(value) for key, value in measured.values.items()},
            resamplers={keys[key]: each for key, each in measured.resamplers.items()},
        )


def score_rankings(truths: Sequence[Truth], scores: Sequence[Sequence[float]]) -> Scores:
    """The accuracy of rank classification, which predicts each example's best-scored choice.

    An example is wrong if a wrong choice ties for the best score. One with a NaN score is wrong
    too, and is counted as unparsable.

    Args:
        truths: The choices and `gold`, one for each example. Unlabelled examples are not scored.
        scores: For each example, a score for each choice, such as its log-probability.
    """
    return _summarise(truths, measure_rankings(truths, scores))


def measure_rankings(
    truths: Sequence[Truth], scores: Sequence[Sequence[float]], key: str = "accuracy"
) -> Measurement:
    right: list[float] = []
    unparsable = set()
    for position, (truth, row) in enumerate(zip(truths, scores, strict=True)):
        if not truth.references:
            continue
        if len(row) != len(truth.choices):
            raise ValueError(
                f"Example {position} has {len(truth.choices)} choices but {len(row)} scores."
            )
        if any(map(math.isnan, row)):
            unparsable.add(position)
        right.append(position not in unparsable and picked_choice(row, truth.gold) in truth.gold)
    return means({key: right}, frozenset(unparsable)) if right else Measurement({})


def picked_choice(scores: Sequence[float], gold: Collection[int] = ()) -> int:
    """The position of the highest score. A tie goes to the first that is not in `gold`.

    A NaN could stand for any score, so it ties with the highest.
    """
    best = max((score for score in scores if not math.isnan(score)), default=math.nan)
    tied = [index for index, score in enumerate(scores) if not score < best]
    return min(tied, key=lambda index: index in gold)


def _summarise(truths: Sequence[Truth], measured: Measurement) -> Scores:
    labelled = [truth for truth in truths if truth.references]
    with_choices = [truth for truth in labelled if truth.choices]
    chance = majority = None
    if with_choices:
        chance = 100 * statistics.fmean(len(t.gold) / len(t.choices) for t in with_choices)
        times_right = Counter(index for truth in with_choices for index in truth.gold)
        majority = 100 * max(times_right.values(), default=0) / len(with_choices)
    return Scores(
        metrics=measured.values,
        standard_error=measured.standard_error,
        scored=len(labelled),
        unlabelled=len(truths) - len(labelled),
        unparsable=len(measured.unparsable),
        no_gold=sum(not truth.gold for truth in with_choices),
        chance=chance,
        majority=majority,
    )
