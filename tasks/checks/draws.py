"""The finding `random-target`: a random draw changes the target but not the input.

A template that uses `choice` or `random` is rendered under 16 draws, on a sample of 64 examples.
The finding needs a tenth of those rows to get different targets for the same input. Targets that
are all among the row's `references` do not count.

- Error: the targets are answer choices, and nothing is drawn from the row's data.
- Warning: a drawn value is compared with another, and so picks among the choices or the template's
  own words.
- Note: any other case, such as `{{ answers | choice }}`, where each target may be right.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator

from ..errors import TemplateError
from ..examples.index.batches import sample_rows
from ..prompts.prompt import NO_LABEL
from ..prompts.rows import read_batch
from ..randomness import derive_key
from .checked_split import CheckedSplit
from .findings import Finding, Severity
from .stats import Tally, excerpt

_SAMPLED_EXAMPLES = 64
_MOST_ROWS = 4096
_DRAWS = 16
# Below this share the data is the likely cause: two options with the same text give the same input.
_LEAST_SHARE = 0.1


def _redraw(checked: CheckedSplit) -> defaultdict[str, Tally]:
    """Renders a sample under several draws."""
    renderer, rows, wording = checked.lazy.maker.renderer, checked.rows, checked.reads.wording
    count = min(_MOST_ROWS, _SAMPLED_EXAMPLES * len(rows) // checked.stats.examples)
    numbers = sorted(sample_rows(rows, range(count), derive_key("draws")).tolist())
    sample = read_batch(
        rows,
        renderer.render(read_batch(rows, numbers, renderer.names)).rows,
        renderer.names,
    )
    targets = defaultdict[tuple[int, str], dict[str, None]](dict)
    right, choices = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
    for draw in range(_DRAWS):
        # A row's number seeds its draws.
        renumbered = copy.copy(sample)
        renumbered.numbers = [number * _DRAWS + draw for number in sample.numbers]
        try:
            made = renderer.render(renumbered)
        except TemplateError:
            continue  # The row does render with the experiment's real draws.
        for index, number in enumerate(made.rows):
            row = number // _DRAWS
            if made.targets[index] != NO_LABEL:
                targets[row, made.inputs[index]][made.targets[index]] = None
            if made.references and len(made.references[index]) > 1:
                right[row].update(made.references[index])
            if made.choices:
                choices[row].update(made.choices[index])

    tallies, found = defaultdict[str, Tally](Tally), set()
    tallies["redrawn"].count = len(sample.numbers)
    for (row, text), given in targets.items():
        if len(given) > 1 and row not in found and not right[row].issuperset(given):
            found.add(row)
            are_labels = all(t in choices[row] if choices[row] else t in wording for t in given)
            shown = f"{excerpt(text)} -> {' or '.join(map(excerpt, list(given)[:2]))}"
            kind = "drawn class" if are_labels else "drawn text"
            tallies[kind].add(Tally(1, row, shown))
    return tallies


def random_target(checked: CheckedSplit) -> Iterator[Finding]:
    if not checked.reads.draws:
        return
    tallies, reads = _redraw(checked), checked.reads
    tally, sampled = tallies["drawn class"], tallies["redrawn"].count
    severity: Severity = "note"
    if tally.count >= _LEAST_SHARE * sampled:
        if checked.task.prompt.has_choices and not reads.draws_from_row:
            severity = "error"
        elif reads.compares_draw:
            severity = "warning"  # The row may hold the labels of several people.
    fix = "Show in the input what was drawn, so that the input decides the target."
    if severity == "note":
        tally = Tally()
        for kind in ("drawn class", "drawn text"):
            tally.add(tallies[kind])
        fix = (
            "Nothing, if each target is right; name them in `references` to have all score as "
            "right. Otherwise show in the input what was drawn."
        )
    if tally.count and tally.count >= _LEAST_SHARE * sampled:
        message = (
            f"{tally.count:,} of {sampled:,} sampled examples get different targets for the same "
            "input under different random draws."
        )
        yield checked.finding("random-target", severity, message, tally.count, tally.example, fix)
