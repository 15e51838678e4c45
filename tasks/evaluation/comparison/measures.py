"""Scores saved answers again, by the metric that scored them when they were saved."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ... import migrations
from ..metrics import Truth
from ..metrics.catalogue import look_up
from ..metrics.measurement import Measurement, UnsuitableMetricError
from ..metrics.scoring import measure_rankings, measure_texts
from ..results import PER_TOKEN, Answer, TaskResult
from ..saved.answers import SavedAnswer
from ..saved.results_file import Scoring, task_key
from .runs import Run


@dataclass(frozen=True)
class SavedTask:
    run: Run
    result: TaskResult
    answers: dict[int, SavedAnswer]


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
    for task in tasks:
        if scoring := task.run.file.scoring.get(task_key(task.result)):
            return Measure(key, task.result.method == "rank", scoring), task
    return migrations.old_measure(key, tasks), tasks[0]
