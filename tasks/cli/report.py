from pathlib import Path
from typing import Annotated

import typer

from ..examples.limits import T0_LENGTHS, default_limits, given_limits
from ..experiment.loading import load
from ..experiment.selection import select_mixture
from ..extras import require_extra
from .compare import ArmOption, MetricOption, parse_arms
from .limits import InputsLengthOption, LengthOption, TargetsLengthOption, typed_lengths
from .options import (
    EXPERIMENT_HELP,
    JsonOption,
    ModelOption,
    PromptFormatOption,
    WorkersOption,
    default_experiment,
)
from .output import counted, fail_on, print_json, say_verbatim, warn, working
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
    if out.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("its name must end in .html.", param_hint="--out")
    if metric and not arm:
        raise typer.BadParameter("it goes with --arm.", param_hint="--metric")
    if svg and not (results or arm):
        raise typer.BadParameter("it needs scores: give RESULTS or --arm.", param_hint="--svg")
    require_extra("report", "The report", "matplotlib")
    tune_for_bulk_work()
    from ..api.compare import compare
    from ..jobs import LocalRunner
    from ..report.figures import draw_figures
    from ..report.mixture import main_mixture, profile_mixture
    from ..report.page import check_page_path, write_page
    from ..report.spreads import compare_results

    check_page_path(out)
    arms = compare(parse_arms(arm), metric=metric) if arm else None
    for warning in arms.warnings if arms else ():
        warn(warning)
    comparison = compare_results(results) if results else None
    for warning in comparison.warnings if comparison else ():
        warn(warning)
    profile = None
    if experiment or mixture or model or prompt_format or not (results or arm):
        loaded = load(experiment or default_experiment()).with_model(model, prompt_format)
        chosen = select_mixture(loaded, mixture) if mixture else main_mixture(loaded)
        lengths = typed_lengths(context)
        options = default_limits(loaded.model) | given_limits(loaded.model, **lengths)
        profile = profile_mixture(loaded, chosen, options, LocalRunner(workers))
    with working("Drawing the charts"):
        figures = draw_figures(comparison, arms)
        write_page(out, profile, comparison, arms, figures)
        files = figures.save(svg) if svg else []
    if as_json:
        print_json(
            {
                "out": str(out),
                "mixture": profile.name if profile else None,
                "lengths": profile.lengths if profile else {},
                "findings": profile.findings if profile else [],
                "results": comparison.spreads if comparison else [],
                "comparison": arms.to_json() if arms else None,
                "svg": list(map(str, files)),
            }
        )
    else:
        say_verbatim(f"Wrote {out}. Open it in a browser.")
        if svg:
            say_verbatim(f"Saved {counted(len(files), 'chart')} in {svg}.")
    fail_on(arms.failures.values() if arms else ())
