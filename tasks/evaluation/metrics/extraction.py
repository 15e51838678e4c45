"""The setting `extract`: which part of an answer, and of its references, is scored."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from string import ascii_uppercase

from ...experiment.specs import TaskSpec
from ...system.errors import ExperimentError, suggest
from . import final_answers as final
from .choice_answers import named_choice
from .math_answers import final_box, final_math, final_number, is_math, is_same_math, is_working
from .truth import Truth

MATH_RULES = {"math": final_math, "number": final_number, "boxed": final_box}
_RULES = ("auto", "none", "letter", *MATH_RULES)
# What "auto" becomes for a template with choices.
_CHOICE = "choice"
_LETTERS = tuple(ascii_uppercase[:10])
# Of the references. Collections of problems have a few proofs among them.
_LEAST_MATH = 0.9
_WORDS = re.compile(r"[^\W\d]{3,}(?: [^\W\d]+)*|[Nn]o")


def rule_of(task: TaskSpec, references: Callable[[], Collection[str]] = tuple) -> str:
    """The task's setting, with "auto" decided."""
    rule = task.prompt.template.extract or task.dataset.extract
    place = f"extract is {rule!r} for {task.name}"
    if rule not in _RULES and re.fullmatch(r"\w*", rule):
        raise ExperimentError(f"{place}. {suggest(rule, _RULES)} Or give a regular expression.")
    try:
        re.compile(rule)
    except re.error as error:
        raise ExperimentError(f"{place}, which is no regular expression: {error}.") from None
    if task.score_eval:
        return "none"
    if rule != "auto" or task.prompt.has_choices:
        return _CHOICE if rule == "auto" else rule
    found = [is_math(final.without_reasoning(text)) for text in references()]
    are_math = found and sum(found) >= _LEAST_MATH * len(found) and not task.is_speech
    return "math" if are_math else "none"


def final_truth(rule: str, truth: Truth) -> Truth:
    """With each reference's final answer. One in which the rule finds none stays whole."""
    references = []
    for text in map(final.without_reasoning, truth.references):
        # A target may be a sentence that only mentions a choice.
        stays = rule == _CHOICE and not final.stated(text)
        references.append(text if stays else final_answer(rule, truth, text) or text)
    if tuple(references) == truth.references:
        return truth
    gold = frozenset(at for at, choice in enumerate(truth.choices) if choice in references)
    return replace(truth, references=tuple(references), gold=truth.gold or gold)


def final_answer(rule: str, truth: Truth, text: str, unfinished: bool = False) -> str | None:
    """None if the text holds no answer that the rule can read."""
    found: str | None = final.without_reasoning(text)
    if rule == "none" or found in truth.choices:
        return found
    if rule == "math" and any(map(_WORDS.fullmatch, map(_marked, truth.references))):
        found = _marked(found or "").strip("*$. ")  # As in "#### yes".
    elif rule in MATH_RULES:
        # The last number before a cut is only a step.
        found = None if unfinished and is_working(found or "") else MATH_RULES[rule](found or "")
    elif rule not in (_CHOICE, "letter"):
        *_, last = None, *re.finditer(rule, found or "")
        found = last and next(filter(None, last.groups() or [last[0]]), "").strip()
    choices = truth.choices or (_LETTERS if rule == "letter" else ())
    if not (found and choices):
        return found or None
    at = named_choice(found, choices, truth.option_texts, truth.option_marks)
    return None if at is None else choices[at]


def _marked(text: str) -> str:
    return final_box(text) or next(iter(final.stated(text)), text)


def scored_answer(rule: str, truth: Truth, text: str, unfinished: bool = False) -> str | None:
    """The final answer, spelt as the reference that it equals. `truth` is a `final_truth`."""
    if rule == _CHOICE and not truth.gold:  # The choices lack the answer, which may be written out.
        rule = "none"
    if (found := final_answer(rule, truth, text, unfinished)) and rule in MATH_RULES:
        return next((each for each in truth.references if is_same(rule, each, found)), found)
    return found


def is_same(rule: str, one: str, other: str) -> bool:
    if rule in MATH_RULES:
        return is_same_math(one, other)
    return final.plain(one) == final.plain(other)
