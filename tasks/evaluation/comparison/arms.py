"""An arm is one way to train or run a model. Its runs differ only in their seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from ...errors import EvaluationError
from .runs import Run, read_run, results_file


@dataclass(frozen=True)
class Arm:
    name: str
    runs: list[Run]


def read_arms(folders: dict[str, list[Path]]) -> list[Arm]:
    """`folders` maps each arm's name to the folders of its runs."""
    owners: dict[Path, str] = {}
    for name, paths in folders.items():
        for path in paths:
            if (file := results_file(path).resolve()) in owners:
                other = owners[file]
                where = f"in the arm {name!r}" if other == name else f"in {other!r} and {name!r}"
                raise EvaluationError(
                    f"{path} is given twice, {where}. Name each run once, since each counts as "
                    "a seed of its own."
                )
            owners[file] = name
    return [Arm(name, list(map(read_run, paths))) for name, paths in folders.items()]


def cautions(arms: Sequence[Arm]) -> Iterator[str]:
    """Warnings for arms whose runs do not measure seed noise properly."""
    if single := [repr(arm.name) for arm in arms if len(arm.runs) == 1]:
        yield (
            f"Seed noise is not covered for {' and '.join(single)}: with one run, an interval "
            "covers only the choice of examples. Give each arm three runs or more."
        )
    for arm in arms:
        for one, other in combinations(arm.runs, 2):
            pair = f"{one.folder} and {other.folder}, in the arm {arm.name!r},"
            first, second = one.file.setup, other.file.setup
            shared = (first.keys() & second.keys()) - {"model"}
            if changed := sorted(key for key in shared if first[key] != second[key]):
                yield f"{pair} differ in {' and '.join(changed)}, which counts as seed noise."
            elif (first, one.file.data) == (second, other.file.data):
                yield f"{pair} hold the same answers, so the seed noise is understated."
