"""The `promptmix` command. Each command imports what it needs when it runs, to start quickly."""

import sys

import typer

from ..errors import PromptmixError
from .cache import cache
from .check import check
from .demo import demo
from .evaluate import evaluate
from .export import export
from .fetch import fetch
from .init import init
from .output import warn
from .plan import plan
from .prepare import prepare
from .report import report
from .segment import segment
from .show import show
from .store import store
from .stream import stream
from .train import train

app = typer.Typer(
    help="Prompted multitask training: one sheet of datasets in, seqio tasks and mixtures out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, init, plan, show, check, fetch, prepare, cache, export, stream, train, store):
    app.command()(command)
app.command("eval")(evaluate)
app.command()(report)
app.command()(segment)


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
