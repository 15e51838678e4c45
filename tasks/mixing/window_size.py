"""How many examples a window has, and how many rows they get.

To reach any step directly, every window has to fill the same number of rows. That number is what
the first window needs, with a margin for chance.
"""

import math
from typing import NamedTuple

import numpy as np

from .blocks import distinct
from .interleaving import BLOCK
from .packing import Packing, pack_tightly
from .sizes import SizeReader

# Rows per window, by the number of sides. A larger window needs a smaller share of spare rows (by
# the square root), but takes longer to start. With one side, packing is so tight that the spare
# rows are most of the padding, so windows are larger.
_TARGET_ROWS = {1: 4096, 2: 1024}
_MOST_EXAMPLES = 8 * BLOCK
# This bounds memory and the time to the first batch. An example that recurs is held only once.
MOST_TOKENS = 2**26
# We compare two random windows, so the variance doubles: multiply the deviation by sqrt(2).
_MARGIN_IN_DEVIATIONS = 4 * math.sqrt(2)


class WindowSize(NamedTuple):
    examples: int
    rows: int


def window_size(
    reader: SizeReader, phase: range, room: np.ndarray
) -> tuple[WindowSize, np.ndarray, Packing]:
    """The size for a phase's positions, with its first window's lengths and tight packing."""
    order = reader.blocks.order
    population = int(order.sizes.sum())
    # So few cannot have too many tokens, however long they are.
    examples = min(BLOCK, 2 ** max(0, int(math.log2(MOST_TOKENS / room.sum()))))
    while True:
        sizes = reader.read(phase[:examples], save=True)
        numbers = reader.blocks.numbers(phase[:examples])
        tasks = reader.blocks.locate(numbers)[0]
        wanted = _examples_wanted(sizes, tasks, room, population)
        if wanted < 1.1 * examples or not phase[examples:]:
            break
        examples = min(wanted, 8 * examples)
    tight = pack_tightly(sizes, room)
    is_aligned = examples % BLOCK == 0 == order.phases[0].skipped % BLOCK
    # Each example's cost in rows, scaled up to include the padding.
    sides = _with_lost_room(sizes / room, tight.rows)
    cost = sides.max(axis=1)
    cost *= max(1.0, tight.rows / cost.sum())
    # A row holds only n examples of over 1 / (n + 1) of it, so their count may decide the rows.
    counted = (each for n in range(1, 9) for each in ((sizes * (n + 1) - 1) // room / n).T)
    # Long inputs share rows with long targets, so one side may vary more than the cost does.
    costs = (cost, *sides.T, *(each for each in counted if each.sum() > 0.95 * tight.rows))
    variance = max(_variance_of_sum(each, tasks, order.sizes, is_aligned) for each in costs)
    # How well the same examples fit together is a matter of chance too.
    fills = (np.add.reduceat(sizes[tight.order], tight.row_starts[:-1]) / room).max(axis=1)
    variance += float(fills.var()) * tight.rows
    if len(distinct(numbers)) < population:
        variance = max(variance, 1)  # An example that fills a row may be too rare to be here.
    margin = math.ceil(_MARGIN_IN_DEVIATIONS * math.sqrt(variance))
    return WindowSize(examples, min(len(sizes), tight.rows + margin)), sizes, tight


def _with_lost_room(shares: np.ndarray, rows: int) -> np.ndarray:
    """An example of over half a row may get a row to itself, and so cost the room beside it."""
    beside = np.where(shares > 0.5, 1 - shares, 0)
    if shares.shape[1] == 1:
        # Other examples fill that room, apart from at most the padding that `rows` have.
        beside *= min(1, (rows - shares.sum()) / max(1, beside.sum()))
    return np.asarray(shares + beside)


def _examples_wanted(
    sizes: np.ndarray, tasks: np.ndarray, room: np.ndarray, population: int
) -> int:
    rows_per_block = BLOCK * (sizes / room).max(axis=1).mean()
    wanted = min(_MOST_EXAMPLES, BLOCK * math.ceil(_TARGET_ROWS[len(room)] / rows_per_block))
    tokens = sizes.sum(axis=1)
    most = int(MOST_TOKENS / tokens.mean())
    if population <= most:
        return wanted
    # Only whole blocks give the tasks fixed shares. That is worth a smaller window if the tasks
    # differ more in length than the examples within them do.
    if _task_means(tokens, tasks)[tasks].var() > tokens.var() / 2:
        most = most // BLOCK * BLOCK or most
    return min(wanted, most)


def _task_means(values: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    return np.asarray(np.bincount(tasks, values) / np.maximum(np.bincount(tasks), 1))


def _variance_of_sum(
    cost: np.ndarray, tasks: np.ndarray, task_sizes: np.ndarray, is_aligned: bool
) -> float:
    """How much a window's total cost varies, judging by one window's examples and their tasks."""
    counts, means = np.bincount(tasks), _task_means(cost, tasks)
    variances = np.bincount(tasks, (cost - means[tasks]) ** 2) / np.maximum(counts - 1, 1)
    within = variances @ _independent_draws(counts, task_sizes[: len(counts)])
    # Tasks get fixed shares of a whole block, give or take an example.
    between = (means**2).sum() * (len(task_sizes) > 1)
    if not is_aligned:
        between += means[tasks].var() * _independent_draws(len(tasks), BLOCK)
    return float(within + between)


def _independent_draws(count: np.ndarray | int, size: np.ndarray | int) -> np.ndarray:
    """How many independent draws vary as much as a run of `count` through shuffles of `size`.

    A whole shuffle always has the same sum, so only the two partial ones at the ends vary.
    """
    count = np.minimum(count, size)
    return np.asarray(count * (1 - count / (2 * size)))
