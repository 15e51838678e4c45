"""Scores saved answers again, by the metric that scored them when they were saved."""

import functools
import math
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import EvaluationError
from ...settings import packaged_data
from ..answer_files import SavedAnswer
from ..metrics import Truth
from ..metrics.catalogue import look_up
from ..metrics.measurement import Measurement, UnsuitableMetricError
from ..metrics.scoring import measure_rankings, measure_texts
from ..results import PER_TOKEN, Answer, TaskResult
from ..saved_run import Scoring, task_key
from .runs import RUN_AGAIN, Run

_SHORT_ANSWERS = ("Trivia QA", "Span Squad")
# Version 0.2.0 saved only a score's key. These metrics give it, and need no choices or groups.
_OLD_METRICS = {
    "accuracy": ("Accuracy",),
    "sequence_accuracy": ("Sequence Accuracy",),
    "pearson_corrcoef": ("Pearson Correlation",),
    "spearman_corrcoef": ("Spearman Correlation",),
    "mean_squared_error": ("Mean Squared Error",),
    "em": ("Squad", *_SHORT_ANSWERS),
    "f1": ("COQA F1", *_SHORT_ANSWERS),
    "mean_edit": ("Edit Distance",),
    **dict.fromkeys(("rouge1", "rouge2", "rougelsum"), ("ROUGE",)),
    **{name: (name,) for name in ("exact_match", "rougeL", "bleu", "wer", "cer")},
}


@dataclass(frozen=True)
class SavedTask:
    run: Run
    result: TaskResult
    answers: dict[int, SavedAnswer]

    @property
    def scoring(self) -> Scoring | None:
        """How the task was scored, or None if an older version did not save all that this needs."""
        scoring = self.run.scoring.get(task_key(self.result))
        return None if not scoring or any(map(scoring.lacks, self.answers.values())) else scoring


@dataclass(frozen=True)
class Measure:
    key: str
    ranks: bool
    scoring: Scoring

    def __call__(self, truths: Sequence[Truth], answers: Sequence[Answer]) -> Measurement:
        """Scores the answers. The result lacks `key` if the metric is undefined for them."""
        if self.ranks:
            per_token = self.key == PER_TOKEN
            scores = [a.scores_per_token if per_token else a.scores or [] for a in answers]
            return measure_rankings(truths, scores, self.key)
        metrics = look_up(self.scoring.metrics, "A results file")
        texts = [answer.prediction or "" for answer in answers]
        found = measure_texts(metrics, tuple(self.scoring.classes), truths, texts)
        try:
            return next((each for each in found if self.key in each.values), Measurement({}))
        except UnsuitableMetricError:
            return Measurement({})

    def majority(self, truths: Sequence[Truth]) -> float | None:
        """The score of always picking the position that is most often right."""
        times_right = Counter(index for truth in truths for index in truth.gold)
        if not times_right:
            return None
        ((best, _),) = times_right.most_common(1)
        answers = []
        for truth in truths:
            scores = [float(index == best) for index in range(len(truth.choices))]
            text = "".join(truth.choices[best : best + 1])
            answers.append(Answer(0, text, scores, [1] * len(scores)))
        return self(truths, answers).values.get(self.key)


def find_measure(key: str, tasks: Sequence[SavedTask]) -> tuple[Measure, SavedTask]:
    """How to score one prompt in all runs, and the run whose saved references are most complete."""
    first = tasks[0]
    ranks = first.result.method == "rank"
    for task in tasks:
        if scoring := task.scoring:
            return Measure(key, ranks, scoring), task
    place = f"{first.run.folder}: {key} of {first.result.dataset} cannot be compared, because"
    if _has_groups(first.result):
        raise EvaluationError(f"{place} an older promptmix did not save its groups. {RUN_AGAIN}")
    for name in ("Accuracy",) if ranks else _OLD_METRICS.get(key, ()):
        measure = Measure(key, ranks, Scoring([name], [], False, False))
        if all(_gives_saved_score(measure, task) for task in tasks):
            return measure, first
    if ranks:
        raise EvaluationError(f"{place} saved answers do not give the saved score. {RUN_AGAIN}")
    raise EvaluationError(
        f"{place} an older promptmix did not save the choices or groups that it needs. {RUN_AGAIN}"
    )


def _gives_saved_score(measure: Measure, task: SavedTask) -> bool:
    result, saved = task.result, task.answers.values()
    if len(saved) != result.examples:
        return measure.ranks  # The saved score used a smaller --limit, so it cannot be checked.
    found = measure([each.truth for each in saved], [each.answer for each in saved])
    pairs = [(found.values.get(measure.key, math.nan), result.metrics[measure.key])]
    if measure.key == next(iter(result.metrics)):
        pairs.append((found.standard_error or 0, result.standard_error or 0))
    return all(math.isclose(one, other, abs_tol=1e-9) for one, other in pairs)


def _has_groups(result: TaskResult) -> bool:
    return result.dataset in _grouped_datasets() or {"f1a", "em"} <= result.metrics.keys()


@functools.cache
def _grouped_datasets() -> set[str]:
    known = tomllib.loads((packaged_data() / "answers.toml").read_text(encoding="utf-8"))
    return {dataset for dataset, settings in known.items() if "group" in settings}
