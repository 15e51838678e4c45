"""`results.json`: the scores in a folder of `eval --out`, and what they were made with."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from .. import migrations
from ..checksums import checksum
from ..errors import EvaluationError
from ..experiment.specs import TaskSpec
from ..outputs.folder import update_text
from ..verifying import State
from .metrics import metric_names
from .results import Results, TaskResult

FORMAT_VERSION = 2
RESULTS_FILE = "results.json"
# The results file ends with the checksum of all bytes before this.
_ENDING = re.compile(rb',\n "checksum": "([0-9a-f]{16})"\n}\s*\Z')


@dataclass(frozen=True)
class Scoring:
    """What is needed, besides the answers, to score a task again without its experiment."""

    metrics: list[str]
    # The choices, if the template fixes them.
    classes: list[str]

    @classmethod
    def of(cls, task: TaskSpec) -> "Scoring":
        return cls(list(metric_names(task)), list(task.prompt.fixed_choices or ()))


@dataclass
class ResultsFile:
    model: str
    # All that an answer depends on, apart from its example.
    setup: dict[str, Any]
    prompt_format: str | None = None
    # These two are by `task_key`. `data` has a digest of each thing that decides the examples.
    data: dict[str, dict[str, str]] = field(default_factory=dict)
    scoring: dict[str, Scoring] = field(default_factory=dict)
    tasks: list[TaskResult] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "ResultsFile":
        damaged = EvaluationError(
            f"{path}: the results are damaged. Delete the file and run `promptmix eval` again."
        )
        if results_state(content := path.read_bytes()) == "damaged":
            raise damaged
        try:
            saved = json.loads(content, parse_constant=str)  # No score is NaN or infinite.
            version = saved["format"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise EvaluationError(
                f"{path}: this is not a results file of `promptmix eval`. Name another folder."
            ) from None
        if version not in (1, FORMAT_VERSION):
            raise EvaluationError(f"{path}: a newer promptmix wrote format {version}. Upgrade.")
        try:
            saved = migrations.upgrade_results(saved) if version == 1 else saved
            for task in saved["tasks"]:
                TaskResult(**task)  # msgspec would pass over a misspelt key.
            return msgspec.convert(saved, cls)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise damaged from None

    def write(self, path: Path) -> None:
        content = {"format": FORMAT_VERSION, **vars(self), "datasets": Results(self.tasks).datasets}
        start = json.dumps(content, indent=1, default=asdict).removesuffix("\n}")
        update_text(path, f'{start},\n "checksum": "{checksum(start.encode())}"\n}}')


def task_key(task: TaskResult) -> str:
    return f"{task.name}/{task.split}"


def results_state(content: bytes) -> State:
    """The file has no checksum if 0.2.0 wrote it, or if another tool reformatted it."""
    if not (found := _ENDING.search(content)):
        return "unverified"
    return "ok" if found[1].decode() == checksum(content[: found.start()]) else "damaged"
