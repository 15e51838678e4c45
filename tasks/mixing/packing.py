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

    `sizes` has the length of each side of each example, and `limits` those of a row.
    """
    rows = len(sizes) if rows is None else rows
    order = np.argsort(-(sizes / limits).max(axis=1), kind="stable")
    # A row's free space on all sides is packed into one integer, each field with a guard bit above
    # it. Subtracting an example's size clears the guard bit of any side on which it does not fit.
    width = 62 // len(limits)
    units = 1 << width * np.arange(len(limits), dtype=np.int64)
    guards = int(units.sum()) << width - 1
    room = np.full(rows + 1, guards + int(limits @ units), np.int64)
    # Rows only fill up, so the search for a size resumes where the last search for that size ended.
    firsts: dict[int, int] = {}
    chosen, opened = [], 1
    for size in (sizes[order] @ units).tolist():
        row = firsts.get(size, 0)
        if (room.item(row) - size) & guards != guards:
            row = firsts[size] = row + int(((room[row:opened] - size) & guards).argmax())
        # The row past the last stays empty, so that the search always ends.
        if row < rows:
            room[row] = room.item(row) - size
            if row + 1 == opened:
                opened += 1
        chosen.append(row if row < rows else NO_ROW)
    assignment = np.empty(len(sizes), np.int64)
    assignment[order] = chosen
    return assignment


def fill_empty_rows(assignment: np.ndarray, rows: int) -> np.ndarray:
    """Moves examples from the last used rows into unused ones, so that no row is all padding."""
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
    """How many rows any window needs, estimated from the `sizes` and `tasks` of one window."""
    needed = int(first_fit(sizes, limits).max()) + 1
    # An example of over half a row may get a row to itself, so it costs a whole one. Costs are then
    # scaled up to include the padding.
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
