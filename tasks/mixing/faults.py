"""Warns of the rows and datasets that a stream passes over."""

import logging
from dataclasses import dataclass

from ..errors import first_few
from ..experiment.specs import Experiment, MixtureSpec

_logger = logging.getLogger("promptmix")


@dataclass(frozen=True)
class Report:
    """A worker sends it along with the examples at these positions."""

    positions: range
    # By task, why a row was skipped.
    failures: dict[str, str]


class FaultLog:
    """Warns once of each task that skips failing rows."""

    def __init__(self, experiment: Experiment, split: str) -> None:
        self.is_quiet = False
        self._warned: set[str] = set()

    def add(self, report: Report) -> None:
        if self.is_quiet:
            return
        for task in report.failures.keys() - self._warned:
            self._warned.add(task)
            message = "promptmix: %s skips its failing rows, and counts them. The first: %s"
            _logger.warning(message, task, report.failures[task])


def with_skip_advice(error: Exception) -> Exception:
    return type(error)(
        f"{error} Or put the next row in its place, with --skip-failing-rows "
        "(in Python, skip_failing_rows=True)."
    )


def warn_of_idle_rows(experiment: Experiment, mixture: MixtureSpec) -> None:
    if idle := [item.name for item in mixture.left_out if item.reason == "no templates"]:
        _logger.warning(
            "promptmix: %s gets no example from %d of its datasets, which have no templates: %s. "
            "`%s` tells more.",
            *(mixture.name, len(idle), first_few(idle)),
            experiment.command("plan", mixture.name),
        )
