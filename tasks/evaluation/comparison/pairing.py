"""Lines up the runs' saved answers row by row, and scores them again on the rows that all have."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ...system import migrations
from ...system.errors import EvaluationError, first_few
from ..metrics import Truth
from ..metrics.catalogue import look_up
from ..metrics.measurement import Measurement, UnsuitableMetricError
from ..metrics.scoring import measure_rankings, measure_texts
from ..results import PER_TOKEN, Answer, Pool, TaskResult
from ..saved.answers import SavedAnswer
from ..saved.results_file import Scoring
from .intervals import PairedPrompt
from .runs import Run

# One prompt's result in each run that scored it.
ByRun = dict[Run, TaskResult]


class Pairing:
    """The prompts of one pool that all runs have scored, and what the runs do not share."""

    def __init__(self, pool: Pool, runs: Sequence[Run], prompts: Iterable[ByRun]) -> None:
        self.pool = pool
        self.prompts: list[PairedPrompt] = []
        # The names of prompts, by why they are left out.
        self._left_out = defaultdict[str, list[str]](list)
        self._lost_rows = set[int]()
        # Parts of the recipe, such as the seed of the demonstrations.
        self._other_settings = set[str]()
        for tasks in prompts:
            task = next(iter(tasks.values()))
            if absent := [str(run.folder) for run in runs if run not in tasks]:
                self._left_out[f"there is no such score in {first_few(absent)}"].append(task.name)
            elif reason := self._pair(task.key, tasks):
                self._left_out[reason].append(task.name)

    @property
    def examples(self) -> int:
        return len({row for prompt in self.prompts for row in prompt.rows})

    def warnings(self, label: str) -> Iterator[str]:
        total = len(self.prompts) + sum(map(len, self._left_out.values()))
        for reason, names in self._left_out.items():
            yield (
                f"{label}: left out {len(names):,} of {total:,} prompts, because {reason}: "
                f"{first_few(names)}."
            )
        if self._lost_rows:
            yield (
                f"{label}: compared on the {self.examples:,} examples that all runs share. "
                f"Left out {len(self._lost_rows):,} that some run lacks, or has in another form."
            )
        if self._other_settings:
            yield (
                f"{label}: the runs' experiments differ in their "
                f"{' and '.join(sorted(self._other_settings))}, and so do some rows' inputs."
            )

    def _pair(self, key: str, tasks: ByRun) -> str | None:
        """Adds the prompt, or says why it is left out."""
        metric = self.pool.metric
        first, *others = (run.file.data.get(key, {}) for run in tasks)
        changed = {part for other in others for part in first if other.get(part) != first[part]}
        if "template" in changed:
            return "the runs have different templates"
        # Only a run that saved its metrics has the choices and groups too.
        complete = max(tasks, key=lambda run: key in run.file.scoring)
        saved = {run: run.answers(task) for run, task in tasks.items()}
        scoring = complete.file.scoring.get(key) or migrations.old_scoring(
            complete.folder,
            self.pool,
            lambda guess: all(self._explains(guess, tasks[run], saved[run]) for run in tasks),
        )
        rows = [
            row
            for row, one in sorted(saved[complete].items())
            if all(_same_example(one, each.get(row), "data" in changed) for each in saved.values())
        ]
        if not rows:
            return "the runs have no example in common"
        truths = [saved[complete][row].truth for row in rows]
        answers = ([each[row].answer for row in rows] for each in saved.values())
        measured = [self._measure(scoring, truths, each) for each in answers]
        if any(metric not in each.values for each in measured):
            return f"{metric} has no value on the examples that the runs share"
        if metric not in (known := measured[0].resamplers):
            raise EvaluationError(
                f"{metric} cannot be resampled. Compare {next(iter(known))} in its place."
            )
        self._lost_rows |= {row for each in saved.values() for row in each}.difference(rows)
        if any(len({each[row].inputs_checksum for each in saved.values()}) > 1 for row in rows):
            self._other_settings |= changed & {"seed", "settings"}
        groups = {row: t.group for row, t in zip(rows, truths, strict=True) if t.group is not None}
        scores = [each.values[metric] for each in measured]
        resamplers = [each.resamplers[metric] for each in measured]
        majority = self._majority(scoring, truths)
        self.prompts.append(PairedPrompt(rows, groups, scores, resamplers, majority))
        return None

    def _explains(self, scoring: Scoring, task: TaskResult, saved: dict[int, SavedAnswer]) -> bool:
        """Whether `scoring` gives the saved score, and its error, which groups would change."""
        metric, answers = self.pool.metric, saved.values()
        if len(saved) != task.examples:  # That score is of fewer answers, and cannot be checked.
            return self.pool.method == "rank" and metric.startswith("accuracy")
        found = self._measure(scoring, [x.truth for x in answers], [x.answer for x in answers])
        pairs = [(found.values.get(metric, math.nan), task.metrics[metric])]
        if metric == next(iter(task.metrics)):
            pairs.append((found.standard_error or 0, task.standard_error or 0))
        return all(math.isclose(one, other, abs_tol=1e-9) for one, other in pairs)

    def _measure(self, scoring: Scoring, truths: list[Truth], answers: list[Answer]) -> Measurement:
        """The result lacks the pool's metric if that is undefined for these answers."""
        key = self.pool.metric
        if self.pool.method == "rank":
            scores = [a.scores_per_token if key == PER_TOKEN else a.scores or [] for a in answers]
            return measure_rankings(truths, scores, key)
        metrics = look_up(scoring.metrics, "A results file")
        texts = [answer.prediction or "" for answer in answers]
        found = measure_texts(metrics, tuple(scoring.classes), truths, texts)
        try:
            return next((each for each in found if key in each.values), Measurement({}))
        except UnsuitableMetricError:
            return Measurement({})

    def _majority(self, scoring: Scoring, truths: list[Truth]) -> float | None:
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
        return self._measure(scoring, truths, answers).values.get(self.pool.metric)


def _same_example(one: SavedAnswer, other: SavedAnswer | None, other_data: bool) -> bool:
    """Whether two answers are to the same example. If the data differs, the inputs must match."""
    if other is None or (other_data and one.inputs_checksum != other.inputs_checksum):
        return False
    same_choices = one.truth.choices == other.truth.choices or not other.truth.choices
    return same_choices and one.truth.references == other.truth.references
