"""Worked examples from the training split, to put before an input."""

import numpy as np

from ..sources import Rows
from ..system.errors import TemplateError
from ..system.randomness import derive_key, permute, scramble
from .conversation import Pair
from .prompt import NO_LABEL
from .rendered import Rendered
from .renderer import Renderer
from .rows import read_batch

_MOST_CANDIDATES_AT_ONCE = 2**14


def draw_demonstrations(examples: Rendered, renderer: Renderer, training: Rows) -> list[list[Pair]]:
    """For each example, the first labelled ones in its own seeded order of the training rows."""
    prompt, template = renderer.prompt, renderer.prompt.template
    key = np.uint64(derive_key("shots", prompt.seed, *prompt.dataset_key, template.name))
    keys = scramble(key + np.array(examples.rows, np.uint64))
    drawn: list[list[Pair]] = [[] for _ in examples.rows]
    # The first example goes alone, so that a split with too few rows fails early.
    for waiting in (list(range(len(drawn)))[:1], list(range(len(drawn)))[1:]):
        tried = 0
        while waiting:
            if tried == len(training):
                raise TemplateError(
                    f"{template.path}:{template.line}: shots is {prompt.shots}, but for template "
                    f"{template.name!r} only {len(drawn[waiting[0]])} of the {tried:,} training "
                    "rows give a labelled example other than the one asked. Lower shots, or add "
                    "rows."
                )
            count = max(prompt.shots, min(tried, _MOST_CANDIDATES_AT_ONCE // len(waiting)))
            positions = range(tried, min(len(training), tried + count))
            own_keys = keys[waiting].repeat(len(positions))
            offers = permute(np.tile(positions, len(waiting)), len(training), own_keys)
            made = renderer.render(read_batch(training, np.unique(offers).tolist(), renderer.names))
            usable = dict(zip(made.rows, zip(made.inputs, made.targets, strict=True), strict=True))
            for index, rows in zip(waiting, offers.reshape(len(waiting), -1).tolist(), strict=True):
                # Comparing text, not row numbers, also keeps out a copy of the example.
                itself = examples.inputs[index], examples.targets[index]
                pairs = (usable[row] for row in rows if row in usable)
                good = [p for p in pairs if p != itself and p[1] != NO_LABEL]
                drawn[index] += good[: prompt.shots - len(drawn[index])]
            waiting = [index for index in waiting if len(drawn[index]) < prompt.shots]
            tried = positions.stop
    return drawn
