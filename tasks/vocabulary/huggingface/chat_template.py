"""A model's chat template, rendered as `apply_chat_template` does but with a fixed date."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ...system.errors import TemplateError, first_line
from ...system.jinja_globals import GUARDED_GLOBALS
from .blind_templates import render_blindly

# The date that Llama 3 prints when it is given none.
DATE = datetime(2024, 7, 26)


class ChatTemplate:
    def __init__(self, model: str, sources: Mapping[str, str], named: Mapping[str, Any]) -> None:
        """`sources` maps names to templates. `named` has tokens such as `bos_token`."""
        self._model, self._sources, self._named = model, sources, named
        self._compiled: dict[str, jinja2.Template] = {}
        self.recipe = [dict(sources), dict(named), DATE.isoformat()]

    def render(
        self, messages: Sequence[Mapping[str, Any]], tools: Any = None, *, prompt: bool = False
    ) -> str:
        """With `prompt`, the generation prompt follows."""
        name = self._name(tools)
        try:
            if name not in self._compiled:
                self._compiled[name] = _environment().from_string(self._sources[name])
            return self._compiled[name].render(self._variables(messages, tools, prompt))
        # A template can raise whatever Python does.
        except Exception as error:
            self.refuse(f"it fails with {first_line(error)[:300]!r}", tools)

    def render_blindly(self, turns: Sequence[Mapping[str, str]]) -> str | None:
        """The rendered turns, or None if the template does more than copy their contents."""
        return render_blindly(_environment(), self._sources["default"], turns, self._variables)

    def refuse(self, reason: str, tools: Any = None) -> NoReturn:
        raise TemplateError(
            f"The chat template {self._name(tools)!r} of {self._model} cannot be used: {reason}. "
            "Use the prompt format completion, or a model with another template."
        )

    def _variables(
        self, messages: Sequence[Mapping[str, Any]], tools: Any = None, prompt: bool = False
    ) -> dict[str, Any]:
        return {
            **self._named,
            "messages": [_as_given(turn) if len(turn) > 2 else turn for turn in messages],
            "tools": tools,
            "documents": None,
            "add_generation_prompt": prompt,
        }

    def _name(self, tools: Any) -> str:
        return "tool_use" if tools is not None and "tool_use" in self._sources else "default"


def _as_given(turn: Mapping[str, Any]) -> dict[str, Any]:
    """A turn as transformers passes it to a template. gpt-oss calls the reasoning `thinking`."""
    turn = {**turn, "thinking": turn.get("reasoning_content", turn.get("thinking"))}
    return {key: value for key, value in turn.items() if value is not None}


class _Generation(Extension):
    """`{% generation %}` only marks text."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_text"), [], [], body).set_lineno(line)

    def _text(self, caller: Callable[[], str]) -> str:
        return caller()


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # A fast path for a turn's keys: Jinja would first try the attribute and catch an error.
        if type(obj) is dict and attribute in obj and not hasattr(dict, attribute):
            return obj[attribute]
        return super().getattr(obj, attribute)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = _Sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= GUARDED_GLOBALS
    environment.globals |= {"raise_exception": _raise, "strftime_now": DATE.strftime}
    return environment
