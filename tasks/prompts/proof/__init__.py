"""Proves that a template keeps rows, without rendering them all.

Few things about a row decide whether it is kept: the values that conditions test, and whether the
fields that make its input and target have text. Rows that agree in those are a group. If one row
of a group is kept, so is every other, unless the template fails on it.
"""

import functools

import numpy as np

from ..jinja.compiling import parse
from ..prompt import Prompt
from ..renderer import Renderer
from ..rows import match_columns
from ..template_reader import TemplateReader
from .columns import RowRun
from .conversations import plain_conversations
from .pipes import pipe_risks
from .uses import Use, deciding_uses


def proven_rows(renderer: Renderer, run: RowRun) -> np.ndarray:
    """The mask of the rows that are surely not dropped."""
    if renderer.prompt.shape == "messages" and not renderer.prompt.where:
        proven = plain_conversations(run.source, run.rows)
    else:
        proven = _kept_by_template(renderer, run)
    for numbers in renderer.excluded.values():
        first, last = np.searchsorted(numbers, [run.rows.start, run.rows.stop])
        proven[numbers[first:last] - run.rows.start] = False
    return proven


def _kept_by_template(renderer: Renderer, run: RowRun) -> np.ndarray:
    reader, unproven = renderer.reader, np.zeros(len(run.rows), bool)
    prompt = renderer.prompt
    if prompt.where or prompt.template.options or not isinstance(reader, TemplateReader):
        return unproven
    variables = frozenset(match_columns(reader.names, run.columns))
    uses = _analyse(reader.prompt, variables, not reader.keeps_unlabelled)
    if uses is None or not reader.target_names <= variables or not run.are_ordinary(variables):
        return unproven
    # A row without a label is dropped if the template fails on it, for whatever reason.
    uses |= {Use((name,), "value") for name, _ in reader.unlabelled if name in variables}
    uses |= {Use((name,), "presence") for name in reader.target_names}

    groups, sample = run.group(uses)
    rows = dict(zip(sample.numbers, sample.values, strict=True))
    kept = [number for number in renderer.decide(sample).rows if not reader.is_marked(rows[number])]
    if len(kept) < len(rows):
        return np.isin(groups, groups[np.array(kept, np.int64) - run.rows.start])
    return groups >= 0


@functools.lru_cache(maxsize=1024)
def _analyse(
    prompt: Prompt, variables: frozenset[str], needs_target: bool
) -> frozenset[Use] | None:
    """None if the template is beyond the proof. `variables` are those that have a column."""
    tree, choices = parse(prompt.template.jinja), prompt.template.answer_choices
    computed = prompt.has_choices and prompt.fixed_choices is None
    uses = deciding_uses(tree, variables, needs_target, computed_choices=computed)
    risks = pipe_risks(tree, parse(choices or ""), variables)
    return None if uses is None or risks is None else uses | risks
