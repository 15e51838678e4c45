"""Scores of one task, from predicted text or from a score for each choice."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...experiment.specs import TaskSpec
from ...system.errors import ExperimentError
from .catalogue import Metric, look_up, task_metrics, template_place
from .extraction import final_truth, rule_of, scored_answer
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


@dataclass(frozen=True)
class Scoring:
    """What is needed, besides the answers, to score a task, even without its experiment."""

    metrics: list[str]
    # The choices, if the template fixes them.
    classes: list[str]
    extract: str = "none"

    @classmethod
    def of(cls, task: TaskSpec, references: Callable[[], Collection[str]]) -> "Scoring":
        rule = rule_of(task, references)
        names = [metric.name for metric in task_metrics(task, rule)]
        return cls(names, list(task.prompt.fixed_choices or ()), rule)

    def measure(
        self, truths: Sequence[Truth], answers: Sequence[str | None]
    ) -> Iterator[Measurement]:
        """Of final answers, as `final_truth` and `scored_answer` give them."""
        metrics = look_up(self.metrics, "A results file")
        return measure_texts(metrics, tuple(self.classes), truths, answers)


def score_predictions(
    task: TaskSpec, truths: Sequence[Truth], predictions: Sequence[str]
) -> Scores:
    """Scores the final answers in generated text, by the task's metrics.

    Args:
        task: The task, from `promptmix.load(...).tasks`.
        truths: What is right for each example.
        predictions: The predicted text for each example, in the same order.
    """
    scoring = Scoring.of(task, lambda: {text for truth in truths for text in truth.references})
    finals = [final_truth(scoring.extract, truth) for truth in truths]
    pairs = [pair for pair in zip(finals, predictions, strict=True) if pair[0].references]
    answers = [scored_answer(scoring.extract, *pair) for pair in pairs]
    measured = scoring.measure([truth for truth, _ in pairs], answers) if pairs else ()
    return summarise(finals, all_measured(task, measured))


def all_measured(task: TaskSpec, measurements: Iterable[Measurement]) -> list[Measurement]:
    try:
        return list(measurements)
    except UnsuitableMetricError as error:
        raise ExperimentError(f"{template_place(task)} {error}") from None


def measure_texts(
    metrics: Iterable[Metric],
    classes: tuple[str, ...],
    truths: Sequence[Truth],
    predictions: Sequence[str | None],
) -> Iterator[Measurement]:
    """Measures labelled examples by each metric. A repeated key gets its metric's prefix."""
    stripped = [(prediction or "").strip() for prediction in predictions]
    unread = frozenset(at for at, prediction in enumerate(predictions) if prediction is None)
    attempts = Attempts(truths, stripped, english_examples(truths), classes)
    taken: set[str] = set()
    for metric in metrics:
        try:
            measured = metric.measure(attempts)
        except UnsuitableMetricError as error:
            raise UnsuitableMetricError(f"cannot be scored by {metric.name}: {error}") from None
        keys = {key: metric.prefix + key if key in taken else key for key in measured.values}
        taken.update(keys.values())
        yield replace(measured.renamed(keys), unparsable=measured.unparsable | unread)


def score_rankings(truths: Sequence[Truth], scores: Sequence[Sequence[float]]) -> Scores:
    """The accuracy of rank classification, which predicts each example's best-scored choice.

    An example is wrong if a wrong choice ties for the best score. One with a NaN score is wrong
    too, and is counted as unparsable.

    Args:
        truths: The choices and `gold`, one for each example. Unlabelled examples are not scored.
        scores: For each example, a score for each choice, such as its log-probability.
    """
    return summarise(truths, [measure_rankings(truths, scores)])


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


def summarise(truths: Sequence[Truth], measured: Sequence[Measurement]) -> Scores:
    values = {key: float(value) for each in measured for key, value in each.values.items()}
    errors = (each.errors.get(key) for each in measured for key in each.values)
    labelled = [truth for truth in truths if truth.references]
    with_choices = [truth for truth in labelled if truth.choices]
    chance = majority = None
    if with_choices:
        chance = 100 * statistics.fmean(len(t.gold) / len(t.choices) for t in with_choices)
        times_right = Counter(index for truth in with_choices for index in truth.gold)
        majority = 100 * max(times_right.values(), default=0) / len(with_choices)
    return Scores(
        metrics=values,
        standard_error=next(errors, None),
        scored=len(labelled),
        unlabelled=len(truths) - len(labelled),
        unparsable=len({at for each in measured for at in each.unparsable}),
        no_gold=sum(not truth.gold for truth in with_choices),
        chance=chance,
        majority=majority,
    )
