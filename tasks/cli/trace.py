import textwrap

from ..api import trace as api
from ..system.errors import counted
from .flags import Flag, prints
from .marked_tokens import LEGEND, print_pieces
from .output import say


@prints(api.trace, run=Flag("RUN"), experiment=Flag("--experiment -e", kind=str))
def trace(result: api.Trace) -> None:
    """Print the examples that one step of a run trained on, the highest loss first."""
    say(result.summary(), "bold")
    if any(example.pieces for example in result.examples):
        say(LEGEND, "dim")
    for example in sorted(result.examples, key=lambda each: -each.training_loss):
        loss = f"loss {example.training_loss:.4f} on {counted(example.loss_tokens, 'token')}"
        under_model = "" if example.loss is None else f", and {example.loss:.4f} under --model"
        say(f"\n{example.task}, row {example.row}: {loss}{under_model}", "cyan")
        if example.pieces:
            print_pieces(example.pieces)
        elif example.inputs is not None:
            say(textwrap.indent(example.inputs, "  "))
            say("Target", "cyan")
            say(textwrap.indent(example.targets or "", "  "))
