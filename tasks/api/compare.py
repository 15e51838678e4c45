"""`promptmix.compare`."""

from collections.abc import Mapping, Sequence

from ..evaluation.comparison.differences import ArmComparison, compare_arms
from ..evaluation.comparison.runs import read_arms
from ..system.errors import UsageError
from ..system.option_types import PathLike, paths_of
from .command import command


@command
def compare(
    arms: Mapping[str, PathLike | Sequence[PathLike]], *, metric: str | None = None
) -> ArmComparison:
    """Says whether saved scores differ by more than chance. It runs no model.

    Args:
        arms: Each arm's name, with the folder that `evaluate` saved for each of its seeds, or
            lm-evaluation-harness with --log_samples. The first arm is the baseline.
        metric: The one to compare by, such as f1 or pass@8. [default: each task's main one]

    Returns:
        For each dataset and for their mean, each arm's difference from the baseline, with a 95%
        interval and a p-value. A dataset that cannot be compared is in `failures`.
    """
    folders = {name: paths_of(given) for name, given in arms.items()}
    if len(folders) < 2 or not all(folders.values()):
        raise UsageError("Give two arms or more, each with the folders of its runs.")
    return compare_arms(read_arms(folders), metric)
