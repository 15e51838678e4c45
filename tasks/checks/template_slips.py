"""Templates that run without an error, but do not use a column as their author meant."""

from collections.abc import Iterator

from ..prompts.rows import match_columns
from .evidence import excerpt
from .findings import Finding
from .subject import Subject

# If the input reads a column, `constant-input` needs this many examples: a few rows may be the same
# question, each with another right answer.
_FEWEST_FOR_CONSTANT = 10


def unread_input(subject: Subject) -> Iterator[Finding]:
    """Finds an input that is the same for every row, and `{column}` written for `{{ column }}`."""
    prompt, examples = subject.task.prompt, subject.evidence.examples
    braced = list(match_columns(subject.reads.in_single_braces, subject.rows.columns))
    slip = f"{{{braced[0]}}} needs two braces" if braced else ""
    fix = f"Write {{{{ {braced[0]} }}}}." if braced else "Print a column of the row before |||."
    same_text, same_tokens = len(subject.evidence.inputs) == 1, len(subject.evidence.input_ids) == 1
    by_chance = same_text and subject.reads.input_reads_row and examples < _FEWEST_FOR_CONSTANT
    if (same_text or same_tokens) and len(subject.evidence.targets) > 1 and not by_chance:
        if not (same_text or braced):
            fix = "Use a vocabulary that has the characters of the data."
        yield subject.finding(
            "constant-input",
            # Free text may rightly have a constant input, as in "Write a poem".
            "error" if braced or prompt.fixed_choices or not same_text else "warning",
            f"All {examples:,} examples have the same input{'' if same_text else ' tokens'}, "
            f"but different targets{slip and f': {slip}'}.",
            examples,
            " and ".join(map(excerpt, sorted(subject.evidence.inputs))),
            fix,
        )
    elif braced:
        yield subject.finding(
            "single-braces",
            "warning",
            f"{slip} to print the column, and is copied into the examples as it stands.",
            examples,
            excerpt(prompt.template.jinja, prompt.template.jinja.find(f"{{{braced[0]}") + 1),
            fix,
        )


def class_numbers(subject: Subject) -> Iterator[Finding]:
    reads, rows, prompt = subject.reads, subject.rows, subject.task.prompt
    for name, column in match_columns(reads.names, rows.columns).items():
        if not (classes := rows.class_names.get(column)):
            continue
        numbers = tuple(map(str, range(len(classes))))
        holds = f"{name!r} holds class numbers, such as 0 for {classes[0]!r}"
        example = excerpt(prompt.template.jinja)
        if (text := reads.compared_with_text.get(name)) is not None:
            message = f"{holds}, so it never equals the text {text!r}."
            fix = "Compare it with the class's number, or take the column out of `classes`."
            yield subject.finding("class-number", "error", message, len(rows), example, fix)
        # Printing the number is fine if the numbers are the answer choices or the class names.
        if name in reads.printed and numbers not in (classes, prompt.fixed_choices):
            message = f"{holds}, and the template prints the number."
            fix = (
                f"Write {{{{ answer_choices[{name}] }}}} with a choice for each class, or take "
                "the column out of `classes`."
            )
            yield subject.finding("class-number", "warning", message, len(rows), example, fix)
