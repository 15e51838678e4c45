"""The checks of `verify` for a folder of `eval --out`."""

from functools import partial
from pathlib import Path

from ..errors import EvaluationError
from ..files import LOCAL
from ..verifying import NO_CHECKSUM, Check, Verdict
from .answer_files import answers_path, read_lines
from .results_file import RESULTS_FILE, ResultsFile, results_state


def results_checks(folder: Path) -> list[Check]:
    """Of the results file, and of the answers behind each of its scores."""
    file = folder / RESULTS_FILE
    try:
        tasks = [task for task in ResultsFile.read(file).tasks if task.examples]
    except EvaluationError:
        return [Check.known("scores", file, "damaged", "it cannot be read")]
    answers = [(x.name, answers_path(folder, x.name, x.split), x.examples) for x in tasks]
    state = results_state(file.read_bytes())
    return [
        Check.known("scores", file, state, NO_CHECKSUM * (state != "ok")),
        *(Check(LOCAL.size(each[1]) or 0, partial(_verify_answers, *each)) for each in answers),
    ]


def _verify_answers(name: str, path: Path, scored: int) -> Verdict:
    if not path.is_file():
        return Verdict(name, str(path), "missing")
    rows, unverified = set(), False
    for number, (line, saved) in enumerate(read_lines(path), 1):
        if saved:
            rows.add(saved.answer.row)
            unverified |= not saved.has_checksum
        elif line.endswith(b"\n"):
            return Verdict(name, str(path), "damaged", f"line {number:,}")
    if len(rows) < scored:
        return Verdict(name, str(path), "damaged", f"{len(rows):,} of {scored:,} answers")
    return Verdict(name, str(path), "unverified" if unverified else "ok", NO_CHECKSUM * unverified)
