"""Turns the evidence about a split into findings.

The severities here are for a split that is trained on or scored. `run.py` lowers them for any
other.
"""

from collections.abc import Iterator

from ..prompts.messages import IGNORED
from ..prompts.prompt import NATURAL_INSTRUCTIONS, NO_LABEL, SEVERAL_TARGETS_FIX
from ..prompts.shapes import MALFORMED
from .draws import random_target
from .evidence import Tally, excerpt
from .findings import Finding, Severity
from .label_order import label_order
from .model import CHAT_TEMPLATE_FIX
from .sequences import UNFIT
from .subject import Subject
from .template_slips import class_numbers, unread_input
from .whitespace import KINDS as WHITESPACE_KINDS

# `constant-target` needs this many labelled examples. Two equally likely answers would all agree by
# chance in only 1 of 500 such splits.
_FEWEST_FOR_CONSTANT = 10
# A fault in the text is a warning from this share of the examples on, and a note below it.
_RARE = 0.01
_NAMED_CHARACTERS = 8
_MALFORMED = {
    "no_separator": "render without |||",
    "too_many_separators": "render with more than one |||",
    "empty_input": "render with nothing before |||",
}


def judge(subject: Subject, limits: dict[str, int]) -> Iterator[Finding]:
    yield from class_numbers(subject)
    yield from _conversations(subject)
    if (failing := subject.evidence.tallies["chat template"]).count:
        rows = f"{failing.count:,} of {len(subject.rows):,} rows"
        message = f"The model's format fails on {rows}, which would stop a run."
        fix = f"Remove the rows, if they are at fault. {CHAT_TEMPLATE_FIX}"
        yield subject.finding(
            "chat-template", "error", message, failing.count, failing.example, fix
        )
    if not subject.evidence.examples:
        if not failing.count:
            yield _no_examples(subject)
        return
    yield from _dropped(subject)
    yield from unread_input(subject)
    yield from random_target(subject)
    yield from _targets(subject)
    yield from _choices(subject)
    yield from label_order(subject)
    if "tokens" in limits:
        yield from _shortened(subject, limits["tokens"])
    yield from _cut(subject, limits)
    yield from _special_tokens(subject, as_text="tokens" in limits)
    yield from _vocabulary_losses(subject)


def _no_examples(subject: Subject) -> Finding:
    rows, dropped = len(subject.rows), subject.evidence.dropped
    if not rows:
        fix = "Add rows to the split, or remove it."
        return subject.finding("no-examples", "error", "The split is empty.", 1, "no rows", fix)
    fix = "Make the template give an input, one ||| and a target, or exclude the task."
    if set(dropped) == {"filtered"}:
        fix = "Correct the dataset's where, which no row meets."
    elif subject.task.prompt.shape:
        fix = "Correct the rows, or the dataset's shape."
    elif "too_many_separators" in dropped:
        fix += f" {SEVERAL_TARGETS_FIX}"
    return subject.finding(
        "no-examples",
        "error",
        f"All {rows:,} rows are dropped ({', '.join(sorted(dropped))}).",
        rows,
        dropped[min(dropped)].example,
        fix,
    )


def _conversations(subject: Subject) -> Iterator[Finding]:
    for reason, explained in MALFORMED.items():
        if tally := subject.evidence.dropped.get(reason):
            rows = f"{tally.count:,} of {len(subject.rows):,} rows"
            message = f"{rows} are dropped ({reason}). {explained}"
            fix = "Correct the rows, or remove them."
            is_chat = subject.task.prompt.shape == "messages"
            code = "broken-conversation" if is_chat else "rows-dropped"
            yield subject.finding(code, "warning", message, tally.count, tally.example, fix)
    for reason, explained in IGNORED.items():
        predicate = f"have a part that is not used ({reason}). {explained.removesuffix('.')}"
        fix = "Nothing, if that is meant. Otherwise correct the rows."
        tally = subject.evidence.tallies[reason]
        yield from _found(subject, tally, "part-ignored", "note", predicate, fix)
    yield from _found(
        subject,
        subject.evidence.tallies["reasoning"],
        "part-ignored",
        "warning",
        "have an answer whose reasoning the model's format leaves out, so it is not trained",
        "Use a chat template that writes reasoning_content, or put it in the answer's text.",
    )


def _dropped(subject: Subject) -> Iterator[Finding]:
    for reason, tally in sorted(subject.evidence.dropped.items()):
        code, rows = "rows-dropped", f"{tally.count:,} of {len(subject.rows):,} rows"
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
        yield subject.finding(code, severity, message, tally.count, tally.example, fix)


def _targets(subject: Subject) -> Iterator[Finding]:
    unlabelled, null = subject.evidence.tallies["unlabelled"], subject.evidence.tallies["null"]
    labelled, trained = subject.evidence.labelled, subject.use.trained
    yield from _found(
        subject,
        unlabelled,
        "unlabelled",
        "error" if trained or not labelled else "warning",
        f"train the model to say {NO_LABEL}" if trained else "have no target to score against",
        "Labels count from 0 and need a choice each. Correct them, or skip such rows with "
        "{% if %} around the template."
        if trained or labelled
        else "Name a split with labels as the dataset's eval_split, or correct what follows |||.",
    )
    yield from _found(
        subject,
        null,
        "null-field",
        "warning",
        f"show the word None where {' or '.join(map(repr, null.commonest(3))) or 'a field'} "
        "has no value",
        "Fill in the rows, write {{ (column or '') }}, or skip them with {% if column %}.",
    )
    if len(subject.evidence.targets) == 1 and labelled >= _FEWEST_FOR_CONSTANT:
        yield subject.finding(
            "constant-target",
            "error" if trained else "warning",
            f"All {labelled:,} labelled examples have the same target.",
            labelled,
            excerpt(min(subject.evidence.targets)),
            "Make the target depend on the label, and see that the rows hold every class.",
        )


def _choices(subject: Subject) -> Iterator[Finding]:
    fixed, tallies = subject.task.prompt.fixed_choices, subject.evidence.tallies
    # If only some targets miss the fixed choices, a class is written in two ways, which harms
    # training too.
    inconsistent = fixed and tallies["no gold"].count < subject.evidence.labelled
    yield from _found(
        subject,
        tallies["no gold"],
        "target-not-in-choices",
        "error" if subject.use.scored or inconsistent else "warning",
        "have a target that is none of their answer choices, so no ranking of them is right",
        "Write the target as {{ answer_choices[label] }}, or spell the choices as the data does.",
    )
    yield from _found(
        subject,
        tallies["same choices"],
        "duplicate-choices",
        "error" if fixed else "warning",
        "list an answer choice twice",
        "Give each class its own choice, or correct the rows that repeat one.",
    )
    yield from _found(
        subject,
        tallies["same tokens"],
        "duplicate-choices",
        "error" if fixed else "warning",
        "have different answer choices with the same tokens",
        "Reword the choices, or use a vocabulary that has their characters.",
    )
    yield from _found(
        subject,
        tallies["whitespace in choices"],
        "whitespace-lost",
        "error" if fixed else "warning",
        "have answer choices that differ only in whitespace, which the vocabulary drops",
        "Make the choices differ in words, or use a vocabulary that keeps whitespace.",
    )


def _shortened(subject: Subject, limit: int) -> Iterator[Finding]:
    """What a decoder-only model's examples lose to `limit`, the tokens of a whole example."""
    tallies, long = subject.evidence.tallies, f"have more than {limit:,} tokens, and"
    raise_length = "Train with a greater --length, or"
    cut = tallies["truncated_targets"]
    yield from _found(
        subject,
        cut,
        "answer-cut",
        "error" if 2 * cut.count > subject.evidence.examples else "warning",
        f"have an answer that alone does not fit in {limit:,} tokens. They lose their input "
        "and the answer's end, and teach the model to stop too soon",
        f"{raise_length} remove those rows.",
    )
    yield from _found(
        subject,
        tallies[UNFIT],
        "answer-lost",
        "error",
        f"cannot be shortened to {limit:,} tokens, and would stop a run",
        f"{raise_length} remove those rows.",
    )
    turns = tallies["dropped_turns"]
    yield from _found(
        subject,
        turns,
        "answer-lost",
        _severity_by_share(subject, turns.count),
        f"{long} lose their earliest turns, with the answers in them",
        f"{raise_length} split the conversations.",
    )
    for kind, lost, fix in (
        ("dropped_demonstrations", "demonstrations", "use fewer shots."),
        ("truncated_inputs", "part of their input", _shorter_inputs(subject)),
    ):
        severity = _severity_by_share(subject, tallies[kind].count)
        predicate = f"{long} lose {lost}"
        yield from _found(
            subject, tallies[kind], "truncated", severity, predicate, f"{raise_length} {fix}"
        )


def _shorter_inputs(subject: Subject) -> str:
    """Advice on shortening inputs, to end a sentence. `field_limit` has no effect on a shape."""
    if not (shape := subject.task.prompt.shape):
        return "lower field_limit so that fields are cut instead of what follows them."
    if shape == NATURAL_INSTRUCTIONS:
        return 'set fit = "sentences" so that examples are dropped before the instance is cut.'
    return "drop the long rows with the dataset's where."


def _special_tokens(subject: Subject, as_text: bool) -> Iterator[Finding]:
    tally = subject.evidence.tallies["special"]
    yield from _found(
        subject,
        tally,
        "special-tokens",
        _severity_by_share(subject, tally.count) if as_text else "warning",
        "spell a special token, which is encoded as "
        + ("ordinary characters" if as_text else "that token"),
        "Remove it, unless it is meant: promptmix adds the tokens that the format needs.",
    )


def _cut(subject: Subject, limits: dict[str, int]) -> Iterator[Finding]:
    """Text lost to the lengths of inputs and targets, and to `field_limit`."""
    for side, limit in limits.items():
        tally = subject.evidence.tallies[f"long {side}"]
        yield from _found(
            subject,
            tally,
            "truncated",
            _severity_by_share(subject, tally.count),
            f"have {side} of more than {limit:,} tokens, and lose their end"
            + (", except for EOS" if side == "targets" else ""),
            f"Train with a greater length, or {_shorter_inputs(subject)}",
        )
    field_limit, cut = subject.task.prompt.field_limit, subject.evidence.tallies["cut"]
    yield from _found(
        subject,
        cut,
        "truncated",
        _severity_by_share(subject, cut.count),
        f"have a field that is cut to at most {field_limit:,} characters",
        "Raise field_limit in the TOML file, or set it to 0 for no limit.",
    )
    yield from _found(
        subject,
        subject.evidence.tallies["severe cut"],
        "cut-too-short",
        "warning",
        f"have a field that keeps under half of the {field_limit:,} characters that it may, "
        "because the cut falls at the last space",
        "Set field_limit = 0 in the TOML file, so that only the token lengths cut the text.",
    )


def _vocabulary_losses(subject: Subject) -> Iterator[Finding]:
    for side in ("inputs", "targets"):
        tally = subject.evidence.tallies[f"empty {side}"]
        yield from _found(
            subject,
            tally,
            "no-tokens",
            "error" if 2 * tally.count > subject.evidence.examples else "warning",
            f"have {side} with no tokens, since the vocabulary drops all their characters",
            "Fill in the rows, or remove them.",
        )
        tally = subject.evidence.tallies[f"unknown {side}"]
        named = " ".join(map(repr, tally.commonest(_NAMED_CHARACTERS)))
        if (more := len(tally.details) - _NAMED_CHARACTERS) > 0:
            named += f" and {more:,} more"
        unwritable = side == "targets" and 2 * tally.count > subject.evidence.examples
        yield from _found(
            subject,
            tally,
            "unknown-tokens",
            "error" if unwritable else _severity_by_share(subject, tally.count),
            f"have {side} with characters that the vocabulary lacks" + (named and f": {named}"),
            "Replace those characters in the data or the template, or use another vocabulary.",
        )
        for kind in WHITESPACE_KINDS:
            tally = subject.evidence.tallies[f"{kind} in {side}"]
            # Only a note: most inputs can still be read on one line.
            mild = (kind, side) == ("line breaks", "inputs")
            yield from _found(
                subject,
                tally,
                "whitespace-lost",
                "note" if mild else _severity_by_share(subject, tally.count),
                f"have {side} whose data has {kind}, which the vocabulary turns into one space",
                "If it has a meaning, use a vocabulary that keeps it, or spell it out, as with "
                "{{ text | replace('\\n', ' / ') }}.",
            )


def _severity_by_share(subject: Subject, count: int) -> Severity:
    return "warning" if count >= _RARE * subject.evidence.examples else "note"


def _found(
    subject: Subject, tally: Tally, code: str, severity: Severity, predicate: str, fix: str
) -> Iterator[Finding]:
    """A finding that reads "N of M examples <predicate>.", if the tally is not empty."""
    if tally.count:
        message = f"{subject.share(tally.count)} {predicate}."
        yield subject.finding(code, severity, message, tally.count, tally.example, fix)
