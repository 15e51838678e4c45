"""How many examples a window has, and how many rows they get.

To reach any step directly, every window has to fill the same number of rows. That number is what
the first window needs, with a margin for chance.
"""

import math
from typing import NamedTuple

import numpy as np

from .blocks import Block, BlockReader
from .interleaving import BLOCK
from .packing import pack_tightly

# Rows per window, by the number of sides. A larger window needs a smaller share of spare rows (by
# the square root), but takes longer to start. With one side, packing is so tight that the spare
# rows are most of the padding, so windows are larger.
_TARGET_ROWS = {1: 4096, 2: 1024}
_MOST_EXAMPLES = 8 * BLOCK
# This bounds memory and the time to the first batch. An example that recurs is held only once.
MOST_TOKENS = 2**25
# We compare two random windows, so the variance doubles: multiply the deviation by sqrt(2).
_MARGIN_IN_DEVIATIONS = 4 * math.sqrt(2)


class WindowSize(NamedTuple):
    examples: int
    rows: int


def window_size(
    reader: BlockReader, room: np.ndarray, block: Block | None = None
) -> tuple[WindowSize, Block]:
    """The size, and the first window's examples. Those that `block` has are not made again."""
    order = reader.order
    columns, population = order.format.sides.values(), int(order.sizes.sum())
    # So few cannot have too many tokens, however long they are.
    examples = min(BLOCK, 2 ** max(0, int(math.log2(MOST_TOKENS / room.sum()))))
    while True:
        block = reader.read(range(examples), block)
        sizes = block.sizes(columns)
        wanted = _examples_wanted(sizes, room, population)
        if wanted < 1.1 * examples or len(sizes) == order.length:
            break
        examples = min(wanted, 8 * examples)
    tight = pack_tightly(sizes, room)
    is_aligned = examples % BLOCK == 0 == (order.change.position % BLOCK if order.change else 0)
    # An example of over half a row may get a row to itself, so it costs a whole one. Costs are then
    # scaled up to include the padding.
    sides = np.where(sizes / room > 0.5, 1.0, sizes / room)
    cost = sides.max(axis=1)
    cost *= max(1.0, tight.rows / cost.sum())
    # Long inputs share rows with long targets, so one side may vary more than the cost does.
    variance = max(
        _variance_of_sum(each, block.members, order.sizes, is_aligned) for each in (cost, *sides.T)
    )
    # How well the same examples fit together is a matter of chance too.
    fills = (np.add.reduceat(sizes[tight.order], tight.row_starts[:-1]) / room).max(axis=1)
    variance += float(fills.var()) * tight.rows
    if len(block.examples) < population:
        variance = max(variance, 1)  # An example that fills a row may be too rare to be here.
    margin = math.ceil(_MARGIN_IN_DEVIATIONS * math.sqrt(variance))
    return WindowSize(examples, min(len(sizes), tight.rows + margin)), block


def _examples_wanted(sizes: np.ndarray, room: np.ndarray, population: int) -> int:
    rows_per_block = BLOCK * (sizes / room).max(axis=1).mean()
    wanted = min(_MOST_EXAMPLES, BLOCK * math.ceil(_TARGET_ROWS[len(room)] / rows_per_block))
    most = int(MOST_TOKENS / sizes.sum(axis=1).mean())
    return wanted if population <= most else min(wanted, most // BLOCK * BLOCK or most)


def _variance_of_sum(
    cost: np.ndarray, tasks: np.ndarray, task_sizes: np.ndarray, is_aligned: bool
) -> float:
    """How much a window's total cost varies, judging by one window's examples and their tasks."""
    counts = np.bincount(tasks, minlength=len(task_sizes))
    means = np.bincount(tasks, cost, len(counts)) / np.maximum(counts, 1)
    variances = np.bincount(tasks, (cost - means[tasks]) ** 2, len(counts))
    within = variances / np.maximum(counts - 1, 1) @ _independent_draws(counts, task_sizes)
    # Tasks get fixed shares of a whole block, give or take an example.
    between = (means**2).sum() * (len(counts) > 1)
    if not is_aligned:
        between += means[tasks].var() * _independent_draws(len(tasks), BLOCK)
    return float(within + between)


def _independent_draws(count: np.ndarray | int, size: np.ndarray | int) -> np.ndarray:
    """How many independent draws vary as much as a run of `count` through shuffles of `size`.

    A whole shuffle always has the same sum, so only the two partial ones at the ends vary.
    """
    count = np.minimum(count, size)
    return np.asarray(count * (1 - count / (2 * size)))
