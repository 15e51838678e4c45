"""Which examples share a row.

To reach any step directly, every window of examples has to fill the same number of rows. That
number is what a first window needs, with a margin for chance.
"""

import math

import numpy as np

# Saved runs resume by step. Raise this when any step would hold other examples: after a change to
# first-fit, to the margin, or to the size of a window.
PACKING_VERSION = 1
NO_ROW = -1
# We compare two random windows, so the variance doubles: multiply the deviation by sqrt(2).
_MARGIN_IN_DEVIATIONS = 5 * math.sqrt(2)


def first_fit(sizes: np.ndarray, limits: np.ndarray, rows: int | None = None) -> np.ndarray:
    """The row of each example, or NO_ROW if `rows` leave it no room. The largest go first.

    `sizes` has an input and a target length for each example, and `limits` those of a row.
    """
    rows = len(sizes) if rows is None else rows
    input_room, target_room = (np.full(rows + 1, limit, np.int32) for limit in limits)
    order = np.argsort(-(sizes / limits).max(axis=1), kind="stable")
    chosen, opened, row, previous = [], 1, 0, None
    for size in sizes[order].tolist():
        inputs, targets = size
        # No earlier row can have gained room for an example of the same size as the last.
        if size != previous or input_room[row] < inputs or target_room[row] < targets:
            fits = (input_room[:opened] >= inputs) & (target_room[:opened] >= targets)
            row, previous = int(fits.argmax()), size
        # The row past the last stays empty, so that the search always ends.
        if row < rows:
            input_room[row] -= inputs
            target_room[row] -= targets
            if row + 1 == opened:
                opened += 1
        chosen.append(row if row < rows else NO_ROW)
    assignment = np.empty(len(sizes), np.int64)
    assignment[order] = chosen
    return assignment


def fill_empty_rows(assignment: np.ndarray, rows: int) -> np.ndarray:
    """Moves examples from the last rows into those of the margin, so that no row is all padding."""
    used = int(assignment.max()) + 1
    if used == rows:
        return assignment
    order = np.argsort(assignment, kind="stable")
    movable = order[1:][np.diff(assignment[order]) == 0]
    moved = movable[len(movable) - (rows - used) :]
    filled = assignment.copy()
    filled[moved] = np.arange(used, rows)
    return filled


def rows_per_window(sizes: np.ndarray, tasks: np.ndarray, limits: np.ndarray) -> int:
    """Rows that hold any window, judging by one whose examples have `sizes` and are of `tasks`."""
    needed = int(first_fit(sizes, limits).max()) + 1
    # An example of over half a row may have it to itself. Room beyond the examples' own is spread
    # over all of them.
    sides = np.where(sizes / limits > 0.5, 1.0, sizes / limits)
    cost = sides.max(axis=1)
    cost *= max(1.0, needed / cost.sum())
    # Long inputs share rows with long targets, so one side may vary more than the cost does. And
    # an example that fills a row may be too rare to be in this window.
    variance = max(1.0, *(_variance_of_sum(x, tasks) for x in (cost, *sides.T)))
    return min(len(sizes), needed + math.ceil(_MARGIN_IN_DEVIATIONS * math.sqrt(variance)))


def _variance_of_sum(cost: np.ndarray, tasks: np.ndarray) -> float:
    # Tasks get fixed shares of a window, give or take an example; only their examples vary.
    means = np.bincount(tasks, cost) / np.maximum(np.bincount(tasks), 1)
    return float(((cost - means[tasks]) ** 2).sum() + (means**2).sum())
