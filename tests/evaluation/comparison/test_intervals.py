"""The coverage and width of the intervals, by simulation. `pytest -s` prints them."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import norm, ttest_ind

from promptmix.evaluation.comparison.intervals import (
    PairedPrompt,
    Resampled,
    estimate,
    holm,
    mean_of,
    resample,
)

TRIALS, ROWS = 1000, 100
ABILITIES, PROMPTS = np.array([0.3, 0.5]), np.array([-0.2, 0, 0.2])
# The deviations of a row's ease: for all, for an arm, for a run, and for a prompt. Together, 1.
ROW_NOISE = np.sqrt([0.55, 0.15, 0.15, 0.15])


def weighted_mean(values, weights):
    return weights @ values / weights.sum(axis=1)


def trial(random, runs, seed_noise, datasets=1, group=1):
    """An answer is right where ability and ease add up to more than 0."""
    arm = np.repeat([0, 1], runs)
    # A run's seed moves all its datasets alike.
    ability = ABILITIES[arm] + random.normal(0, np.take(seed_noise, arm))
    units, found = ROWS // group, []
    groups = {row: str(row // group) for row in range(ROWS)}
    for _ in range(datasets):
        shapes = [units, (2, units), (len(arm), units), (len(PROMPTS), 1, units)]
        row, by_arm, by_run, by_prompt = map(partial(random.normal, 0), ROW_NOISE, shapes)
        ease = row + by_arm[arm] + by_run + by_prompt + ability[:, None] + PROMPTS[:, None, None]
        prompts = [
            PairedPrompt(
                list(range(ROWS)),
                groups,
                scores.mean(axis=1),
                [partial(weighted_mean, each) for each in scores],
            )
            for scores in 100.0 * (ease > 0).repeat(group, axis=2)
        ]
        found += resample([prompts], random.random(), resamples=100)
    mean = mean_of(found)
    return estimate(mean.of_runs(slice(runs[0], None)), mean.of_runs(slice(runs[0])))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow, id=values[0])


@pytest.mark.parametrize(
    ("name", "runs", "seed_noise", "more", "widest"),
    [
        slow("like noise from seeds and rows", (3, 3), (0.13, 0.13), {}, 1.5),
        slow("no seed noise", (3, 3), (0, 0), {}, 1.25),
        slow("seed noise dominates", (3, 3), (0.5, 0.5), {}, 1.6),
        slow("seed noise in one arm", (3, 3), (0, 0.3), {}, 1.8),
        slow("seeds shared by datasets", (3, 3), (0.13, 0.13), {"datasets": 3}, 1.6),
        slow("unequal runs", (3, 5), (0.13, 0.13), {}, 1.5),
        slow("grouped rows", (3, 3), (0.13, 0.13), {"group": 4}, 1.5),
        slow("two runs an arm", (2, 2), (0.13, 0.13), {}, 2.6),
        slow("one run an arm", (1, 1), (0, 0), {}, 1.2),
    ],
)
def test_intervals_hold_the_true_difference(name, runs, seed_noise, more, widest):
    random = np.random.default_rng(0)
    found = [trial(random, runs, seed_noise, **more) for _ in range(TRIALS)]
    (truth,) = np.diff(100 * norm.cdf(ABILITIES / np.hypot(1, seed_noise)))
    coverage = np.mean([each.low <= truth <= each.high for each in found])
    # The oracle knows how much the estimate varies.
    oracle = 2 * 1.96 * np.std([each.value for each in found])
    width = np.mean([each.high - each.low for each in found]) / oracle
    print(f"\n{name}: coverage {coverage:.1%}, width {width:.2f}")

    assert coverage >= 0.93
    assert width <= widest
    assert all((each.p < 0.05) == (each.low > 0 or each.high < 0) for each in found)


def test_coverage_where_only_one_arm_varies_by_seed():
    """A quick case with normal scores, in which Satterthwaite's plain rule falls below 93%."""
    random, trials = np.random.default_rng(0), 2000
    # The rows give the difference a variance of 1, and the three seeds add 5.
    shifts, still = np.tile(norm.ppf(np.arange(0.5, 50) / 50), (3, 1)), np.zeros((3, 50))
    scores = random.normal(size=(trials, 1)) + random.normal(0, np.sqrt(3 * 5), (trials, 3))
    found = [estimate(Resampled(x, shifts, 99), Resampled(np.zeros(3), still, 99)) for x in scores]

    assert np.mean([each.low <= 0 <= each.high for each in found]) >= 0.93
    assert np.mean([each.high - each.low for each in found]) <= 1.8 * 2 * 1.96 * np.sqrt(6)


def test_without_noise_from_rows_it_is_welchs_test():
    one, other = np.array([50.0, 53, 51]), np.array([55.0, 61, 54, 58])
    found = estimate(*(Resampled(x, np.zeros((len(x), 9)), 99) for x in (other, one)))
    welch = ttest_ind(other, one, equal_var=False)

    assert (found.low, found.high) == pytest.approx(welch.confidence_interval())
    assert found.p == pytest.approx(welch.pvalue)


def test_what_the_rows_explain_is_not_counted_again_as_seed_noise():
    shifts = np.random.default_rng(0).normal(size=(3, 2000))
    alike, apart = (estimate(Resampled(np.array([-x, 0, x]), shifts, 99)) for x in (0.01, 0.5))

    assert alike == apart


def test_holm():
    assert holm([0.04, 0.01, 0.9, 0.03]) == pytest.approx([0.09, 0.04, 0.9, 0.09])
