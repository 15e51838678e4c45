"""Turns the stats about a split into findings.

The severities here are for a split that is trained on or scored. `run.py` lowers them for any
other.
"""

from collections.abc import Iterator

from ..prompts.prompt import NATURAL_INSTRUCTIONS, NO_LABEL, SEVERAL_TARGETS_FIX
from ..prompts.shapes import MALFORMED
from ..prompts.shapes.messages import IGNORED
from .checked_split import CheckedSplit
from .draws import random_target
from .findings import Finding, Severity
from .label_order import label_order
from .label_range import labels_outside
from .model import CHAT_TEMPLATE_FIX
from .sequences import UNFIT
from .stats import excerpt
from .variables import class_numbers, single_braces
from .vocabulary import vocabulary_findings

# `constant-target` needs this many labelled examples. Two equally likely answers would all agree by
# chance in only 1 of 500 such splits.
_FEWEST_FOR_CONSTANT = 10
_MALFORMED = {
    "no_separator": "render without |||",
    "too_many_separators": "render with more than one |||",
    "empty_input": "render with nothing before |||",
}


def findings_for(checked: CheckedSplit, limits: dict[str, int]) -> Iterator[Finding]:
    yield from (braces := list(single_braces(checked)))
    yield from class_numbers(checked)
    yield from labels_outside(checked)
    yield from _conversations(checked)
    if (failing := checked.stats.tallies["chat template"]).count:
        rows = f"{failing.count:,} of {len(checked.rows):,} rows"
        message = f"The model's format fails on {rows}, which would stop a run."
        fix = f"Remove the rows, if they are at fault. {CHAT_TEMPLATE_FIX}"
        yield checked.finding(
            "chat-template", "error", message, failing.count, failing.example, fix
        )
    if not checked.stats.examples:
        if not failing.count and not checked.stats.tallies["outside"].count:
            yield _no_examples(checked)
        return
    yield from _dropped(checked)
    if not any(finding.severity == "error" for finding in braces):
        yield from _constant_input(checked)
    yield from random_target(checked)
    yield from _targets(checked)
    yield from _choices(checked)
    yield from label_order(checked)
    if "tokens" in limits:
        yield from _shortened(checked, limits["tokens"])
    yield from _cut(checked, limits)
    yield from vocabulary_findings(checked, limits)


def _constant_input(checked: CheckedSplit) -> Iterator[Finding]:
    stats = checked.stats
    same_text, same_tokens = len(stats.inputs) == 1, len(stats.input_ids) == 1
    # A few rows may be the same question, each with another right answer.
    by_chance = same_text and checked.reads.in_input and stats.examples < _FEWEST_FOR_CONSTANT
    if (same_text or same_tokens) and len(stats.targets) > 1 and not by_chance:
        yield checked.finding(
            "constant-input",
            # Free text may rightly have a constant input, as in "Write a poem".
            "error" if checked.task.prompt.fixed_choices or not same_text else "warning",
            f"All {stats.examples:,} examples have the same input{'' if same_text else ' tokens'}, "
            "but different targets.",
            stats.examples,
            " and ".join(map(excerpt, sorted(stats.inputs))),
            "Print a column of the row before |||."
            if same_text
            else "Use a vocabulary that has the characters of the data.",
        )


def _no_examples(checked: CheckedSplit) -> Finding:
    rows, dropped = len(checked.rows), checked.stats.dropped
    if not rows:
        fix = "Add rows to the split, or remove it."
        return checked.finding("no-examples", "error", "The split is empty.", 1, "no rows", fix)
    fix = "Make the template give an input, one ||| and a target, or exclude the task."
    if set(dropped) == {"filtered"}:
        fix = "Correct the dataset's where, which no row meets."
    elif checked.task.prompt.shape:
        fix = "Correct the rows, or the dataset's shape."
    elif "too_many_separators" in dropped:
        fix += f" {SEVERAL_TARGETS_FIX}"
    return checked.finding(
        "no-examples",
        "error",
        f"All {rows:,} rows are dropped ({', '.join(sorted(dropped))}).",
        rows,
        dropped[min(dropped)].example,
        fix,
    )


def _conversations(checked: CheckedSplit) -> Iterator[Finding]:
    for reason, explained in MALFORMED.items():
        if tally := checked.stats.dropped.get(reason):
            rows = f"{tally.count:,} of {len(checked.rows):,} rows"
            message = f"{rows} are dropped ({reason}). {explained}"
            fix = "Correct the rows, or remove them."
            is_chat = checked.task.prompt.shape == "messages"
            code = "broken-conversation" if is_chat else "rows-dropped"
            yield checked.finding(code, "warning", message, tally.count, tally.example, fix)
    for reason, explained in IGNORED.items():
        predicate = f"have a part that is not used ({reason}). {explained.removesuffix('.')}"
        fix = "Nothing, if that is meant. Otherwise correct the rows."
        tally = checked.stats.tallies[reason]
        yield from checked.found(tally, "part-ignored", "note", predicate, fix)
    yield from checked.found(
        checked.stats.tallies["reasoning"],
        "part-ignored",
        "warning",
        "have an answer whose reasoning the model's format leaves out, so it is not trained",
        "Use a chat template that writes reasoning_content, or put it in the answer's text.",
    )


def _dropped(checked: CheckedSplit) -> Iterator[Finding]:
    for reason, tally in sorted(checked.stats.dropped.items()):
        code, rows = "rows-dropped", f"{tally.count:,} of {len(checked.rows):,} rows"
        severity: Severity = "warning"
        if reason in _MALFORMED:
            message = f"{rows} {_MALFORMED[reason]}, and are dropped."
            fix = "Fill in the rows, or make each branch of the template give input ||| target."
            if reason == "too_many_separators":
                fix += f" {SEVERAL_TARGETS_FIX}"
        elif reason == "filtered":
            severity, message = "note", f"{rows} are filtered out by the dataset's where."
            fix = "Nothing, if that is meant. The task's rate still counts these rows."
        elif reason == "skipped_by_template":
            severity, message = "note", f"{rows} are skipped by a condition in the template."
            fix = "Nothing, if that is meant. The task's rate still counts these rows."
        elif reason == "unlabelled":
            code, message = "unlabelled", f"{rows} have no label, and are dropped."
            fix = "Label the rows or remove them."
        else:
            continue
        yield checked.finding(code, severity, message, tally.count, tally.example, fix)


def _targets(checked: CheckedSplit) -> Iterator[Finding]:
    unlabelled, null = checked.stats.tallies["unlabelled"], checked.stats.tallies["null"]
    labelled, trained = checked.stats.labelled, checked.use.trained
    yield from checked.found(
        unlabelled,
        "unlabelled",
        "error" if trained or not labelled else "warning",
        f"train the model to say {NO_LABEL}" if trained else "have no target to score against",
        "Labels count from 0 and need a choice each. Correct them, or skip such rows with "
        "{% if %} around the template."
        if trained or labelled
        else "Name a split with labels as the dataset's eval_split, or correct what follows |||.",
    )
    yield from checked.found(
        null,
        "null-field",
        "warning",
        f"show the word None where {' or '.join(map(repr, null.commonest(3))) or 'a field'} "
        "has no value",
        "Fill in the rows, write {{ (column or '') }}, or skip them with {% if column %}.",
    )
    if len(checked.stats.targets) == 1 and labelled >= _FEWEST_FOR_CONSTANT:
        yield checked.finding(
            "constant-target",
            "error" if trained else "warning",
            f"All {labelled:,} labelled examples have the same target.",
            labelled,
            excerpt(min(checked.stats.targets)),
            "Make the target depend on the label, and see that the rows hold every class.",
        )


def _choices(checked: CheckedSplit) -> Iterator[Finding]:
    fixed, tallies = checked.task.prompt.fixed_choices, checked.stats.tallies
    # If only some targets miss the fixed choices, a class is written in two ways, which harms
    # training too.
    inconsistent = fixed and tallies["no gold"].count < checked.stats.labelled
    yield from checked.found(
        tallies["no gold"],
        "target-not-in-choices",
        "error" if checked.use.scored or inconsistent else "warning",
        "have a target that is none of their answer choices, so no ranking of them is right",
        "Write the target as {{ answer_choices[label] }}, or spell the choices as the data does.",
    )
    yield from checked.found(
        tallies["same choices"],
        "duplicate-choices",
        "error" if fixed else "warning",
        "list an answer choice twice",
        "Give each class its own choice, or correct the rows that repeat one.",
    )
    yield from checked.found(
        tallies["same tokens"],
        "duplicate-choices",
        "error" if fixed else "warning",
        "have different answer choices with the same tokens",
        "Reword the choices, or use a vocabulary that has their characters.",
    )
    yield from checked.found(
        tallies["whitespace in choices"],
        "whitespace-lost",
        "error" if fixed else "warning",
        "have answer choices that differ only in whitespace, which the vocabulary drops",
        "Make the choices differ in words, or use a vocabulary that keeps whitespace.",
    )


def _shortened(checked: CheckedSplit, limit: int) -> Iterator[Finding]:
    """What a decoder-only model's examples lose to `limit`, the tokens of a whole example."""
    tallies, long = checked.stats.tallies, f"have more than {limit:,} tokens, and"
    raise_length = "Train with a greater --length, or"
    cut = tallies["truncated_targets"]
    yield from checked.found(
        cut,
        "answer-cut",
        "error" if 2 * cut.count > checked.stats.examples else "warning",
        f"have an answer that alone does not fit in {limit:,} tokens. They lose their input "
        "and the answer's end, and teach the model to stop too soon",
        f"{raise_length} remove those rows.",
    )
    yield from checked.found(
        tallies[UNFIT],
        "answer-lost",
        "error",
        f"cannot be shortened to {limit:,} tokens, and would stop a run",
        f"{raise_length} remove those rows.",
    )
    turns = tallies["dropped_turns"]
    yield from checked.found(
        turns,
        "answer-lost",
        None,
        f"{long} lose their earliest turns, with the answers in them",
        f"{raise_length} split the conversations.",
    )
    for kind, lost, fix in (
        ("dropped_demonstrations", "demonstrations", "use fewer shots."),
        ("truncated_inputs", "part of their input", _shorter_inputs(checked)),
    ):
        predicate = f"{long} lose {lost}"
        yield from checked.found(
            tallies[kind], "truncated", None, predicate, f"{raise_length} {fix}"
        )


def _shorter_inputs(checked: CheckedSplit) -> str:
    """Advice on shortening inputs, to end a sentence. `field_limit` has no effect on a shape."""
    if not (shape := checked.task.prompt.shape):
        return "lower field_limit so that fields are cut instead of what follows them."
    if shape == NATURAL_INSTRUCTIONS:
        return 'set fit = "sentences" so that examples are dropped before the instance is cut.'
    return "drop the long rows with the dataset's where."


def _cut(checked: CheckedSplit, limits: dict[str, int]) -> Iterator[Finding]:
    """Text lost to the lengths of inputs and targets, and to `field_limit`."""
    for side, limit in limits.items():
        tally = checked.stats.tallies[f"long {side}"]
        yield from checked.found(
            tally,
            "truncated",
            None,
            f"have {side} of more than {limit:,} tokens, and lose their end"
            + (", except for EOS" if side == "targets" else ""),
            f"Train with a greater length, or {_shorter_inputs(checked)}",
        )
    field_limit, cut = checked.task.prompt.field_limit, checked.stats.tallies["cut"]
    yield from checked.found(
        cut,
        "truncated",
        None,
        f"have a field that is cut to at most {field_limit:,} characters",
        "Raise field_limit in the TOML file, or set it to 0 for no limit.",
    )
    yield from checked.found(
        checked.stats.tallies["severe cut"],
        "cut-too-short",
        "warning",
        f"have a field that keeps under half of the {field_limit:,} characters that it may, "
        "because the cut falls at the last space",
        "Set field_limit = 0 in the TOML file, so that only the token lengths cut the text.",
    )
