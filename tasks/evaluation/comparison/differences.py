"""Compares each arm with the first, on each dataset and on their mean."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import Any

from ...errors import EvaluationError, PromptmixError, first_few, suggest
from ...progress import progress
from ...results import Table
from ..metrics.catalogue import LOWER_IS_BETTER
from ..results import Pool, TaskResult
from .arms import Arm, cautions
from .bootstrap import PairedPrompt, count_units, resample
from .intervals import Resampled, estimate, holm, mean_of
from .pairing import Unshared, pair_prompt
from .runs import Run

# The metric of a mean over datasets whose metrics differ.
MIXED = "mixed"
_FEW_EXAMPLES = 30


@dataclass(frozen=True)
class ArmScore:
    arm: str
    # The mean of `runs`, and its interval.
    score: float
    low: float
    high: float
    runs: list[float]


@dataclass(frozen=True)
class Difference:
    """An arm's score minus the baseline's."""

    arm: str
    score: float
    baseline_score: float
    difference: float
    low: float
    high: float
    p: float
    p_uncorrected: float


@dataclass(frozen=True)
class Contrast:
    """The arms on one dataset or, without a pool, on the mean of several."""

    label: str
    pool: Pool | None
    metric: str
    lower_is_better: bool
    prompts: int
    examples: int
    # What was resampled: the groups, or else the examples.
    units: int
    majority: float | None
    scores: list[ArmScore]
    differences: list[Difference]


@dataclass(frozen=True)
class ArmComparison(Table):
    """`to_pandas` has a row for each dataset and arm, and then those of their mean."""

    arms: Sequence[Arm]
    datasets: list[Contrast]
    overall: Contrast
    warnings: list[str]
    # A dataset's label to why it is not compared.
    failures: dict[str, str]

    @property
    def rows(self) -> list[Contrast]:
        """The rows of a table: each dataset, and their mean if there are several."""
        return [*self.datasets, self.overall] if self.datasets[1:] else self.datasets

    def all_errors(self) -> list[str]:
        return list(self.failures.values())

    def summary(self) -> str:
        found = (
            f"{each.arm} {each.difference:+.1f} [{each.low:+.1f}, {each.high:+.1f}]"
            for each in self.overall.differences
        )
        return f"against {self.arms[0].name}: {', '.join(found)}"

    def records(self) -> list[dict[str, Any]]:
        return [{"dataset": row.label} | each for row in self.rows for each in self._entries(row)]

    def payload(self) -> dict[str, Any]:
        return {
            "baseline": self.arms[0].name,
            "arms": [{"name": a.name, "runs": [run.folder for run in a.runs]} for a in self.arms],
            "datasets": [each for contrast in self.datasets for each in self._entries(contrast)],
            "overall": list(self._entries(self.overall)),
            "warnings": self.warnings,
            "failures": [{"name": name, "error": why} for name, why in self.failures.items()],
        }

    def _entries(self, contrast: Contrast) -> Iterator[dict[str, Any]]:
        shared = ("metric", "lower_is_better", "prompts", "examples", "units", "majority")
        baseline, *others = (each.runs for each in contrast.scores)
        for found, runs in zip(contrast.differences, others, strict=True):
            yield (
                (contrast.pool._asdict() if contrast.pool else {})
                | asdict(found)
                | {"runs": runs, "baseline_runs": baseline}
                | {"covers_seeds": len(runs) > 1 and len(baseline) > 1}
                | {name: getattr(contrast, name) for name in shared}
            )


# By a prompt's name, the runs that scored it.
_Scored = dict[str, list[tuple[Run, TaskResult]]]


def compare_arms(arms: Sequence[Arm], metric: str | None = None) -> ArmComparison:
    """The first arm is the baseline. `metric` takes the place of each task's main one."""
    runs = [run for arm in arms for run in arm.runs]
    warnings = [*cautions(arms), *(warning for run in runs for warning in run.results.warnings)]
    pools = _pools(runs, metric, warnings)
    labels = _labels(list(pools))
    failures: dict[str, str] = {}
    found: list[tuple[Contrast, Resampled]] = []
    with progress("Comparing", sum(map(len, pools.values()))) as advance:
        for split, same_rows in groupby(sorted(pools), lambda pool: pool[:2]):
            paired = {}
            for pool in same_rows:
                try:
                    paired[pool] = _pair(pool, labels[pool], pools[pool], runs, warnings, advance)
                except PromptmixError as error:
                    failures[labels[pool]] = str(error)
            paired = {pool: prompts for pool, prompts in paired.items() if prompts}
            resampled = resample(list(paired.values()), split) if paired else []
            for (pool, prompts), each in zip(paired.items(), resampled, strict=True):
                found.append((_dataset(labels[pool], pool, prompts, arms, each), each))
    if not found:
        reasons = dict.fromkeys([*failures.values(), *warnings[len(list(cautions(arms))) :]])
        raise EvaluationError("\n".join(["The runs share nothing to compare.", *reasons]))
    datasets = _corrected([contrast for contrast, _ in found])
    if few := [each.label for each in datasets if each.units < _FEW_EXAMPLES]:
        warnings.append(
            f"With fewer than {_FEW_EXAMPLES} examples or groups, an interval is rough: "
            f"{first_few(few)}."
        )
    (overall,) = _corrected([_overall(found, arms, warnings)])
    return ArmComparison(arms, datasets, overall, warnings, failures)


def _pools(runs: Sequence[Run], metric: str | None, warnings: list[str]) -> dict[Pool, _Scored]:
    pools: dict[Pool, _Scored] = defaultdict(lambda: defaultdict(list))
    without = set()
    for run in runs:
        for task in run.results.tasks:
            if (key := metric or next(iter(task.metrics))) in task.metrics:
                pools[task.pool(key)][task.name].append((run, task))
            else:
                without.add(task.name)
    if metric and not pools:
        known = {key for run in runs for task in run.results.tasks for key in task.metrics}
        raise EvaluationError(
            f"No task has the metric {metric!r}. {suggest(metric, sorted(known))}"
        )
    if without:
        warnings.append(f"Left out, for lack of the metric {metric}: {first_few(sorted(without))}.")
    return pools


def _labels(pools: Sequence[Pool]) -> dict[Pool, str]:
    """The dataset, with whatever tells its pools apart."""
    labels = {}
    for pool in pools:
        alike = [other for other in pools if other.dataset == pool.dataset]
        parts = [pool[n] for n in (1, 2, 3) if len({other[n] for other in alike}) > 1]
        shots = [f"{pool.shots}-shot"] if pool.shots else []
        details = ", ".join(map(str, [*parts, *shots]))
        labels[pool] = f"{pool.dataset} ({details})" if details else pool.dataset
    return labels


def _pair(
    pool: Pool,
    label: str,
    scored: _Scored,
    runs: Sequence[Run],
    warnings: list[str],
    advance: Callable[[int], None],
) -> list[PairedPrompt]:
    prompts, unshared = [], Unshared()
    for name, tasks in scored.items():
        have = {run.folder for run, _ in tasks}
        if absent := [str(run.folder) for run in runs if run.folder not in have]:
            unshared.prompts[name] = f"there is no such score in {first_few(absent)}"
        elif prompt := pair_prompt(pool.metric, tasks, unshared):
            prompts.append(prompt)
        advance(1)
    warnings += _describe(label, unshared, len(scored), prompts)
    if prompts and count_units(prompts) < 2:
        raise EvaluationError(
            f"{label}: one example or group gives no interval. Score more, with a larger limit."
        )
    return prompts


def _describe(
    label: str, unshared: Unshared, total: int, prompts: Sequence[PairedPrompt]
) -> Iterator[str]:
    for reason in dict.fromkeys(unshared.prompts.values()):
        names = [name for name, why in unshared.prompts.items() if why == reason]
        yield (
            f"{label}: left out {len(names):,} of {total:,} prompts, because {reason}: "
            f"{first_few(names)}."
        )
    if unshared.rows:
        yield (
            f"{label}: compared on the {_count_rows(prompts):,} examples that all runs share. "
            f"Left out {len(unshared.rows):,} that some run lacks, or has in another form."
        )
    if unshared.settings:
        yield (
            f"{label}: the runs' experiments differ in their "
            f"{' and '.join(sorted(unshared.settings))}, and so do some rows' inputs."
        )


def _dataset(
    label: str, pool: Pool, prompts: list[PairedPrompt], arms: Sequence[Arm], resampled: Resampled
) -> Contrast:
    majorities = [prompt.majority for prompt in prompts if prompt.majority is not None]
    return Contrast(
        label,
        pool,
        pool.metric,
        pool.metric in LOWER_IS_BETTER,
        len(prompts),
        _count_rows(prompts),
        count_units(prompts),
        statistics.median(majorities) if majorities else None,
        *_estimates(arms, resampled),
    )


def _overall(
    found: Sequence[tuple[Contrast, Resampled]], arms: Sequence[Arm], warnings: list[str]
) -> Contrast:
    lower = all(contrast.lower_is_better for contrast, _ in found)
    if apart := [contrast.label for contrast, _ in found if contrast.lower_is_better != lower]:
        warnings.append(f"The mean leaves out scores of which lower is better: {first_few(apart)}.")
    # A dataset counts once, even if it is scored in several ways.
    by_dataset = defaultdict(list)
    for contrast, resampled in found:
        if contrast.pool and contrast.lower_is_better == lower:
            by_dataset[contrast.pool.dataset].append((contrast, resampled))
    datasets = [[contrast for contrast, _ in pools] for pools in by_dataset.values()]
    means = [mean_of([resampled for _, resampled in pools]) for pools in by_dataset.values()]
    metrics = {each.metric for pools in datasets for each in pools}
    return Contrast(
        f"Mean of {len(datasets)}",
        None,
        metrics.pop() if len(metrics) == 1 else MIXED,
        lower,
        sum(each.prompts for pools in datasets for each in pools),
        sum(max(each.examples for each in pools) for pools in datasets),
        sum(max(each.units for each in pools) for pools in datasets),
        _mean([_mean([each.majority for each in pools]) for pools in datasets]),
        *_estimates(arms, mean_of(means)),
    )


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if len(known) == len(values) else None


def _estimates(
    arms: Sequence[Arm], resampled: Resampled
) -> tuple[list[ArmScore], list[Difference]]:
    ends = accumulate((len(arm.runs) for arm in arms), initial=0)
    parts = [resampled.of_runs(slice(*bounds)) for bounds in pairwise(ends)]
    scores, differences = list[ArmScore](), []
    for arm, part in zip(arms, parts, strict=True):
        own = estimate(part)
        if scores:
            gap = estimate(part, parts[0])
            numbers = own.value, scores[0].score, gap.value, gap.low, gap.high, gap.p, gap.p
            differences.append(Difference(arm.name, *numbers))
        scores.append(ArmScore(arm.name, own.value, own.low, own.high, part.scores.tolist()))
    return scores, differences


def _corrected(family: Sequence[Contrast]) -> list[Contrast]:
    p = iter(holm([each.p_uncorrected for contrast in family for each in contrast.differences]))
    return [
        replace(contrast, differences=[replace(each, p=next(p)) for each in contrast.differences])
        for contrast in family
    ]


def _count_rows(prompts: Sequence[PairedPrompt]) -> int:
    return len({row for prompt in prompts for row in prompt.rows})
