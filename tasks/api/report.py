"""`promptmix.write_report`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..examples.limits import default_limits, given_limits
from ..experiment.loading import ExperimentLike
from ..system.errors import UsageError, counted, option
from ..system.extras import require_extra
from ..system.jobs import LocalRunner
from ..system.option_types import PathLike, Positive, paths_of
from ..system.progress import status
from ..system.results import Result
from ..vocabulary.spec import PromptFormat
from .command import command, open_experiment
from .compare import compare

if TYPE_CHECKING:
    from ..report.page import Page


@dataclass(frozen=True)
class Report(Result):
    """The files that `write_report` wrote, and what the page shows."""

    out: Path
    svg: list[Path]
    page: "Page"

    def all_warnings(self) -> list[str]:
        parts = (self.page.arms, self.page.results)
        return [warning for part in parts if part for warning in part.warnings]

    def all_errors(self) -> list[str]:
        return list(self.page.arms.failures.values()) if self.page.arms else []

    def summary(self) -> str:
        return f"{self.out}" + (f", and {counted(len(self.svg), 'chart')}" if self.svg else "")

    def payload(self) -> dict[str, Any]:
        mixture, results, arms = self.page.mixture, self.page.results, self.page.arms
        return {
            "out": self.out,
            "mixture": mixture.spec.name if mixture else None,
            "lengths": mixture.lengths if mixture else {},
            "findings": mixture.checked.findings if mixture else [],
            "results": results.spreads if results else [],
            "comparison": arms.to_json() if arms else None,
            "svg": self.svg,
        }


@command
def write_report(
    mixture: str | None = None,
    experiment: ExperimentLike | None = None,
    *,
    out: PathLike,
    results: PathLike | Sequence[PathLike] = (),
    arms: Mapping[str, PathLike | Sequence[PathLike]] | None = None,
    metric: str | None = None,
    svg: PathLike | None = None,
    inputs_length: Positive | None = None,
    targets_length: Positive | None = None,
    length: Positive | None = None,
    model: PathLike | None = None,
    prompt_format: PromptFormat | None = None,
    workers: Positive | None = None,
) -> Report:
    """Charts a mixture or scores on one HTML page. For a mixture, it reads every example.

    Args:
        mixture: The mixture, task or glob to describe. [default: the first training mixture]
        experiment: Anything that `load` takes. With `results` or `arms`, a mixture is described
            only if it, an experiment or a model is given.
        out: The HTML file to write.
        results: Folders of saved scores, one for each model.
        arms: As in `compare`, whose findings are then drawn.
        metric: The metric to compare `arms` by. [default: each task's main one]
        svg: A folder in which to save each chart of scores too.
        inputs_length: Encoder-decoder: the input tokens that you will train with. [default: 1024]
        targets_length: Encoder-decoder: the target tokens. [default: 256]
        length: Decoder-only: the tokens of a whole example. [default: 2048, or the model's
            positions if fewer]
        model: Use this model's tokens: a name on the Hugging Face Hub, or a folder. [default: the
            experiment's model, or else its vocabulary]
        prompt_format: How text becomes the model's tokens. [default: what suits the model]
        workers: Processes to use. The result is the same for any number. [default: all cores]
    """
    (file,), folders = paths_of(out), paths_of(results)
    if file.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{option('out', str(file))}: its name must end in .html.")
    if metric and not arms:
        raise UsageError(f"{option('metric', metric)} goes with {option('arms', flag='--arm')}.")
    if svg and not (folders or arms):
        raise UsageError(f"{option('svg', os.fspath(svg))} needs scores: give results or arms.")
    require_extra("report", "The report", "matplotlib")
    from ..report.mixture import profile_mixture
    from ..report.page import Page, check_page_path
    from ..report.spreads import compare_results

    check_page_path(file)
    compared = compare(arms, metric=metric) if arms else None
    spreads = compare_results(folders) if folders else None
    profile = None
    if experiment is not None or mixture or model or prompt_format or not (folders or arms):
        loaded = open_experiment(experiment, model, prompt_format)
        limits = default_limits(loaded.model)
        limits |= given_limits(loaded.model, inputs_length, targets_length, length)
        profile = profile_mixture(loaded, mixture, limits, LocalRunner(workers))
    status("Drawing the charts")
    page = Page(profile, spreads, compared)
    page.write(file)
    return Report(file, page.save_charts(Path(svg).expanduser()) if svg else [], page)
