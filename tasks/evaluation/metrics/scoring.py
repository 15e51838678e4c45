"""Scores of one task, from predicted text or from a score for each choice."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...experiment.specs import TaskSpec
from ...system.errors import ExperimentError
from ..results import PER_TOKEN, Answer
from .catalogue import look_up, task_metrics, template_place
from .extraction import final_truth, rule_of, scored_answer
from .measurement import Attempts, Measurement, Score, UnsuitableMetricError, mean
from .truth import Truth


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

    def attempts(self, answered: Iterable[tuple[Truth, Answer]]) -> Attempts:
        """Takes the final answers. Unlabelled examples are left out."""
        pairs = [(final_truth(self.extract, truth), x) for truth, x in answered if truth.references]
        truths, answers = [truth for truth, _ in pairs], [answer for _, answer in pairs]
        found = [scored_answer(self.extract, truth, x.text, x.unfinished) for truth, x in pairs]
        unread = {at for at, text in enumerate(found) if text is None}
        texts = [(text or "").strip() for text in found]
        return Attempts(truths, answers, texts, tuple(self.classes), unread)

    def measure(self, attempts: Attempts) -> Iterator[Measurement]:
        """Each metric in turn, when it is asked for. A repeated key gets its metric's prefix."""
        answers, taken = attempts.answers, set[str]()
        if not answers:
            return
        if given := [answer.metrics for answer in answers if answer.metrics]:
            shared = [key for key in self.metrics if all(key in each for each in given)]
            yield {key: mean([each[key] for each in given]) for key in shared}
            return
        if answers[0].scores:
            yield {"accuracy": _ranked(attempts, [each.scores or () for each in answers])}
            if all(each.tokens for each in answers):
                yield {PER_TOKEN: _ranked(attempts, [each.scores_per_token for each in answers])}
            return
        for metric in look_up(self.metrics, "A results file"):
            try:
                found = metric.measure(attempts)
            except UnsuitableMetricError as error:
                raise UnsuitableMetricError(f"cannot be scored by {metric.name}: {error}") from None
            found = {metric.prefix + key if key in taken else key: x for key, x in found.items()}
            taken.update(found)
            yield found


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
    attempts = scoring.attempts(zip(truths, (Answer(0, text) for text in predictions), strict=True))
    return summarise([attempts], all_measured(task, scoring.measure(attempts)), len(truths))


def all_measured(task: TaskSpec, measurements: Iterable[Measurement]) -> Measurement:
    try:
        return {key: score for each in measurements for key, score in each.items()}
    except UnsuitableMetricError as error:
        raise ExperimentError(f"{template_place(task)} {error}") from None


def score_rankings(truths: Sequence[Truth], scores: Sequence[Sequence[float]]) -> Scores:
    """The accuracy of rank classification, which predicts each example's best-scored choice.

    An example is wrong if a wrong choice ties for the best score. One with a NaN score is wrong
    too, and is counted as unparsable.

    Args:
        truths: The choices and `gold`, one for each example. Unlabelled examples are not scored.
        scores: For each example, a score for each choice, such as its log-probability.
    """
    for position, (truth, row) in enumerate(zip(truths, scores, strict=True)):
        if truth.references and len(row) != len(truth.choices):
            raise ValueError(
                f"Example {position} has {len(truth.choices)} choices but {len(row)} scores."
            )
    scoring, answers = Scoring([], []), (Answer(0, scores=list(row)) for row in scores)
    attempts = scoring.attempts(zip(truths, answers, strict=True))
    return summarise([attempts], next(scoring.measure(attempts), {}), len(truths))


def _ranked(attempts: Attempts, scores: Sequence[Sequence[float]]) -> Score:
    right = []
    for position, (truth, row) in enumerate(zip(attempts.truths, scores, strict=True)):
        if has_nan := any(map(math.isnan, row)):
            attempts.unparsable.add(position)
        right.append(not has_nan and picked_choice(row, truth.gold) in truth.gold)
    return mean(right)


def picked_choice(scores: Sequence[float], gold: Collection[int] = ()) -> int:
    """The position of the highest score. A tie goes to the first that is not in `gold`.

    A NaN could stand for any score, so it ties with the highest.
    """
    best = max((score for score in scores if not math.isnan(score)), default=math.nan)
    tied = [index for index, score in enumerate(scores) if not score < best]
    return min(tied, key=lambda index: index in gold)


def summarise(repeats: Sequence[Attempts], measured: Measurement, examples: int) -> Scores:
    """`repeats` have the same rows. `examples` counts the unlabelled ones too."""
    labelled = repeats[0].truths
    with_choices = [truth for truth in labelled if truth.choices]
    chance = majority = None
    if with_choices:
        chance = 100 * statistics.fmean(len(t.gold) / len(t.choices) for t in with_choices)
        times_right = Counter(index for truth in with_choices for index in truth.gold)
        majority = 100 * max(times_right.values(), default=0) / len(with_choices)
    return Scores(
        metrics={key: score.value for key, score in measured.items()},
        standard_error=next((score.error for score in measured.values()), None),
        scored=len(labelled),
        unlabelled=examples - len(labelled),
        unparsable=sum(len(each.unparsable) for each in repeats),
        no_gold=sum(not truth.gold for truth in with_choices),
        chance=chance,
        majority=majority,
    )
