"""The checks of `verify` for a folder of `eval --out`."""

from functools import partial
from pathlib import Path

from ..checksums import Verdict
from ..errors import EvaluationError
from ..outputs.checking import Check, size_of
from .answer_files import read_lines
from .saved_run import RESULTS_FILE, read_results, results_state
from .saved_scores import answers_path

_NO_CHECKSUM = "written without a checksum"


def results_checks(folder: Path) -> list[Check]:
    """Of the results file, and of the answers behind each of its scores."""
    file = folder / RESULTS_FILE
    try:
        tasks = [(x["name"], x["split"], int(x["examples"])) for x in read_results(file)["tasks"]]
        answers = [(name, answers_path(folder, name, split), n) for name, split, n in tasks if n]
    except (EvaluationError, ValueError, KeyError, TypeError):
        return [Check.known(Verdict("scores", str(file), "damaged", "it cannot be read"))]
    state = results_state(file.read_bytes())
    return [
        Check.known(Verdict("scores", str(file), state, _NO_CHECKSUM * (state != "ok"))),
        *(Check(size_of(each[1]), partial(_verify_answers, *each)) for each in answers),
    ]


def _verify_answers(name: str, path: Path, scored: int) -> Verdict:
    if not path.is_file():
        return Verdict(name, str(path), "missing")
    rows, unverified = set(), False
    for number, (line, saved) in enumerate(read_lines(path), 1):
        if saved:
            rows.add(saved.answer.row)
            unverified |= saved.is_old
        elif line.endswith(b"\n"):
            return Verdict(name, str(path), "damaged", f"line {number:,}")
    if len(rows) < scored:
        return Verdict(name, str(path), "damaged", f"{len(rows):,} of {scored:,} answers")
    return Verdict(name, str(path), "unverified" if unverified else "ok", _NO_CHECKSUM * unverified)
