"""The checks of `verify` for a folder of `eval --out`."""

from functools import partial
from pathlib import Path

from ... import migrations
from ...checksums import is_sealed
from ...errors import EvaluationError
from ...files import LOCAL
from ...verifying import NO_CHECKSUM, Check, Verdict
from .answers import AnswerFile, answers_path
from .results_file import RESULTS_FILE, ResultsFile


def results_checks(folder: Path) -> list[Check]:
    """Of the results file, and of the answers behind each of its scores."""
    file = folder / RESULTS_FILE
    try:
        tasks = [task for task in ResultsFile.read(file).tasks if task.examples]
    except EvaluationError:
        return [Check.known("scores", file, "damaged", "it cannot be read")]
    answers = [(x.name, answers_path(folder, x.name, x.split), x.examples) for x in tasks]
    content = file.read_bytes()
    if is_sealed(content) or migrations.results_checksum(content):
        scores = Check.known("scores", file, "ok")
    else:
        scores = Check.known("scores", file, "unverified", NO_CHECKSUM)
    return [
        scores,
        *(Check(LOCAL.size(each[1]) or 0, partial(_verify_answers, *each)) for each in answers),
    ]


def _verify_answers(name: str, path: Path, scored: int) -> Verdict:
    if not path.is_file():
        return Verdict(name, str(path), "missing")
    found = AnswerFile.read(path)
    if problem := found.problem(scored):
        return Verdict(name, str(path), "damaged", problem)
    if not all(saved.has_checksum for saved in found.answers.values()):
        return Verdict(name, str(path), "unverified", NO_CHECKSUM)
    return Verdict(name, str(path), "ok")
