"""Lines up the runs' saved answers row by row, and scores them again on the rows that all have."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ...system import migrations
from ...system.errors import EvaluationError, first_few
from ..measures import measure
from ..metrics import Truth
from ..metrics.measurement import Score, UnsuitableMetricError
from ..metrics.scoring import Scoring
from ..results import Answer, AnswerKey, Pool, TaskResult
from ..saved.answers import SavedAnswer
from .intervals import PairedPrompt
from .runs import Run

# One prompt's result in each run that scored it.
ByRun = dict[Run, TaskResult]
_Repeat = Sequence[tuple[Truth, Answer]]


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
        # Of those, prefer one that took final answers, which earlier releases did not.
        complete = max(tasks, key=lambda run: (key in run.file.scoring, bool(tasks[run].errors)))
        saved = {run: run.answers(task) for run, task in tasks.items()}
        scoring = complete.file.scoring.get(key) or migrations.old_scoring(
            complete.folder,
            self.pool,
            lambda guess: all(self._explains(guess, tasks[run], saved[run]) for run in tasks),
        )
        examples = {row: one for (row, n), one in sorted(saved[complete].items()) if n == 0}
        rows = [
            row
            for row, one in examples.items()
            if all(_same_example(one, x.get((row, 0)), "data" in changed) for x in saved.values())
            and all((row, n) in saved[run] for run in tasks for n in range(tasks[run].repeats))
        ]
        if not rows:
            return "the runs have no example in common"
        truths, measured = [examples[row].truth for row in rows], []
        for run, task in tasks.items():
            own = [[saved[run][row, n] for row in rows] for n in range(task.repeats)]
            first_repeat = [(truth, x.answer) for truth, x in zip(truths, own[0], strict=True)]
            later = [[(x.truth, x.answer) for x in repeat] for repeat in own[1:]]
            measured.append(self._measure(scoring, [first_repeat, *later], task.orders > 1))
        scores = [each.value for each in measured if each]
        resamplers = [each.resample for each in measured if each and each.resample]
        if len(scores) < len(measured):
            return f"{metric} has no value on the examples that the runs share"
        if not resamplers:
            raise EvaluationError(f"{metric} cannot be resampled. Compare mean_edit in its place.")
        self._lost_rows |= {row for each in saved.values() for row, _ in each}.difference(rows)
        if any(len({each[row, 0].inputs_checksum for each in saved.values()}) > 1 for row in rows):
            self._other_settings |= changed & {"seed", "settings"}
        groups = {row: t.group for row, t in zip(rows, truths, strict=True) if t.group is not None}
        majority = self._majority(scoring, truths)
        self.prompts.append(PairedPrompt(rows, groups, scores, resamplers, majority))
        return None

    def _explains(
        self, scoring: Scoring, task: TaskResult, saved: dict[AnswerKey, SavedAnswer]
    ) -> bool:
        """Whether `scoring` gives the saved score, and its error, which groups would change."""
        metric, answers = self.pool.metric, saved.values()
        if len(saved) != task.examples:  # That score is of fewer answers, and cannot be checked.
            return self.pool.method == "rank" and metric.startswith("accuracy")
        found = self._measure(scoring, [[(x.truth, x.answer) for x in answers]]) or Score(math.nan)
        pairs = [(found.value, task.metrics[metric])]
        if metric == next(iter(task.metrics)):
            pairs.append((found.error or 0, task.standard_error or 0))
        return all(math.isclose(one, other, abs_tol=1e-9) for one, other in pairs)

    def _measure(
        self, scoring: Scoring, repeats: list[_Repeat], of_orders: bool = False
    ) -> Score | None:
        """By the pool's metric. None if that is undefined for these answers."""
        with suppress(UnsuitableMetricError):
            for each in measure(scoring, list(map(scoring.attempts, repeats)), of_orders):
                if self.pool.metric in each:
                    return each[self.pool.metric]
        return None

    def _majority(self, scoring: Scoring, truths: list[Truth]) -> float | None:
        """The score of always picking the position that is most often right."""
        times_right = Counter(index for truth in truths for index in truth.gold)
        if not times_right:
            return None
        ((best, _),) = times_right.most_common(1)
        answers = []
        for truth in truths:
            scores = [float(index == best) for index in range(len(truth.choices))]
            ranked = Answer(0, None, scores, [1] * len(scores))
            written = Answer(0, "".join(truth.choices[best : best + 1]))
            answers.append((truth, ranked if self.pool.method == "rank" else written))
        measured = self._measure(replace(scoring, extract="none"), [answers])
        return measured.value if measured else None


def _same_example(one: SavedAnswer, other: SavedAnswer | None, other_data: bool) -> bool:
    """Whether two answers are to the same example. If the data differs, the inputs must match."""
    if other is None or (other_data and one.inputs_checksum != other.inputs_checksum):
        return False
    same_choices = one.truth.choices == other.truth.choices or not other.truth.choices
    return same_choices and one.truth.references == other.truth.references
