import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import promptmix
from promptmix.mixing.interleaving import BLOCK, Interleaving
from promptmix.shares.rates import task_rates


@given(
    st.lists(st.integers(1, 10**9), min_size=1, max_size=40), st.integers(0, 10**12), st.integers()
)
def test_counts_add_up_never_fall_and_stay_near_the_shares(weights, position, seed):
    interleaving = Interleaving(weights, seed)
    counts = interleaving.counts(position)
    assert counts.sum() == position
    assert (interleaving.counts(position + 1) >= counts).all()
    assert np.abs(counts - position * (np.array(weights) / sum(weights))).max() < 6


def test_each_task_is_drawn_in_sequence_across_blocks():
    interleaving = Interleaving([5, 1, 3], seed=0)
    tasks, draws = np.concatenate([interleaving.block(number) for number in (0, 1)], axis=1)
    for task in range(3):
        assert draws[tasks == task].tolist() == list(range(interleaving.counts(2 * BLOCK)[task]))
    assert set(tasks[:40]) == {0, 1, 2}


def test_the_smallest_task_of_t0_gets_its_share():
    weights = np.array(list(task_rates(promptmix.load("t0").mixtures["t0_train"]).values()), int)
    interleaving = Interleaving(weights.tolist(), seed=0)
    tasks = np.concatenate([interleaving.block(number)[0] for number in range(100)])
    expected = len(tasks) * weights / weights.sum()

    assert expected.min() / 100 < 1  # Less than one example a block.
    assert np.abs(np.bincount(tasks) - expected).max() < 3
