"""What the commands share. A command's signature and docstring also make its flags."""

import functools
import inspect
import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, get_args, get_origin

import msgspec

from ..experiment.files import experiment_by_default
from ..experiment.loading import ExperimentLike, load
from ..experiment.specs import Experiment
from ..system import log
from ..system.errors import UsageError, on_command_line, option, suggest
from ..system.option_types import PathLike
from ..system.results import Result
from ..vocabulary.spec import PromptFormat

_Options = ParamSpec("_Options")
_Result = TypeVar("_Result", bound=Result)


def command(function: Callable[_Options, _Result]) -> Callable[_Options, _Result]:
    """Checks the options against their types, and logs the problems that did not stop it."""

    @functools.wraps(function)
    def run(*names: Any, **options: Any) -> _Result:
        result = function(*names, **checked(run, options))
        if not on_command_line():  # That prints them itself.
            for message in dict.fromkeys([*result.all_warnings(), *result.all_errors()]):
                log.warn(message)
        return result

    return run


def checked(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with their numbers, switches and choices checked and made plain."""
    parameters, plain = inspect.signature(function).parameters, dict(options)
    for name, value in options.items():
        if name not in parameters:
            problem = f"{function.__name__} has no option {name!r}."
            raise TypeError(f"{problem} {suggest(name, parameters)}")
        base = base_type(kind := parameters[name].annotation)
        if base == PathLike and not isinstance(value, str | os.PathLike | None):
            raise UsageError(f"{option(name)} must be a path, not {type(value).__name__}.")
        if value == "" and (name == "out" or (base == PathLike and name != "model")):
            raise UsageError(f"{option(name)} is empty. Give it a path.")
        if base is Path and value:  # A shell leaves the ~ in --out=~/file.
            plain[name] = Path(os.path.expanduser(value))  # noqa: PTH111 (Path's raises on ~nobody)
        choices = get_args(base) if get_origin(base) is Literal else ()
        if choices or base in (int, float, bool) or get_origin(base) is list:
            value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's numbers.
            try:
                plain[name] = msgspec.convert(value, kind)
            except msgspec.ValidationError as error:
                fix = suggest(str(value), choices) if choices else f"{error}.".replace("`", "")
                raise UsageError(f"{option(name, value)} is not valid. {fix}") from None
    return plain


def base_type(kind: Any) -> Any:
    """The type without its None and its bounds."""
    if type(None) in (members := get_args(kind)):
        kind = functools.reduce(operator.or_, (x for x in members if x is not type(None)))
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def open_experiment(
    experiment: ExperimentLike | None,
    model: PathLike | None = None,
    prompt_format: PromptFormat | None = None,
) -> Experiment:
    loaded = load(experiment_by_default() if experiment is None else experiment)
    return loaded.with_model(model, prompt_format)
