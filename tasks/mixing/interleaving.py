"""Which task gives the example at each position, without going through the positions before."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from ..system.randomness import derive_key, scramble

# Each task gets its share of every block, and the block is then shuffled.
BLOCK = 4096


class Interleaving:
    """Saved runs resume by position, so the order for given weights and seed must never change."""

    def __init__(self, weights: Sequence[int], seed: int, length: int | None = None) -> None:
        self._bounds = [0, *accumulate(weights)]
        self._seed = seed
        self._length = length
        self._phases = [derive_key("phase", seed, task) for task in range(len(weights))]

    def counts(self, position: int) -> np.ndarray:
        """How many of the first `position` draws each task gets: its share, to within a few.

        The draws are divided recursively between two halves of the tasks, rounding once at each
        level. So a count never decreases, and a share too small for one block adds up over several.
        """
        return np.fromiter(self._split(position, 0, len(self._phases)), np.int64)

    def drawn(self, position: int) -> np.ndarray:
        """How often each task was drawn before `position`. Unlike `counts`, exact in mid-block."""
        number, within = divmod(position, BLOCK)
        in_block = np.bincount(self.block(number)[0][:within], minlength=len(self._phases))
        return np.asarray(self.counts(number * BLOCK) + in_block)

    def block(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """For each position of a block: its task, and how often that task was drawn before."""
        start, stop = number * BLOCK, (number + 1) * BLOCK
        before = self.counts(start)
        quotas = self.counts(stop if self._length is None else min(stop, self._length)) - before
        tasks = np.repeat(np.arange(len(quotas)), quotas)
        draws = np.arange(len(tasks)) + np.repeat(before - (quotas.cumsum() - quotas), quotas)

        key = np.uint64(derive_key("block", self._seed, number))
        shuffled = tasks[np.argsort(scramble(key + np.arange(len(tasks), dtype=np.uint64)))]
        in_order = np.empty_like(draws)
        in_order[np.argsort(shuffled, kind="stable")] = draws
        return shuffled, in_order

    def _split(self, draws: int, first: int, stop: int) -> Iterator[int]:
        if stop - first == 1 or not draws:
            yield from [draws] * (stop - first)
            return
        middle = (first + stop) // 2
        total = self._bounds[stop] - self._bounds[first]
        left = self._bounds[middle] - self._bounds[first]
        to_left = (draws * left + self._phases[middle] % total) // total
        yield from self._split(to_left, first, middle)
        yield from self._split(draws - to_left, middle, stop)
