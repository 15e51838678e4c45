"""A finding of `check`, and the codes that findings have."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    # Stable, since users accept findings by it.
    code: str
    severity: Severity
    # The task's name, or None for a finding about a whole dataset or the experiment.
    task: str | None
    dataset: str | None
    split: str | None
    # What is wrong, in a sentence that stands alone.
    message: str
    count: int
    example: str
    fix: str
    accepted: bool = False


SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

# Every code, with what it means in a few words.
CODES = {
    "source-unreadable": "rows cannot be read",
    "template-error": "a template fails",
    "chat-template": "the model's chat template is refused, or fails",
    "no-stop": "generation would not stop where an answer ends",
    "unknown-metric": "a task names a metric that does not exist",
    "undefined-variable": "a template reads a missing column or field",
    "single-braces": "a column's name is in single braces",
    "class-number": "a class number is used as if it were the name",
    "null-field": "a missing value is printed as None",
    "no-examples": "a split gives no example",
    "rows-dropped": "rows give no example",
    "broken-conversation": "conversations are malformed",
    "part-ignored": "a part of a conversation is not used",
    "unlabelled": "examples have no target",
    "size-mismatch": "train_size is not the number of rows",
    "target-not-in-choices": "the target is none of the answer choices",
    "duplicate-choices": "answer choices repeat",
    "no-tokens": "an input or target has no tokens",
    "constant-input": "every example has the same input",
    "random-target": "a random draw changes the target but not the input",
    "constant-target": "every example has the same target",
    "label-outside-choices": "a label picks none of the answer choices",
    "label-order": "answer choices contradict the class names",
    "answer-cut": "answers are cut",
    "answer-lost": "whole answers are dropped to fit the length",
    "truncated": "text is cut",
    "cut-too-short": "a cut field keeps far less than field_limit",
    "special-tokens": "the data contains special tokens as text",
    "unknown-tokens": "the vocabulary lacks characters",
    "whitespace-lost": "the vocabulary drops meaningful whitespace",
    "dataset-overlap": "a split is both trained and scored on",
    "text-overlap": "evaluation text is in the training rows",
    "overlap-incomplete": "some overlap may have been missed",
    "no-templates": "a dataset has no templates",
    "template-repeated": "a later template has the same id or name",
    "empty-mixture": "a mixture has no tasks",
    "exclusion-unused": "an exclusion matches no task",
    "choice-unused": "a name under datasets or include adds no task",
    "group-misspelt": "a group is a near miss of another",
    "group-unused": "no mixture takes a group",
    "no-group": "a row of the sheet is in no group",
    "acceptance-unused": "an acceptance matches no finding",
}
