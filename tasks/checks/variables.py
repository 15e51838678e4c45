"""Templates that run without an error, but do not use a column as their author meant."""

import re
from collections.abc import Iterator

import pyarrow as pa
from jinja2 import nodes

from ..prompts.jinja.compiling import all_nodes
from ..prompts.prompt import SEPARATOR
from ..prompts.rows import match_columns
from .checked_split import CheckedSplit, excerpt
from .findings import Finding
from .template_reads import SPELT_VALUE

# As in Python's format strings: {text}, {answers[0]}, {pet.name}.
_SINGLE_BRACES = re.compile(r"(?<!\{)\{ *([^\W\d]\w*)(?:[.\[][^\s{}]*)? *\}")
_RAW = re.compile(r"\{%[-+]?\s*raw\s*-?%\}\s*(.*?)\s*\{%[-+]?\s*endraw", re.DOTALL)
# LaTeX's arguments, as in \boxed{answer}, \frac{a}{b} and x_{i}, and the shell's ${name}.
_ARGUMENTS = re.compile(r"(\\[a-zA-Z]{2,}\*? ?(\[[^]]*\])?|\w[_^]|[$\\])(\{[^{}]*\})+")


def single_braces(checked: CheckedSplit) -> Iterator[Finding]:
    """Finds `{column}` written for `{{ column }}`.

    It is only a warning if the input has the braces and the template uses the column properly too,
    as in "Reply with {label}. ||| {{ label }}".
    """
    template, reads = checked.task.prompt.template, checked.reads
    if not any("{" in node.data for node in reads.all(nodes.TemplateData)):
        return
    raw = _RAW.findall(f"{template.jinja} {template.answer_choices}")
    words = (node.data for node in reads.tree.find_all(nodes.TemplateData))
    text = _ARGUMENTS.sub("", "\0".join(each for each in words if each.strip() not in raw))
    braced = _SINGLE_BRACES.findall(text)
    columns = match_columns(braced, checked.rows.columns)
    outputs = (node for output in reads.all(nodes.Output) for node in all_nodes(output))
    used = {node.name for node in outputs if isinstance(node, nodes.Name)}
    after_input = _SINGLE_BRACES.findall(text.partition(SEPARATOR)[2])
    excused = used.difference(after_input)
    wrong = [name for name in braced if name in columns and name not in excused]
    if not reads.in_input:
        wrong = wrong or braced  # Nothing else could make the inputs differ.
    for name in (wrong or list(columns))[:1]:
        yield checked.in_template(
            "single-braces",
            f"has {{{name}}}, which is copied into the examples as it stands. It needs two braces "
            "to print a column.",
            "error" if wrong else "warning",
            f"Write {{{{ {name} }}}}. To keep the braces, put them between {{% raw %}} and "
            "{% endraw %}.",
        )


def class_numbers(checked: CheckedSplit) -> Iterator[Finding]:
    reads, rows, prompt = checked.reads, checked.rows, checked.task.prompt
    for name, column in match_columns(reads.names, rows.columns).items():
        classes, text = rows.class_names.get(column), reads.compared_with_text.get(name)
        example = excerpt(prompt.template.jinja)
        if not classes:
            kind = rows.read(0, 0, [column]).schema.types[0]
            is_value = pa.types.is_primitive(kind) and not pa.types.is_null(kind)
            if text and is_value and SPELT_VALUE.fullmatch(text):
                message = f"{name!r} holds {kind} values, so it never equals the text {text!r}."
                yield checked.finding("class-number/quoted", message, example, len(rows))
            continue
        numbers = tuple(map(str, range(len(classes))))
        holds = f"{name!r} holds class numbers, such as 0 for {classes[0]!r}"
        if text is not None:
            message = f"{holds}, so it never equals the text {text!r}."
            yield checked.finding("class-number/compared", message, example, len(rows))
        # Printing the number is fine if the numbers are the answer choices or the class names.
        if name in reads.printed and numbers not in (classes, prompt.written_choices):
            message = f"{holds}, and the template prints the number."
            fix = (
                f"Write {{{{ answer_choices[{name}] }}}} with a choice for each class, or take "
                "the column out of `classes`."
            )
            yield checked.finding("class-number", message, example, len(rows), fix=fix)
