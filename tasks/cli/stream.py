from pathlib import Path
from typing import Annotated

import typer

from ..experiment.selection import select_mixture
from .options import DEFAULT_EXPERIMENT, ExperimentOption, JsonOption, load_experiment
from .output import counted, print_json, say
from .tuning import tune_for_bulk_work


def stream(
    name: Annotated[str, typer.Argument(metavar="MIXTURE", help="A mixture, a task or a glob.")],
    examples: Annotated[int, typer.Option(min=1, metavar="N", help="How many to write.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .parquet or .jsonl file.")],
    split: Annotated[str, typer.Option("--split", metavar="SPLIT")] = "train",
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    start: Annotated[
        int, typer.Option(min=0, max=10**18, metavar="N", help="The first position.")
    ] = 0,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, max=10**6, metavar="N", help="Give every example N times, then end."),
    ] = None,
    text_only: Annotated[bool, typer.Option("--text-only", help="Leave out token ids.")] = False,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Write the first examples of a mixture to one file, in the order that training sees them."""
    if out.suffix.lower() not in (".parquet", ".jsonl"):
        raise typer.BadParameter("end the name in .parquet or .jsonl.", param_hint="--out")
    tune_for_bulk_work()
    from ..mixing.examples import ExampleStream
    from ..mixing.order import MixtureOrder
    from ..mixing.tables import write_examples

    mixture = select_mixture(load_experiment(experiment), name)
    order = MixtureOrder.open(mixture, split, seed, epochs)
    written = write_examples(ExampleStream(order, start, text_only=text_only), examples, out)
    if as_json:
        print_json({"file": str(out), "examples": written})
    else:
        say(f"Wrote {counted(written, 'example')} to {out}.")
