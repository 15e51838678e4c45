"""The Jinja in a dataset's table: its templates, and its `where`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import TemplateError
from ..prompts.template import Template
from ..toml_file import Section, types_of
from .schema import TemplateSettings


def inline_templates(table: Section, entries: Sequence[Mapping[str, Any]]) -> tuple[Template, ...]:
    """Ordered by name, as those of a file are."""
    templates = []
    for number, entry in enumerate(entries):
        path, line = table.position("templates", "jinja", skip=number)
        path += f'["templates"][{number}]' if table.text is None else ""
        place = path if table.text is None else f"{path}:{line}"
        own = TemplateSettings(**Section(place, entry).checked(types_of(TemplateSettings)))
        choices = " ||| ".join(own.answer_choices).strip()
        if not (own.name.strip() and own.jinja.strip()):
            raise TemplateError(f"{place}: a template needs a name and jinja. Add them.")
        if problem := _syntax_error(own.jinja) or _syntax_error(choices):
            raise TemplateError(f"{place}: broken Jinja in the template {own.name!r}: {problem}")
        template = Template(
            name=own.name,
            jinja=own.jinja,
            answer_choices=choices or None,
            metrics=own.metrics,
            original_task=own.original_task,
            languages=own.languages,
            path=path,
            line=line,
            keeps_lines=table.text is None,
        )
        templates.append(template)
    return tuple(sorted(templates, key=lambda template: template.name))


def check_condition(table: Section, condition: str) -> None:
    if _syntax_error(f"{{% if ({condition}) %}}{{% endif %}}"):
        raise table.error(
            "where",
            f"where is not a Jinja condition: {condition!r:.80}. Write one without braces, such "
            """as "label is not none" or "language == 'en'".""",
        )


def _syntax_error(text: str) -> str | None:
    import jinja2

    try:
        jinja2.Environment().parse(text)
    except (jinja2.TemplateSyntaxError, ValueError, SyntaxError, RecursionError) as error:
        return str(error)
    return None
