"""Worked examples from the training split, to put before an input."""

from collections.abc import Callable, Sequence

from ..errors import TemplateError
from .conversation import Pair
from .prompt import NO_LABEL, Prompt
from .rendered import Rendered

# Each example has its own seeded order of the training rows. Given the examples' rows and some
# positions, this gives the training rows at those positions of each order.
Candidates = Callable[[Sequence[int], range], list[list[int]]]
_MOST_CANDIDATES_AT_ONCE = 2**14


def draw_demonstrations(
    prompt: Prompt,
    examples: Rendered,
    training_rows: int,
    candidates: Candidates,
    render: Callable[[list[int]], Rendered],
) -> list[list[Pair]]:
    """For each example, the first labelled examples in its order, other than itself."""
    drawn: list[list[Pair]] = [[] for _ in examples.rows]
    # The first example goes alone, so that a split with too few rows fails early.
    for waiting in (list(range(len(drawn)))[:1], list(range(len(drawn)))[1:]):
        tried = 0
        while waiting:
            if tried == training_rows:
                raise _too_few(prompt, len(drawn[waiting[0]]), training_rows)
            count = max(prompt.shots, min(tried, _MOST_CANDIDATES_AT_ONCE // len(waiting)))
            positions = range(tried, min(training_rows, tried + count))
            offers = candidates([examples.rows[index] for index in waiting], positions)
            made = render(sorted({row for rows in offers for row in rows}))
            usable = dict(zip(made.rows, zip(made.inputs, made.targets, strict=True), strict=True))
            for index, rows in zip(waiting, offers, strict=True):
                # Comparing text, not row numbers, also keeps out a copy of the example.
                itself = examples.inputs[index], examples.targets[index]
                pairs = (usable[row] for row in rows if row in usable)
                good = [p for p in pairs if p != itself and p[1] != NO_LABEL]
                drawn[index] += good[: prompt.shots - len(drawn[index])]
            waiting = [index for index in waiting if len(drawn[index]) < prompt.shots]
            tried = positions.stop
    return drawn


def _too_few(prompt: Prompt, found: int, training_rows: int) -> TemplateError:
    template = prompt.template
    return TemplateError(
        f"{template.path}:{template.line}: shots is {prompt.shots}, but for template "
        f"{template.name!r} only {found} of the {training_rows:,} training rows give a labelled "
        "example other than the one asked. Lower shots, or add rows."
    )
