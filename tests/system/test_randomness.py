from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from promptmix.system.randomness import derive_key, permute


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_every_position_appears_once(size, key):
    assert sorted(permute(np.arange(size), size, key)) == list(range(size))


def test_all_orders_of_a_small_range_are_equally_likely():
    keys = np.array([derive_key(seed) for seed in range(6000)], np.uint64)
    orders = permute(np.tile(np.arange(3), len(keys)), 3, keys.repeat(3)).reshape(-1, 3)
    counts = Counter(map(tuple, orders))
    assert len(counts) == 6
    assert all(900 < count < 1100 for count in counts.values())


def test_the_order_for_a_key_never_changes():
    assert permute(np.arange(8), 8, derive_key(0, "task")).tolist() == [2, 7, 6, 0, 1, 3, 5, 4]


def test_nothing_is_shuffled_without_dividing_by_zero():
    with np.errstate(all="raise"):
        assert permute(np.arange(0), 0, 1).tolist() == []
