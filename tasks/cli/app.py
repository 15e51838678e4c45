"""The `promptmix` command. Only the command that runs is imported, to start quickly."""

import logging
import signal
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from ..system.errors import PromptmixError, UsageError, naming_flags
from .output import LogPrinter, say, warn
from .tuning import quiet_libraries, tune_for_bulk_work

# In the order of the help. Each is a function in the module of the same name, unless below.
_COMMANDS = (
    "demo",
    "init",
    "plan",
    "show",
    "templates",
    "fetch",
    "check",
    "prepare",
    "store",
    "cache",
    "export",
    "stream",
    "verify",
    "train",
    "trace",
    "sweep",
    "suggest",
    "eval",
    "compare",
    "report",
    "segment",
)
_FUNCTIONS = {"eval": "evaluate"}
_MODULES = dict.fromkeys(("prepare", "cache", "export"), "writing")
_BULK_COMMANDS = {"check", "prepare", "cache", "export", "stream", "report"}


def _make_app(commands: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="Prompted multitask training: turn a sheet of datasets into tasks and mixtures, then "
        "train and evaluate models on them.",
        epilog="Start with `promptmix demo`, or with `promptmix init FILE` for your own data. "
        "`promptmix COMMAND --help` lists a command's options.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in commands:
        function = _FUNCTIONS.get(name, name)
        command = getattr(import_module(f".{_MODULES.get(name, function)}", __package__), function)
        # Left to itself, the list of commands cuts each summary off at the end of its line.
        app.command(name, short_help=(command.__doc__ or "").partition("\n")[0])(command)
    return app


def __getattr__(name: str) -> typer.Typer:
    """`app` has all commands."""
    if name == "app":
        return _make_app(_COMMANDS)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"promptmix {version('promptmix')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    quiet_libraries()
    logging.lastResort = LogPrinter(logging.WARNING)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # Schedulers end a job with SIGTERM. Exiting removes unfinished files.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    given = sys.argv[1:] if arguments is None else arguments
    first, flags = given[:1], [word.partition("=")[0] for word in given]
    # Without a model, `eval` too only renders rows.
    if _BULK_COMMANDS.intersection(first) or "--predictions" in flags:
        tune_for_bulk_work()  # Before NumPy is imported.
    app = _make_app([name for name in first if name in _COMMANDS] or _COMMANDS)
    try:
        with naming_flags():
            app(arguments, prog_name="promptmix")
    except PromptmixError as error:
        warn(str(error), "error")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except UnicodeEncodeError as error:
        text = ascii(error.object[max(0, error.start - 30) : error.end + 30])
        warn(f"{text} cannot be written as {error.encoding}. Remove that character.", "error")
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        warn(f"{place}{error.strerror or error}. Fix that and run the command again.", "error")
        sys.exit(1)
