from pathlib import Path
from typing import Annotated

import typer

from ..examples.limits import T0_LENGTHS
from .compare import ArmOption, MetricOption, parse_arms
from .limits import InputsLengthOption, LengthOption, TargetsLengthOption, typed_lengths
from .options import (
    EXPERIMENT_HELP,
    JsonOption,
    ModelOption,
    PromptFormatOption,
    WorkersOption,
)
from .output import counted, fail_on, print_json, say_verbatim, warn
from .tuning import tune_for_bulk_work


def report(
    context: typer.Context,
    out: Annotated[
        Path, typer.Option(metavar="FILE.html", dir_okay=False, help="The file to write.")
    ],
    results: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RESULTS", help="Folders that `eval --out` wrote, one for each model."
        ),
    ] = None,
    arm: ArmOption = None,
    metric: MetricOption = None,
    svg: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", file_okay=False, help="Also save each chart of scores as an SVG file."
        ),
    ] = None,
    mixture: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The mixture, task or glob to describe. "
            "[default: the experiment's first training mixture]",
        ),
    ] = None,
    inputs_length: InputsLengthOption = T0_LENGTHS["inputs"],
    targets_length: TargetsLengthOption = T0_LENGTHS["targets"],
    length: LengthOption = None,
    model: ModelOption = None,
    prompt_format: PromptFormatOption = None,
    workers: WorkersOption = None,
    experiment: Annotated[
        str | None,
        typer.Option(
            "--experiment",
            "-e",
            metavar="EXPERIMENT",
            help=f"{EXPERIMENT_HELP} "
            "[default: $PROMPTMIX_EXPERIMENT, or else d4; with RESULTS or --arm, none]",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Chart a mixture or scores on one HTML page.

    For a mixture, it shows each dataset's share, token lengths and sample prompts, and what `check`
    finds; it reads every example, which can take a while. With RESULTS, it compares the models'
    scores on each prompt, and with --arm it draws what `compare` finds. With either, it describes
    a mixture only with -e, --mixture or --model.

    \b
      promptmix report -e sample --out report.html
      promptmix report results/before results/after --out scores.html
    """
    tune_for_bulk_work()
    from ..api.report import write_report

    written = write_report(
        mixture,
        experiment,
        out=out,
        results=results or (),
        arms=parse_arms(arm) if arm else None,
        metric=metric,
        svg=svg,
        model=model,
        prompt_format=prompt_format,
        workers=workers,
        **typed_lengths(context),
    )
    for warning in written.warnings:
        warn(warning)
    if as_json:
        print_json(written.to_json())
    else:
        say_verbatim(f"Wrote {out}. Open it in a browser.")
        if svg:
            say_verbatim(f"Saved {counted(len(written.svg), 'chart')} in {svg}.")
    fail_on(written.failures.values())
