"""Compares each arm with the first, on each dataset and on their mean."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any

from ...system.errors import EvaluationError, PromptmixError, first_few, suggest
from ...system.progress import progress
from ...system.results import Table
from ..metrics.catalogue import LOWER_IS_BETTER
from ..results import Pool, median_of_known
from .intervals import Estimate, Resampled, count_units, estimate, holm, mean_of, resample
from .pairing import ByRun, Pairing
from .runs import Arm, Run, cautions

# The metric of a mean over datasets whose metrics differ.
_MIXED = "mixed"
_FEW_EXAMPLES = 30
_Prompts = dict[str, ByRun]


@dataclass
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
    # By name, the baseline first.
    arms: dict[str, Resampled]
    # Of each of the `differences`, corrected for the number of comparisons.
    p: list[float] = field(default_factory=list)

    @cached_property
    def scores(self) -> list[Estimate]:
        return list(map(estimate, self.arms.values()))

    @cached_property
    def differences(self) -> list[Estimate]:
        """Each arm's score minus the baseline's."""
        baseline, *others = self.arms.values()
        return [estimate(arm, baseline) for arm in others]

    @property
    def metric_title(self) -> str:
        name = "mixed metrics" if self.metric == _MIXED else self.metric
        return f"{name} (lower is better)" if self.lower_is_better else name

    @property
    def decimals(self) -> int:
        """One, or as many as the narrowest interval needs."""
        widths = [each.high - each.low for each in self.differences if each.high > each.low]
        return min(max(1, math.ceil(-math.log10(min(widths, default=1) / 5))), 6)

    def cells(self, number: int) -> list[str]:
        """The baseline's score, an arm's, and the difference with its interval and p.

        `number` is 0 for the first arm after the baseline.
        """
        places, gap, p = self.decimals, self.differences[number], self.p[number]
        return [
            f"{self.scores[0].value:.{places}f}",
            f"{self.scores[number + 1].value:.{places}f}",
            f"{gap.value:+z.{places}f}",
            f"[{gap.low:+z.{places}f}, {gap.high:+z.{places}f}]",
            "<.001" if p < 0.001 else f"{p:.3f}",
        ]

    def records(self) -> Iterator[dict[str, Any]]:
        shared = ("metric", "lower_is_better", "prompts", "examples", "units", "majority")
        (_, baseline), *others = self.arms.items()
        for number, (name, arm) in enumerate(others):
            gap = self.differences[number]
            yield {
                **(self.pool._asdict() if self.pool else {}),
                "arm": name,
                "score": self.scores[number + 1].value,
                "baseline_score": self.scores[0].value,
                "difference": gap.value,
                "low": gap.low,
                "high": gap.high,
                "p": self.p[number],
                "p_uncorrected": gap.p,
                "runs": arm.scores.tolist(),
                "baseline_runs": baseline.scores.tolist(),
                "covers_seeds": len(arm.scores) > 1 and len(baseline.scores) > 1,
                **{key: getattr(self, key) for key in shared},
            }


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
            f"{arm.name} {gap.value:+.1f} [{gap.low:+.1f}, {gap.high:+.1f}]"
            for arm, gap in zip(self.arms[1:], self.overall.differences, strict=True)
        )
        return f"against {self.arms[0].name}: {', '.join(found)}"

    def records(self) -> list[dict[str, Any]]:
        return [{"dataset": row.label} | each for row in self.rows for each in row.records()]

    def payload(self) -> dict[str, Any]:
        return {
            "baseline": self.arms[0].name,
            "arms": [{"name": a.name, "runs": [run.folder for run in a.runs]} for a in self.arms],
            "datasets": [each for contrast in self.datasets for each in contrast.records()],
            "overall": list(self.overall.records()),
            "warnings": self.warnings,
            "failures": [{"name": name, "error": why} for name, why in self.failures.items()],
        }


def compare_arms(arms: Sequence[Arm], metric: str | None = None) -> ArmComparison:
    """The first arm is the baseline. `metric` takes the place of each task's main one."""
    runs = [run for arm in arms for run in arm.runs]
    warnings = [warning for run in runs for warning in run.results.warnings]
    pools = _pools(runs, metric, warnings)
    labels = _labels(list(pools))
    failures: dict[str, str] = {}
    datasets: list[Contrast] = []
    with progress("Comparing", len(pools)) as advance:
        for split, same_rows in groupby(sorted(pools), lambda pool: pool[:2]):
            pairings = []
            for pool in same_rows:
                try:
                    pairing = Pairing(pool, runs, pools[pool].values())
                    pairings.append(_checked(pairing, labels[pool], warnings))
                except PromptmixError as error:
                    failures[labels[pool]] = str(error)
                advance(1)
            if pairings := [each for each in pairings if each.prompts]:
                resampled = resample([each.prompts for each in pairings], split)
                for each, scores in zip(pairings, resampled, strict=True):
                    datasets.append(_dataset(labels[each.pool], each, arms, scores))
    if not datasets:
        reasons = dict.fromkeys([*failures.values(), *warnings])
        raise EvaluationError("\n".join(["The runs share nothing to compare.", *reasons]))
    if few := [each.label for each in datasets if each.units < _FEW_EXAMPLES]:
        warnings.append(
            f"With fewer than {_FEW_EXAMPLES} examples or groups, an interval is rough: "
            f"{first_few(few)}."
        )
    overall = _overall(datasets, warnings)
    for family in (datasets, [overall]):
        corrected = iter(holm([gap.p for each in family for gap in each.differences]))
        for contrast in family:
            contrast.p = [next(corrected) for _ in contrast.differences]
    return ArmComparison(arms, datasets, overall, [*cautions(arms), *warnings], failures)


def _pools(runs: Sequence[Run], metric: str | None, warnings: list[str]) -> dict[Pool, _Prompts]:
    pools: dict[Pool, _Prompts] = defaultdict(lambda: defaultdict(dict))
    without = set()
    for run in runs:
        for task in run.results.tasks:
            if (key := metric or next(iter(task.metrics))) in task.metrics:
                pools[task.pool(key)][task.name][run] = task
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


def _checked(pairing: Pairing, label: str, warnings: list[str]) -> Pairing:
    warnings += pairing.warnings(label)
    if count_units(pairing.prompts) == 1:
        raise EvaluationError(
            f"{label}: one example or group gives no interval. Score more, with a larger limit."
        )
    return pairing


def _dataset(label: str, pairing: Pairing, arms: Sequence[Arm], resampled: Resampled) -> Contrast:
    bounds = pairwise(accumulate((len(arm.runs) for arm in arms), initial=0))
    return Contrast(
        label,
        pairing.pool,
        pairing.pool.metric,
        pairing.pool.metric in LOWER_IS_BETTER,
        len(pairing.prompts),
        pairing.examples,
        count_units(pairing.prompts),
        median_of_known(prompt.majority for prompt in pairing.prompts),
        {arm.name: resampled.of_runs(slice(*next(bounds))) for arm in arms},
    )


def _overall(contrasts: Sequence[Contrast], warnings: list[str]) -> Contrast:
    lower = all(each.lower_is_better for each in contrasts)
    if apart := [each.label for each in contrasts if each.lower_is_better != lower]:
        warnings.append(f"The mean leaves out scores of which lower is better: {first_few(apart)}.")
    # A dataset counts once, even if it is scored in several ways.
    kept = [each for each in contrasts if each.lower_is_better == lower]
    datasets = [list(pools) for _, pools in groupby(kept, lambda c: c.pool and c.pool.dataset)]
    return Contrast(
        f"Mean of {len(datasets)}",
        None,
        kept[0].metric if len({each.metric for each in kept}) == 1 else _MIXED,
        lower,
        sum(each.prompts for each in kept),
        sum(max(each.examples for each in pools) for pools in datasets),
        sum(max(each.units for each in pools) for pools in datasets),
        _mean([_mean([each.majority for each in pools]) for pools in datasets]),
        {
            arm: mean_of([mean_of([each.arms[arm] for each in pools]) for pools in datasets])
            for arm in kept[0].arms
        },
    )


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if len(known) == len(values) else None
