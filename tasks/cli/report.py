from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..experiment.loading import load
from ..experiment.selection import select_mixture
from ..extras import require_extra
from .options import DEFAULT_EXPERIMENT, JsonOption, WorkersOption
from .output import print_json, say, warn, working
from .tuning import tune_for_bulk_work

if TYPE_CHECKING:
    from ..report.mixture import MixtureProfile


def report(
    out: Annotated[
        Path, typer.Option(metavar="FILE.html", dir_okay=False, help="The file to write.")
    ],
    results: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RESULTS", help="Folders that `eval --out` wrote, one for each model."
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
    inputs_length: Annotated[
        int, typer.Option(min=1, metavar="N", help="Mark inputs longer than N tokens.")
    ] = 1024,
    targets_length: Annotated[
        int, typer.Option(min=1, metavar="N", help="Mark targets longer than N tokens.")
    ] = 256,
    workers: WorkersOption = None,
    experiment: Annotated[
        str | None,
        typer.Option(
            "--experiment",
            "-e",
            metavar="EXPERIMENT",
            help="The path of a CSV sheet, or a built-in one: d4, t0 or sample. "
            "[default: d4, or with RESULTS none]",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Chart a mixture or scores on one HTML page.

    For a mixture, it shows each dataset's share, token lengths and sample prompts, and what `check`
    finds; it reads every example, which can take long. With RESULTS, it compares the models'
    scores on each prompt, and describes a mixture only if -e or --mixture is given.

    \b
      promptmix report -e sample --out report.html
      promptmix report results/before results/after --out scores.html
    """
    if out.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("its name must end in .html.", param_hint="--out")
    require_extra("report", "The report", "matplotlib")
    tune_for_bulk_work()
    from ..report.page import write_page
    from ..report.spreads import compare_results

    comparison = compare_results(results) if results else None
    for warning in comparison.warnings if comparison else ():
        warn(warning)
    profile = None
    if experiment or mixture or not results:
        limits = inputs_length, targets_length
        profile = _profile(experiment or DEFAULT_EXPERIMENT, mixture, limits, workers)
    with working("Drawing the charts"):
        write_page(out, profile, comparison)
    if as_json:
        print_json(
            {
                "out": str(out),
                "mixture": profile.name if profile else None,
                "lengths": profile.lengths if profile else {},
                "findings": profile.findings if profile else [],
                "results": comparison.spreads if comparison else [],
            }
        )
    else:
        say(f"Wrote {out}. Open it in a browser.")


def _profile(
    experiment: str, name: str | None, limits: tuple[int, int], workers: int | None
) -> "MixtureProfile":
    from ..checks.run import CheckOptions
    from ..jobs import LocalRunner
    from ..report.mixture import main_mixture, profile_mixture

    loaded = load(experiment)
    mixture = select_mixture(loaded, name) if name else main_mixture(loaded)
    options = CheckOptions(inputs_length=limits[0], targets_length=limits[1])
    return profile_mixture(loaded, mixture, options, LocalRunner(workers))
