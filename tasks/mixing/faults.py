"""Warns about suspicious examples in a stream, such as unlabelled or truncated ones."""

import logging
import shlex
from collections import Counter
from dataclasses import dataclass

from ..errors import first_few
from ..examples.text import Fault
from ..experiment.specs import Experiment, MixtureSpec
from ..prompts.prompt import NO_LABEL

_DESCRIPTIONS = {
    Fault.UNLABELLED: f"have the target {NO_LABEL}",
    Fault.NULL: "show a missing value as the word None",
    Fault.CUT: "have a field that is cut at field_limit",
    Fault.CUT_SHORT: "have a field that is cut at an early space, to under half of field_limit",
}
_logger = logging.getLogger("promptmix")


@dataclass(frozen=True)
class Report:
    """The faults found at some positions. A worker sends it along with their examples."""

    positions: range
    # Examples by their fault and their task's name.
    faults: Counter[tuple[Fault, str]]
    # By task, why a row was skipped.
    failures: dict[str, str]


class FaultLog:
    """Warns of each kind of fault once, when it is first met."""

    def __init__(self, experiment: Experiment, split: str) -> None:
        self._options = ("-e", experiment.argument or experiment.name, "--split", split)
        self.is_quiet = False
        self._warned: set[Fault | str] = set()
        self._seen, self._last = 0, range(0)

    def add(self, report: Report) -> None:
        if self.is_quiet or report.positions == self._last:
            return
        self._seen, self._last = self._seen + len(report.positions), report.positions
        for fault, description in _DESCRIPTIONS.items():
            by_task = Counter({task: n for (f, task), n in report.faults.items() if f == fault})
            if by_task and fault not in self._warned:
                self._warned.add(fault)
                ((task, _),) = by_task.most_common(1)
                _logger.warning(
                    "promptmix: %s of the %s examples read so far %s. `%s` tells more.",
                    *(f"{by_task.total():,}", f"{self._seen:,}", description),
                    shlex.join(["promptmix", "check", task, *self._options]),
                )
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
