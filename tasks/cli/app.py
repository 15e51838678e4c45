"""The `promptmix` command. Each command imports what it needs when it runs, to start quickly."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from ..errors import PromptmixError
from .cache import cache
from .check import check
from .compare import compare
from .demo import demo
from .evaluate import evaluate
from .export import export
from .fetch import fetch
from .init import init
from .output import say, warn
from .plan import plan
from .prepare import prepare
from .report import report
from .segment import segment
from .show import show
from .store import store
from .stream import stream
from .templates import templates
from .train import train
from .tuning import quiet_libraries
from .verify import verify

app = typer.Typer(
    help="Prompted multitask training: one sheet of datasets in, seqio tasks and mixtures out.",
    epilog="Start with `promptmix demo`, or with `promptmix init FILE` for your own data. "
    "`promptmix COMMAND --help` lists a command's options.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "init": init,
    "plan": plan,
    "show": show,
    "templates": templates,
    "fetch": fetch,
    "check": check,
    "prepare": prepare,
    "store": store,
    "cache": cache,
    "export": export,
    "stream": stream,
    "verify": verify,
    "train": train,
    "eval": evaluate,
    "compare": compare,
    "report": report,
    "segment": segment,
}
for name, command in _COMMANDS.items():
    # Left to itself, the list of commands cuts each summary off at the end of its line.
    app.command(name, short_help=(command.__doc__ or "").partition("\n")[0])(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"promptmix {version('promptmix')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    quiet_libraries()


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="promptmix")
    except PromptmixError as error:
        warn(str(error), "error")
        sys.exit(1)
    except UnicodeEncodeError as error:
        text = ascii(error.object[max(0, error.start - 30) : error.end + 30])
        warn(f"{text} cannot be written as {error.encoding}. Remove that character.", "error")
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        warn(f"{place}{error.strerror or error}. Mend that and run the command again.", "error")
        sys.exit(1)
