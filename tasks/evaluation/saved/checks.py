"""The checks of `verify` for a folder of `eval --out`."""

from functools import partial
from pathlib import Path

from ...system import migrations
from ...system.checksums import is_sealed
from ...system.errors import EvaluationError
from ...system.files import LOCAL
from ...system.verifying import NO_CHECKSUM, Check, Verdict
from ..results import TaskResult
from .answers import AnswerFile, answers_path
from .results_file import RESULTS_FILE, ResultsFile


def results_checks(folder: Path) -> list[Check]:
    """Of the results file, and of the answers behind each of its scores."""
    file = folder / RESULTS_FILE
    try:
        tasks = [task for task in ResultsFile.read(file).tasks if task.examples]
    except EvaluationError:
        return [Check.known("scores", file, "damaged", "it cannot be read")]
    if is_sealed(content := file.read_bytes()) or migrations.results_checksum(content):
        checks = [Check.known("scores", file, "ok")]
    else:
        checks = [Check.known("scores", file, "unverified", NO_CHECKSUM)]
    for task in tasks:
        path = answers_path(folder, task.name, task.split)
        checks.append(Check(LOCAL.size(path) or 0, partial(_verify_answers, path, task)))
    return checks


def _verify_answers(path: Path, task: TaskResult) -> Verdict:
    return AnswerFile(path).verdict(task)
