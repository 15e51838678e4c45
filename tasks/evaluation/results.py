"""Scores by task, and over the prompts of each dataset."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ..system.errors import counted, stopped_tasks
from ..system.results import Table

PER_TOKEN = "accuracy_per_token"
# The row, and which of its answers.
AnswerKey = tuple[int, int]


@dataclass(frozen=True)
class Answer:
    """A model's answer to one example: a score for each choice, or a text."""

    row: int
    prediction: str | None = None
    scores: list[float] | None = None
    # How many tokens each choice's score sums over, where that is known.
    tokens: list[int] | None = None
    truncated: bool = False
    unfinished: bool = False
    # Which of the row's answers it is: the number of the sample, or of the order of its choices.
    repeat: int = 0
    # The prediction without the model's reasoning, if the model has a format for that.
    reply: str | None = None
    # What it scored, if another tool did the scoring.
    metrics: dict[str, float] | None = None

    @property
    def key(self) -> AnswerKey:
        return self.row, self.repeat

    @property
    def text(self) -> str:
        return (self.prediction or "") if self.reply is None else self.reply

    @property
    def scores_per_token(self) -> list[float]:
        pairs = zip(self.scores or (), self.tokens or (), strict=True)
        return [score / count for score, count in pairs]


class Pool(NamedTuple):
    """Identifies the prompts whose scores are summarised by one median."""

    dataset: str
    split: str
    method: str
    metric: str
    shots: int


@dataclass(frozen=True)
class TaskResult:
    name: str
    dataset: str
    split: str
    method: str
    # The number scored, which excludes unlabelled examples and dropped rows.
    examples: int
    # The first is the main one, to which the standard error belongs.
    metrics: dict[str, float]
    standard_error: float | None
    chance: float | None = None
    majority: float | None = None
    unlabelled: int = 0
    no_gold: int = 0
    truncated: int = 0
    unparsable: int = 0
    unfinished: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    fitted: int = 0
    impossible: int = 0
    shots: int = 0
    # The standard error of each metric that is a mean.
    errors: dict[str, float] = field(default_factory=dict)
    # At most one of these is above 1. It is the number of answers to each row.
    samples: int = 1
    orders: int = 1

    @property
    def key(self) -> str:
        return f"{self.name}/{self.split}"

    @property
    def repeats(self) -> int:
        return self.samples * self.orders

    def pool(self, metric: str) -> Pool:
        return Pool(self.dataset, self.split, self.method, metric, self.shots)


@dataclass(frozen=True)
class DatasetResult:
    dataset: str
    split: str
    method: str
    metric: str
    prompts: int
    median: float
    iqr: float
    # The rest are medians over the prompts too.
    standard_error: float | None
    chance: float | None
    majority: float | None
    median_per_token: float | None
    shots: int = 0


@dataclass(frozen=True)
class Results(Table):
    """Scores by task, and over the prompts of each dataset. `to_pandas` has a row for each task."""

    tasks: list[TaskResult] = field(default_factory=list)
    # A task's name to what stopped it.
    failures: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # How the model was asked. The format is None for predictions and for speech.
    prompt_format: str | None = None
    input_eos: bool = False
    is_main_process: bool = True

    @property
    def pools(self) -> dict[Pool, list[TaskResult]]:
        """The scored prompts, pooled by their main metric."""
        pools = defaultdict(list)
        for task in self.tasks:
            if task.metrics:
                pools[task.pool(next(iter(task.metrics)))].append(task)
        return dict(pools)

    @property
    def datasets(self) -> list[DatasetResult]:
        """One for each pool, in the same order."""
        return [_summarise(*each) for each in self.pools.items()]

    def all_errors(self) -> list[str]:
        return stopped_tasks(self.failures.values())

    def summary(self) -> str:
        medians = [f"{each.dataset} {each.metric} {each.median:.1f}" for each in self.datasets[:3]]
        failed = [f"{len(self.failures):,} failed"] if self.failures else []
        scored = counted(len(self.tasks), "task")
        return ", ".join([scored, *failed, *medians, *["..."] * (len(self.datasets) > 3)])

    def payload(self) -> dict[str, Any]:
        failures = [{"name": name, "error": error} for name, error in self.failures.items()]
        asked = {"prompt_format": self.prompt_format, "input_eos": self.input_eos}
        tables = {"tasks": self.tasks, "datasets": self.datasets, "failures": failures}
        return tables | (asked if self.prompt_format else {})

    def records(self) -> list[dict[str, Any]]:
        records = []
        for task in self.tasks:
            fields: dict[str, Any] = asdict(task) | {"dropped": sum(task.dropped.values())}
            first = {name: fields[name] for name in ("name", "split", "examples")}
            errors = {f"{key}_error": error for key, error in fields.pop("errors").items()}
            records.append(first | fields.pop("metrics") | fields | errors)
        return records


def _summarise(pool: Pool, tasks: list[TaskResult]) -> DatasetResult:
    values = [task.metrics[pool.metric] for task in tasks]
    low, _, high = statistics.quantiles(values, method="inclusive") if values[1:] else values * 3
    return DatasetResult(
        **pool._asdict(),
        prompts=len(tasks),
        median=statistics.median(values),
        iqr=high - low,
        standard_error=median_of_known(task.standard_error for task in tasks),
        chance=median_of_known(task.chance for task in tasks),
        majority=median_of_known(task.majority for task in tasks),
        median_per_token=median_of_known(task.metrics.get(PER_TOKEN) for task in tasks),
    )


def median_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
