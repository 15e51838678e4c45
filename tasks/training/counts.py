"""What a run tells about the counts of its batches."""

from collections.abc import Mapping
from typing import Any

from ..experiment.specs import Experiment
from ..system import log
from ..system.errors import counted, option
from .recipe import LENGTH_FIELDS

# For each count of a causal run, what those examples lost to fit the length.
_LOST = {
    "dropped_demonstrations": "demonstrations",
    "dropped_turns": "their last turns",
    "truncated_inputs": "part of the input",
}
_FATES = {
    **{name: f"lost {what} to fit the length" for name, what in _LOST.items()},
    "truncated_targets": "lost the end of the target to fit the length",
    "too_long": "got skipped, since no whole answer fits the length",
    "overflow": "found no room in packing",
    "failing_rows": "took the place of a row on which the template fails",
}
_EXAMPLES_FOR_A_SHARE = 100
_EARLY_STEP = 10


def padding_share(counts: Mapping[str, int], prefix: str = "") -> float:
    padding = counts[f"{prefix}padding"]
    return padding / (padding + counts[f"{prefix}tokens"])


def run_notes(counts: Mapping[str, int], changes: list[dict[str, Any]]) -> list[str]:
    """What happened to a run's examples and to its mixture, for its summary and its card."""
    return [
        *(f"{counted(n, 'example')} {_FATES[x]}." for x, n in counts.items() if n and x in _FATES),
        *(f"After step {x['step']:,}: {'; '.join(x['what']).rstrip('.')}." for x in changes),
    ]


class CutWarnings:
    """Warns once of each way in which examples were cut, when enough have been seen."""

    def __init__(
        self, experiment: Experiment, model: str, lengths: Mapping[str, int], steps: int
    ) -> None:
        self._latest_step = min(steps, _EARLY_STEP)
        # By count, the rest of a sentence that starts with it and the number of examples.
        self._untold: dict[str, tuple[str, str]] = {}
        for side, length in lengths.items():
            field = LENGTH_FIELDS[side]
            check = experiment.command("check", **{field: length})
            lost = {f"truncated_{side}": f"have {side} that are truncated to"}
            if side == "tokens":
                tokens = {"model": model, "prompt_format": experiment.model.prompt_format}
                check = experiment.command("check", length=length, **tokens)
                lost = {name: f"lost {what} to fit in" for name, what in _LOST.items()}
                lost["too_long"] = "were skipped, since no whole answer fits in"
                self._untold["spelled_special_tokens"] = (
                    "special tokens are spelled in",
                    f"and are trained as plain text. See `{check}`",
                )
            advice = f"Raise {option(field)}, or see more with `{check}`"
            for name, what in lost.items():
                self._untold[name] = "of", f"{what} {length:,} tokens. {advice}"

    def add(self, step: int, totals: Mapping[str, int]) -> None:
        seen = totals["examples"] + totals.get("too_long", 0)
        if seen < _EXAMPLES_FOR_A_SHARE and step < self._latest_step:
            return
        for name in [name for name in self._untold if totals[name]]:
            before, after = self._untold.pop(name)
            log.warn(f"{totals[name]:,} {before} the {seen:,} examples so far {after}.")
