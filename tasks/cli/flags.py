"""Makes a command's flags and their help from a function's signature and docstring."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Annotated, Any, Literal, get_origin

import typer

from ..api.command import base_type, checked, open_experiment
from ..experiment.files import FALLBACK
from ..system.option_types import Names, PathLike
from ..system.results import Result
from .output import print_json, warn

Command = Callable[..., None]


@dataclass(frozen=True)
class Flag:
    """How the command line differs from Python for one option."""

    # Such as "--all" or "-e --experiment". A name in capitals makes it an argument.
    names: str = ""
    help: str = ""
    kind: Any = None
    # From what was typed to the value that Python takes.
    parse: Callable[[Any], Any] = lambda value: value
    # Only for the help: an option that is not typed gets the function's own default.
    default: Any = Parameter.empty


EXPERIMENT = Flag(
    "--experiment -e",
    "The path of a CSV sheet or a TOML file, or a built-in experiment: d4, t0 or sample. [default: "
    f"$PROMPTMIX_EXPERIMENT, experiment.csv if it is in this folder, or else {FALLBACK}]",
    kind=str,
    default=FALLBACK,
)
_FLAGS = {
    "names": Flag("NAME"),
    "name": Flag("MIXTURE"),
    "experiment": EXPERIMENT,
    "as_json": Flag("--json", help="Print the result as JSON instead of text."),
}
_KINDS: dict[Any, Any] = {Names: list[str], Sequence[str]: list[str], PathLike: str}
_METAVARS = {int: "N", float: "X"}


def with_flags(**flags: Flag) -> Callable[[Command], Command]:
    """For a command that has no function in the Python API."""
    return lambda run: _parsing(
        lambda options: run(**checked(run, options)), run, _parameters(run), [run], flags
    )


def prints(function: Callable[..., Result], **flags: Flag) -> Callable[[Command], Command]:
    """For a command that calls `function`. What it decorates prints the result as text.

    That takes the result, then the `experiment` if it needs one, and then options of its own.
    """

    def decorate(printer: Command) -> Command:
        own = [each for each in _parameters(printer) if each.kind is Parameter.KEYWORD_ONLY]
        needs_experiment = "experiment" in inspect.signature(printer).parameters
        takes = _parameters(function)

        def run(options: dict[str, Any]) -> None:
            as_json = options.pop("as_json", False)
            shown = {each.name: options.pop(each.name, each.default) for each in own}
            if needs_experiment:
                options["experiment"] = open_experiment(options.get("experiment"))
            result = function(**options)
            for warning in result.all_warnings():
                warn(warning)
            if result.is_main_process and as_json:
                print_json(result.to_json())
            elif result.is_main_process:
                printer(result, *[options["experiment"]] if needs_experiment else [], **shown)
            for error in dict.fromkeys(result.all_errors()):
                warn(error, "error")
            if result.failed:
                raise typer.Exit(1)

        switch = Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=bool)
        return _parsing(run, printer, [*takes, *own, switch], [function, printer], flags)

    return decorate


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    return list(inspect.signature(function).parameters.values())


def _parsing(
    run: Callable[[dict[str, Any]], None],
    described: Command,
    parameters: list[Parameter],
    documented: Iterable[Callable[..., Any]],
    given: dict[str, Flag],
) -> Command:
    """A function for Typer, which calls `run` with the options that the user typed."""
    flags = {each.name: (_FLAGS | given).get(each.name, Flag()) for each in parameters}
    names = {name: flag.names or f"--{name.replace('_', '-')}" for name, flag in flags.items()}
    helps = {name: text for each in documented for name, text in _argument_docs(each)}

    def parse(context: typer.Context, **values: Any) -> None:
        sources = {name: context.get_parameter_source(name) for name in values}
        typed = (name for name, source in sources.items() if source and source.name != "DEFAULT")
        # Python may need an option that the command line does not, and then says what is missing.
        needed = (each.name for each in parameters if each.default is Parameter.empty)
        run({name: flags[name].parse(values[name]) for name in (*typed, *needed)})

    def declared(parameter: Parameter) -> Parameter:
        flag, base = flags[parameter.name], base_type(parameter.annotation)
        kind, name = flag.kind or _KINDS.get(base, base), names[parameter.name]
        text = flag.help or helps.get(parameter.name, "")  # Python's -OO removes docstrings.
        text = re.sub(r'`"?(\w+)"?`', lambda word: names.get(word[1], word[0].strip("`")), text)
        if name.isupper():
            declaration = typer.Argument(metavar=name, help=text, show_default=False)
        else:
            # A switch that is simply off needs no --no- form.
            negated = f"/--no-{name[2:]}" if kind is bool and parameter.default is None else ""
            own_name = None if get_origin(kind) is Literal else name.split()[0].strip("-").upper()
            declaration = typer.Option(
                *f"{name}{negated}".split(),
                metavar=_METAVARS.get(base, own_name),
                help=text + " May be repeated." * (get_origin(kind) is list),
                show_default="[default:" not in text,
                case_sensitive=False,
            )
        default = parameter.default if flag.default is Parameter.empty else flag.default
        return Parameter(
            parameter.name,
            Parameter.KEYWORD_ONLY,
            default=None if default == () else default,
            annotation=Annotated[kind, declaration],
        )

    context = Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)
    last = sorted(parameters, key=lambda each: each.name in ("experiment", "as_json"))
    parse.__signature__ = inspect.Signature([context, *map(declared, last)])  # type: ignore[attr-defined]
    parse.__doc__ = (inspect.getdoc(described) or "").partition("\nArgs:")[0]
    return parse


def _argument_docs(function: Callable[..., Any]) -> list[tuple[str, str]]:
    section = (inspect.getdoc(function) or "").partition("Args:")[2]
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return [(name, " ".join(text.split())) for name, text in entries]
