"""Tells whoever reads a stream of examples that are probably not what was meant."""

import logging
import shlex
from collections import Counter

from ..experiment.specs import Experiment, MixtureSpec
from ..prompts.prompt import NO_LABEL
from .saved_position import some

# Examples by the kind of fault and their task's name.
Faults = Counter[tuple[str, str]]

_KINDS = {
    "unlabelled": f"have the target {NO_LABEL}",
    "null": "show a missing value as the word None",
    "cut": "have a field that is cut at field_limit",
    "cut short": "have a field that is cut at an early space, to under half of field_limit",
}
_logger = logging.getLogger("promptmix")


class FaultLog:
    """Warns of each kind of fault once, when it is first met."""

    def __init__(self, experiment: Experiment, split: str) -> None:
        self.unreported = frozenset(_KINDS)
        self._options = ("-e", experiment.argument or experiment.name, "--split", split)
        self._seen = 0

    def add(self, examples: int, faults: Faults) -> None:
        self._seen += examples
        for kind, predicate in _KINDS.items():
            by_task = Counter({task: n for (what, task), n in faults.items() if what == kind})
            if kind in self.unreported and by_task:
                self.unreported -= {kind}
                (task, _), *_ = by_task.most_common(1)
                _logger.warning(
                    "promptmix: %s of the %s examples read so far %s. `%s` tells more.",
                    *(f"{by_task.total():,}", f"{self._seen:,}", predicate),
                    shlex.join(["promptmix", "check", task, *self._options]),
                )


def warn_of_idle_rows(experiment: Experiment, mixture: MixtureSpec) -> None:
    if idle := [item.name for item in mixture.left_out if item.reason == "no templates"]:
        _logger.warning(
            "promptmix: %s gets no example from %d of its datasets, which have no templates: %s. "
            "`%s` tells more.",
            *(mixture.name, len(idle), some(idle), experiment.command("plan", mixture.name)),
        )
