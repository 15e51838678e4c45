"""Reads a folder that lm-evaluation-harness wrote with `--log_samples`."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from ...examples.fingerprints import digest
from ...system.errors import EvaluationError, first_few
from ..metrics import Truth
from ..metrics.measurement import mean
from ..metrics.scoring import Scoring
from ..results import Answer, AnswerKey, TaskResult
from ..saved.answers import SavedAnswer
from ..saved.results_file import ResultsFile

_RESULTS = "results_*.json"
_METHOD = "lm-eval"


def harness_files(path: Path) -> list[Path]:
    """Its results files, oldest first. It puts them in a folder named after the model."""
    if path.is_file():
        return [path] if path.match(_RESULTS) else []
    return sorted(path.glob(_RESULTS)) or sorted(path.glob(f"*/{_RESULTS}"))


class HarnessResults:
    """If a task was run several times, the last counts."""

    def __init__(self, paths: list[Path]) -> None:
        self.file, self._left_out = ResultsFile("", {}), list[str]()
        self.answers: dict[str, dict[AnswerKey, SavedAnswer]] = {}
        if len(folders := sorted({str(path.parent) for path in paths})) > 1:
            raise EvaluationError(f"These hold a model each: {first_few(folders)}. Name one.")
        for path in reversed(paths):
            try:
                self._read(path)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise EvaluationError(
                    f"{path}: this, or a file of samples beside it, is not as "
                    f"lm-evaluation-harness writes it ({error!r:.80}). Run it again."
                ) from None
        warning = (
            f"{paths[0].parent}: left out {first_few(self._left_out)}. Only a mean of its samples' "
            "scores from 0 to 1, of which higher is better, can be compared."
        )
        self.warnings = [warning] if self._left_out else []

    def _read(self, path: Path) -> None:
        saved = json.loads(path.read_bytes())
        self.file.model = self.file.model or saved.get("model_name") or path.parent.name
        for name, config in saved["configs"].items():
            if name in self.answers:
                continue
            samples = path.with_name(f"samples_{name}{path.stem.removeprefix('results')}.jsonl")
            if not samples.is_file():
                raise EvaluationError(f"{samples} is missing. Run lm_eval with --log_samples.")
            self._add(name, config, saved, samples)

    def _add(self, name: str, config: dict[str, Any], saved: dict[str, Any], path: Path) -> None:
        values, documents = defaultdict[str, dict[int, Any]](dict), dict[int, str]()
        with path.open("rb") as lines:
            for line in map(json.loads, lines):
                documents[line["doc_id"]] = line["doc_hash"] + line["target_hash"]
                for metric in line["metrics"]:
                    values[f"{metric},{line['filter']}"][line["doc_id"]] = line[metric]
        scores, higher = saved["results"][name], saved["higher_is_better"][name]
        # The file lists the metrics in the task's order, which has the main one first.
        kept = {
            key.removesuffix(",none"): own
            for key in scores
            if (own := values.get(key)) and own.keys() == documents.keys()
            if higher.get(key.partition(",")[0]) and _is_mean_of_shares(scores[key], own)
        }
        lost = (key.removesuffix(",none") for key in values)
        self._left_out += [f"{key} of {name}" for key in lost if key not in kept]
        self.answers[name] = {
            (row, 0): SavedAnswer(
                Answer(row, metrics={key: kept[key][row] for key in kept}), Truth((text,)), text
            )
            for row, text in documents.items()
        }
        if not kept:
            return
        measured = {key: mean(list(own.values())) for key, own in kept.items()}
        task = TaskResult(
            name=name,
            dataset=name,
            split=config.get("test_split") or config["validation_split"],
            method=_METHOD,
            examples=len(documents),
            metrics={key: score.value for key, score in measured.items()},
            standard_error=measured[next(iter(kept))].error,
            shots=saved["n-shot"].get(name) or 0,
            errors={key: score.error for key, score in measured.items() if score.error is not None},
        )
        self.file.tasks.append(task)
        self.file.scoring[task.key] = Scoring(list(kept), [])
        self.file.data[task.key] = {"data": digest(kept)}


def _is_mean_of_shares(score: object, values: dict[int, Any]) -> bool:
    """Not so for F1, BLEU or perplexity, nor if the file has lost lines."""
    if not all(isinstance(each, int | float) and 0 <= each <= 1 for each in values.values()):
        return False
    mean = math.fsum(values.values()) / len(values)
    return isinstance(score, int | float) and math.isclose(score, mean, abs_tol=1e-6)
