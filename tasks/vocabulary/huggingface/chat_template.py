"""A model's chat template, rendered as `apply_chat_template` does but with a fixed date."""

import functools
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ...system.errors import TemplateError, first_line
from ...system.jinja_globals import GUARDED_GLOBALS

# The date that Llama 3 prints when it is given none.
DATE = datetime(2024, 7, 26)
# As `ChatTemplate.render`.
Render = Callable[..., str]


class Chat(NamedTuple):
    """What a template is given."""

    turns: list[dict[str, Any]]
    tools: list[Any] | None = None
    kwargs: dict[str, Any] = {}  # noqa: RUF012 (never changed)


class ChatTemplate:
    def __init__(
        self,
        owner: str,
        sources: Mapping[str, str],
        named: Mapping[str, Any],
        sandbox: "Sandbox | None" = None,
    ) -> None:
        """`sources` maps names to templates. `named` has tokens such as `bos_token`."""
        self.owner, self.sources, self.named = owner, sources, named
        self._compiled = functools.cache((sandbox or Sandbox()).from_string)
        self.recipe = [dict(sources), dict(named), DATE.isoformat()]

    def render(self, chat: Chat, *, prompt: bool = False) -> str:
        """With `prompt`, the generation prompt follows."""
        variables = {
            **self.named,
            "documents": None,
            **chat.kwargs,
            "messages": [_as_given(turn) if len(turn) > 2 else turn for turn in chat.turns],
            "tools": chat.tools,
            "add_generation_prompt": prompt,
        }
        try:
            return self._compiled(self.sources[self._name(chat.tools)]).render(variables)
        # A template can raise whatever Python does.
        except Exception as error:
            self.refuse(f"it fails with {first_line(error)[:300]!r}", chat.tools)

    def refuse(self, reason: str, tools: Any = None) -> NoReturn:
        raise TemplateError(
            f"The chat template {self._name(tools)!r} of {self.owner} cannot be used: {reason}. "
            "Name another as chat_template in the experiment's settings, or use the prompt format "
            "completion."
        )

    def _name(self, tools: Any) -> str:
        return "tool_use" if tools is not None and "tool_use" in self.sources else "default"


def _as_given(turn: dict[str, Any]) -> dict[str, Any]:
    """gpt-oss calls the reasoning `thinking`."""
    return turn | {"thinking": turn["reasoning_content"]} if "reasoning_content" in turn else turn


class _Generation(Extension):
    """`{% generation %}` only marks text."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_text"), [], [], body).set_lineno(line)

    def _text(self, caller: Callable[[], str]) -> str:
        return caller()


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        extensions = [_Generation, loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        self.filters["tojson"] = to_json
        self.globals |= GUARDED_GLOBALS
        self.globals |= {"raise_exception": _raise, "strftime_now": DATE.strftime}

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A fast path for a turn's keys: Jinja would first try the attribute and catch an error.
        if type(obj) is dict and attribute in obj and not hasattr(dict, attribute):
            return obj[attribute]
        return super().getattr(obj, attribute)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
