import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import promptmix
from promptmix.shares.mixing_law import find_optimum, spread_around

EVEN, NO_LIMIT = np.full(4, 0.25), np.ones(4)


def true_loss(shares, worth):
    """Not of the fitted form: each dataset's loss falls as a power of its own share."""
    return (np.asarray(worth) / (np.asarray(shares) + 0.05) ** 0.3).sum(axis=-1)


def test_32_of_regmixs_runs_rank_its_held_out_runs(shared):
    def read(name):
        return pd.read_csv(shared / "data/mixture_runs" / f"{name}_1m.csv", index_col="index")

    shares, losses = read("train_mixture")[:32], read("train_pile_loss")[:32]
    held_out, truth = read("test_mixture"), read("test_pile_loss")
    predicted = {
        name: promptmix.fit_mixing_law(shares, losses[name]).predict(held_out) for name in losses
    }
    assert np.mean([spearmanr(predicted[name], truth[name]).statistic for name in losses]) >= 0.98


def test_a_table_may_have_any_form_and_order_of_columns():
    runs = spread_around(EVEN, NO_LIMIT, 16, seed=0)
    frame, losses = pd.DataFrame(runs, columns=list("abcd")), true_loss(runs, [3, 1, 1, 0])
    law = promptmix.fit_mixing_law(frame.to_dict("records"), list(losses))
    expected = promptmix.fit_mixing_law(runs, losses).predict(runs)

    assert expected == pytest.approx(losses, rel=0.02)
    for table in (100 * frame[list("dcba")], frame.to_dict("list"), runs):
        assert law.predict(table) == pytest.approx(expected)
    assert law.predict({"b": 1}) == pytest.approx(law.predict([[0, 1, 0, 0]]))
    with pytest.raises(promptmix.PromptmixError, match="not fitted on 'e'"):
        law.predict({"e": 1})
    with pytest.raises(promptmix.PromptmixError, match="16 rows of shares, and 15 such losses"):
        promptmix.fit_mixing_law(runs, [np.nan, *losses[1:]])


@pytest.mark.parametrize("seed", range(5))
def test_drawn_shares_surround_the_mixture_within_its_limits(seed):
    base, most = np.array([0.5, 0.3, 0.2, 0.0]), np.array([1, 0.35, 0.2, 1])
    runs = spread_around(base, most, 32, seed)
    assert runs[0] == pytest.approx(base) and runs.sum(axis=1) == pytest.approx(1)
    assert (runs <= most + 1e-9).all() and not runs[:, 3].any()
    assert (runs.min(axis=0)[:3] < base[:3] * 0.95).all() and runs[:, 0].max() > 0.75


def simulate(seed, worth, noise):
    runs = spread_around(EVEN, NO_LIMIT, 32, seed)
    losses = true_loss(runs, worth) + np.random.default_rng(seed).normal(0, noise, 32)
    best = find_optimum(runs, losses[:, None], EVEN, NO_LIMIT)
    return best, true_loss(EVEN, worth) - true_loss(best.shares, worth)


def test_a_clear_gain_is_found_and_noise_is_not():
    best, gain = simulate(0, [3, 1, 1, 0.2], noise=0.02)
    assert 0 < best.interval[0] <= gain <= best.interval[1] and best.rank_correlation > 0.9
    assert simulate(0, [0, 0, 0, 0], noise=0.02)[0].interval[0] < 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("worth", "noise"),
    [([0] * 4, 0.1), ([1] * 4, 0.1), ([3, 1, 1, 0.2], 0.05), ([3, 1, 1, 0.2], 0.5)],
)
def test_the_interval_covers_the_true_gain_of_the_suggested_shares(worth, noise):
    trials = [simulate(seed, worth, noise) for seed in range(100)]
    covered = sum(best.interval[0] <= gain <= best.interval[1] for best, gain in trials)
    false_claims = sum(gain <= 0 < best.interval[0] for best, gain in trials)
    print(worth, noise, covered, false_claims)
    assert covered >= 88 and false_claims <= 6
