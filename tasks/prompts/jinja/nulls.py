"""Missing values that print as nothing, however a template passes them on."""

from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Undefined, pass_context
from jinja2.filters import do_default
from jinja2.runtime import Context

from ..nested import map_leaves
from .sandbox import Sandbox


class Null(str):
    """A null or NaN in a row. It is empty as text, and arithmetic on it gives itself."""

    def __eq__(self, other: object) -> bool:
        return other is None or super().__eq__(other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __add__(self, other: Any) -> Any:
        if isinstance(other, str):
            return f"{self}{other}" or self
        return other if isinstance(other, list) else self

    def __radd__(self, other: Any) -> Any:
        return f"{other}{self}" if isinstance(other, str) else self + other

    def _itself(self, *_: object) -> "Null":
        return self

    __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __pow__ = __neg__ = _itself
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __deepcopy__ = _itself

    def __format__(self, _: str) -> str:
        return str(self)


NULL = Null()


def _is_missing(value: object) -> bool:
    return value is None or value != value


def fill_nulls(value: Any) -> Any:
    """`value` with `NULL` for each null and NaN, at any depth."""
    return map_leaves(lambda item: NULL if _is_missing(item) else item, value)


class NullSandbox(Sandbox):
    """For rows from `fill_nulls`. To a template's tests, `NULL` is still `none`."""

    # Set when the template asks for a variable or an item that is not there.
    met_undefined = False

    def __init__(self, filters: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(filters)
        self.undefined = self._undefined  # type: ignore[assignment]
        self.tests["none"] = lambda value: value is None or isinstance(value, Null)
        for name in ("string", "sequence", "iterable"):
            self.tests[name] = _false_for_null(self.tests[name])
        for name in ("int", "float", "round", "abs"):
            self.filters[name] = _numeric(self.filters[name], has_default=name in ("int", "float"))
        self.filters["default"] = self.filters["d"] = self._default
        self.filters["tojson"] = _json(self.filters["tojson"])

    def _undefined(self, *given: Any, **named: Any) -> Undefined:
        self.met_undefined = True
        return Undefined(*given, **named)

    def _default(self, value: Any, *given: Any, **named: Any) -> Any:
        return do_default(Undefined() if isinstance(value, Null) else value, *given, **named)

    @pass_context
    def _keep(self, _: Context, value: Any) -> Any:
        return NULL if value is None else self.budget.keep(value)

    def printed(self, value: object) -> str:
        return "" if _is_missing(value) else str(self.budget.keep(value))

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Null) and not hasattr(str, attribute):
            return obj
        return Sandbox.getattr(self, obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Null):
            return obj
        return argument if isinstance(argument, Null) else Sandbox.getitem(self, obj, argument)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        result = super().call(context, function, *arguments, **named)
        return NULL if result is None else result


def _false_for_null(test: Any) -> Callable[[Any], bool]:
    return lambda value: not isinstance(value, Null) and test(value)


def _numeric(function: Callable[..., Any], has_default: bool) -> Callable[..., Any]:
    """Jinja's `int` makes 0 of a missing label, which would then pick the first choice."""

    def convert(value: Any, *given: Any, **named: Any) -> Any:
        is_blank = isinstance(value, str) and not value.strip()
        if is_blank and not (has_default and (given or "default" in named)):
            return value if isinstance(value, Null) else NULL
        return function(value, *given, **named)

    return convert


def _json(function: Callable[..., Any]) -> Callable[..., Any]:
    def dump(context: Any, value: Any, *given: Any, **named: Any) -> Any:
        restored = map_leaves(lambda item: None if item is NULL else item, value)
        return value if isinstance(value, Null) else function(context, restored, *given, **named)

    dump.jinja_pass_arg = function.jinja_pass_arg  # type: ignore[attr-defined]
    return dump
