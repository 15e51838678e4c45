"""The finding `random-target`: a random draw changes the target but not the input.

A template that uses `choice` or `random` is rendered under 16 draws, on a sample of 64 examples.
The finding needs a tenth of those rows to get different targets for the same input. Targets that
are all among the row's `references` do not count.

- Error: the targets are answer choices, and only those or the template's own values are drawn.
- Warning: a comparison picks among the choices or the template's own words.
- Note: any other case, such as `{{ answers | choice }}`, where each target may be right.

The same draw in `jinja` and in `answer_choices` is an error without a sample, unless it has a name.
"""

from collections import defaultdict
from collections.abc import Iterator

from jinja2 import nodes

from ..examples.row_batches import sample_rows
from ..prompts.prompt import NO_LABEL
from ..prompts.rows import read_batch
from ..system.errors import TemplateError
from ..system.randomness import derive_key
from .checked_split import CheckedSplit, Tally, excerpt
from .findings import Finding, error_if

_SAMPLED_EXAMPLES = 64
_MOST_ROWS = 4096
_DRAWS = 16
# Below this share the data is the likely cause: two options with the same text give the same input.
_LEAST_SHARE = 0.1


def _redraw(checked: CheckedSplit) -> tuple[int, Tally, Tally]:
    """A sample's size, its rows whose target varies, and those where it varies among labels."""
    renderer, rows, wording = checked.lazy.maker.renderer, checked.rows, checked.reads.wording
    count = min(_MOST_ROWS, _SAMPLED_EXAMPLES * len(rows) // checked.stats.examples)
    numbers = sorted(sample_rows(rows, range(count), derive_key("draws")).tolist())
    kept = renderer.render(read_batch(rows, numbers, renderer.names)).rows
    sample = read_batch(rows, kept, renderer.names)
    targets = defaultdict[tuple[int, str], dict[str, None]](dict)
    right, choices = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
    for draw in range(_DRAWS):
        # A row's number seeds its draws.
        sample.numbers = [number * _DRAWS + draw for number in kept]
        try:
            made = renderer.render(sample)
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

    varying, among_labels, found = Tally(), Tally(), set()
    for (row, text), given in targets.items():
        if len(given) > 1 and row not in found and not right[row].issuperset(given):
            found.add(row)
            shown = f"{excerpt(text)} -> {' or '.join(map(excerpt, list(given)[:2]))}"
            varying.add(Tally(1, row, shown))
            if all(t in choices[row] if choices[row] else t in wording for t in given):
                among_labels.add(Tally(1, row, shown))
    return len(kept), varying, among_labels


def unshared_draws(checked: CheckedSplit) -> Iterator[Finding]:
    unnamed = [draw for draw in checked.reads.draws if not (draw.args or draw.kwargs)]
    in_jinja = {id(node): node for node in checked.reads.main.find_all(nodes.Filter)}
    if any(id(draw) not in in_jinja and draw in in_jinja.values() for draw in unnamed):
        predicate = "makes the same draw in jinja and in answer_choices, and the two will differ."
        yield checked.in_template("random-target/unshared", predicate)


def random_target(checked: CheckedSplit) -> Iterator[Finding]:
    if not (reads := checked.reads).draws or any(unshared_draws(checked)):
        return
    sampled, tally, among_labels = _redraw(checked)
    kind, severity, fewest = "random-target/harmless", None, _LEAST_SHARE * sampled
    # A draw from the row is less sure to be wrong: it may hold the labels of several people.
    drawn = {node.name for draw in reads.draws for node in draw.find_all(nodes.Name)}
    is_wrong = checked.task.prompt.has_choices and drawn <= {"answer_choices", "range"}
    if among_labels.count >= fewest and (is_wrong or reads.all(nodes.Compare)):
        kind, severity, tally = "random-target", error_if(is_wrong), among_labels
    if tally.count and tally.count >= fewest:
        message = (
            f"{tally.count:,} of {sampled:,} sampled examples get different targets for the same "
            "input under different random draws."
        )
        yield checked.finding(kind, message, tally.example, tally.count, severity)
