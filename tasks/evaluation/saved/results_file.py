"""`results.json`: the scores in a folder of `eval --out`, and what they were made with."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ...system import migrations
from ...system.checksums import seal, unseal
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
        try:
            saved = unseal(content := path.read_bytes())
            version = saved["format"]
            if version == 1:
                saved = migrations.upgrade_results(saved, content)
            elif version != FORMAT_VERSION:
                raise EvaluationError(f"{path}: a newer promptmix wrote format {version}. Upgrade.")
            # msgspec would pass over a misspelt key, and a score that is not a number.
            json.dumps([vars(TaskResult(**task)) for task in saved["tasks"]], allow_nan=False)
            return msgspec.convert(saved, cls)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise EvaluationError(
                f"{path}: the results are damaged, or `promptmix eval` did not write them. Move "
                "the file away and run it again, or name another folder."
            ) from None

    def write(self, path: Path) -> None:
        content = {"format": FORMAT_VERSION, **vars(self), "datasets": Results(self.tasks).datasets}
        LOCAL.update(path, seal(msgspec.to_builtins(content), indent=1))
