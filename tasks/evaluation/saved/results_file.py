"""`results.json`: the scores in a folder of `eval --out`, and what they were made with."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ...system import migrations
from ...system.checksums import is_sealed, seal, unseal
from ...system.errors import EvaluationError
from ...system.files import LOCAL
from ..metrics.scoring import Scoring
from ..results import Results, TaskResult

FORMAT_VERSION = 2
RESULTS_FILE = "results.json"


@dataclass
class ResultsFile:
    model: str
    # All that an answer depends on, apart from its example.
    setup: dict[str, Any]
    prompt_format: str | None = None
    # These two are by task and split. `data` has digests of all that decides the examples.
    data: dict[str, dict[str, str]] = field(default_factory=dict)
    scoring: dict[str, Scoring] = field(default_factory=dict)
    tasks: list[TaskResult] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "ResultsFile":
        content = path.read_bytes()
        try:
            version = json.loads(content)["format"]
        except (ValueError, KeyError, TypeError, RecursionError):
            version = None
        if version is None and not is_sealed(content) and not migrations.results_checksum(content):
            raise EvaluationError(
                f"{path}: this is not a results file of `promptmix eval`. Name another folder."
            )
        try:
            saved = unseal(content)
            if version == 1:
                saved = migrations.upgrade_results(saved, content)
            elif version != FORMAT_VERSION:
                raise EvaluationError(f"{path}: a newer promptmix wrote format {version}. Upgrade.")
            # msgspec would pass over a misspelt key, and a score that is not a number.
            json.dumps([vars(TaskResult(**task)) for task in saved["tasks"]], allow_nan=False)
            return msgspec.convert(saved, cls)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise EvaluationError(
                f"{path}: the results are damaged. Delete the file and run `promptmix eval` again."
            ) from None

    def write(self, path: Path) -> None:
        content = {"format": FORMAT_VERSION, **vars(self), "datasets": Results(self.tasks).datasets}
        LOCAL.update(path, seal(msgspec.to_builtins(content), indent=1))
