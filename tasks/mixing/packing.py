"""Which examples share a row. They keep the stream's order, to within `LOOK_AHEAD` places."""

from typing import NamedTuple

import numpy as np

# Saved runs resume by step. Raise this when any step would hold other examples: after a change
# here or in `window_size`.
PACKING_VERSION = 2
# No example is placed while one that came this many places before it still waits.
LOOK_AHEAD = 64
_LEVELLING_PASSES = 8
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Packing(NamedTuple):
    # The examples, row by row. Any that found no room follow the last row.
    order: np.ndarray
    # Where each row starts in `order`, and where the last one ends.
    row_starts: np.ndarray

    @property
    def rows(self) -> int:
        return len(self.row_starts) - 1

    @property
    def left_over(self) -> np.ndarray:
        return self.order[self.row_starts[-1] :]


def pack_tightly(sizes: np.ndarray, room: np.ndarray) -> Packing:
    """`sizes` has the length of each side of each example, and `room` those of a row.

    A row takes examples in order until it is nearly full, and then those within the look-ahead
    that fill it best.
    """
    # With one side, both are the same.
    first, last = sizes[:, 0].tolist(), sizes[:, -1].tolist()
    shares = (sizes / room).max(axis=1).tolist()
    # A gap of a mean example's size can usually be filled exactly.
    gap_first, gap_last = sizes.mean(axis=0)[[0, -1]].tolist()
    order, row_starts, waiting, seen = list[int](), [0], list[int](), 0
    while len(order) < len(sizes):
        free_first, free_last = int(room[0]), int(room[-1])
        while waiting or seen < len(sizes):
            oldest = waiting[0] if waiting else seen
            crowds = free_first - first[oldest] < gap_first or free_last - last[oldest] < gap_last
            if crowds and len(order) > row_starts[-1]:
                break
            order.append(oldest)
            free_first, free_last = free_first - first[oldest], free_last - last[oldest]
            seen = max(seen, oldest + 1)
            del waiting[:1]
        stop = min(len(sizes), (waiting[0] if waiting else seen) + LOOK_AHEAD)
        waiting += range(seen, stop)
        seen = stop
        fitting = [n for n in waiting if first[n] <= free_first and last[n] <= free_last]
        fitting.sort(key=shares.__getitem__, reverse=True)
        # Two examples of over half a row cannot share one, so no chance to place one is passed up.
        if len(room) == 1 and fitting and shares[fitting[0]] <= 0.5:
            chosen = _fullest_subset(fitting, first, free_first)
        else:
            chosen = []
            for number in fitting:
                if first[number] <= free_first and last[number] <= free_last:
                    chosen.append(number)
                    free_first, free_last = free_first - first[number], free_last - last[number]
        for number in sorted(chosen):
            order.append(number)
            waiting.remove(number)
        row_starts.append(len(order))
    return Packing(np.array(order), np.array(row_starts))


def _fullest_subset(candidates: list[int], lengths: list[int], free: int) -> list[int]:
    """Those whose total length is nearest to `free` without passing it, favouring early ones."""
    # Bit n of `totals[k]` says whether some of the first k candidates add up to n.
    totals, mask = [1], (2 << free) - 1
    for number in candidates:
        totals.append((totals[-1] | totals[-1] << lengths[number]) & mask)
        if totals[-1] >> free:
            break
    wanted, chosen = totals.pop().bit_length() - 1, []
    for place in reversed(range(len(totals))):
        if not totals[place] >> wanted & 1:
            chosen.append(candidates[place])
            wanted -= lengths[candidates[place]]
    return chosen


def fit_rows(tight: Packing, sizes: np.ndarray, room: np.ndarray, rows: int) -> Packing:
    """The same packing in exactly `rows` rows, which may be no more than there are examples.

    Spare rows come from splitting others, and their room is then spread over their neighbours.
    If there are too few, the rows with the fewest examples are left out.
    """
    order, starts = tight
    if rows < tight.rows:
        counts = np.diff(starts)
        is_left_out = np.zeros(tight.rows, bool)
        is_left_out[np.argsort(counts, kind="stable")[: tight.rows - rows]] = True
        order = order[np.argsort(np.repeat(is_left_out, counts), kind="stable")]
        return Packing(order, np.cumsum([0, *counts[~is_left_out]]))
    reached = np.pad(sizes[order].cumsum(axis=0), [(1, 0), (0, 0)]).T
    while spare := rows + 1 - len(starts):
        cuts, smaller = _most_even_cuts(reached, room, starts)
        # Among rows that split about equally well, this picks some from all over the window.
        scattered = np.arange(len(cuts)) * _GOLDEN_RATIO % 1
        best = np.lexsort((scattered, -np.ceil(smaller * 10)))[:spare]
        starts = np.union1d(starts, cuts[best])
    starts = starts.copy()
    for number in range(_LEVELLING_PASSES):
        pairs = starts[number % 2 :: 2]
        if len(pairs) > 1:
            between = starts[number % 2 + 1 : -1 : 2]
            between[:] = _most_even_cuts(reached, room, pairs)[0]
    return Packing(order, starts)


def _most_even_cuts(
    reached: np.ndarray, room: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where to cut each run of examples into two rows, and how full the emptier of them is then.

    `reached` has, for each side, the tokens before each example. A single example is cut at its
    start.
    """
    counts, firsts = np.diff(bounds), bounds[:-1] - bounds[0]
    here, width = reached[:, bounds[0] : bounds[-1]], room[:, None]
    left = ((here - reached[:, bounds[:-1]].repeat(counts, axis=1)) / width).max(axis=0)
    right = ((reached[:, bounds[1:]].repeat(counts, axis=1) - here) / width).max(axis=0)
    smaller = np.where(np.maximum(left, right) <= 1, np.minimum(left, right), -1)
    best = np.maximum.reduceat(smaller, firsts)
    hits = np.flatnonzero(smaller == best.repeat(counts))
    return bounds[0] + hits[hits.searchsorted(firsts)], best
