"""An experiment as a value: frozen, comparable, and built without reading any dataset."""

import hashlib
import json
import os
import pickle
import re
import shlex
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeVar

from ..prompts.prompt import Prompt
from ..sources import Source
from ..system.errors import ExperimentError, counted, first_few, option
from ..vocabulary import ModelSpec, VocabularySpec
from ..vocabulary.spec import PromptFormat


@dataclass(frozen=True)
class ExcludedRows:
    """Rows of a training split that give no example."""

    # The fingerprint of the split that the row numbers refer to.
    fingerprint: str
    rows: frozenset[int] = field(repr=False)
    path: str = field(default="", compare=False)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(f"{self.fingerprint}{sorted(self.rows)}".encode()).hexdigest()


@dataclass(unsafe_hash=True)
class EvaluationSide:
    """The datasets of the user's own sheet, each with whether an evaluation mixture takes it.

    All datasets share one, so it takes no part in comparing them, and is pickled only once.
    """

    datasets: tuple[tuple["DatasetSpec", bool], ...] = field(compare=False)
    # Its evaluation splits, which `examples/exclusions.py` opens when it first needs them.
    opened: Any = field(default=None, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_side, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.datasets)


@lru_cache(maxsize=1)
def _unpickled_side(pickled: bytes) -> EvaluationSide:
    return EvaluationSide(pickle.loads(pickled))


@dataclass(frozen=True)
class DatasetSpec:
    name: str
    subset: str | None
    # One of several datasets that share a source, such as a round of ANLI.
    part: str | None
    source: Source
    category: str = ""
    groups: tuple[str, ...] = ()
    train_size: int | None = None
    template_count: int = 0
    # Of all its text tasks. Rates count the rows that any of them keeps.
    prompts: tuple[Prompt, ...] = field(default=(), compare=False)
    left_out: ExcludedRows | None = None
    # If set, its `train` split loses the whole copies of these evaluation rows.
    evaluation: EvaluationSide | None = None
    # Whether a fault that makes its examples wrong stops a read.
    gated: bool = True
    # What is scored of a generated answer, unless its template says.
    extract: str = "auto"
    # The keys of `DatasetDefaults` that no file sets for it.
    defaulted: frozenset[str] = field(default=frozenset(), compare=False)
    # For cards.
    license: str = field(default="", compare=False)
    # The sheet's file and line, for messages.
    place: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return f"<DatasetSpec {self.label}: {counted(self.template_count, 'template')}>"

    @property
    def label(self) -> str:
        return "/".join(filter(None, (self.name, self.subset, self.part)))

    def main_split(self, among: tuple[str, ...] | None = None) -> str:
        """`train`, or else the evaluation split. `among` replaces the source's list of splits."""
        splits = among or self.source.splits()
        return "train" if "train" in splits else self.source.eval_split_among(splits)


def task_name(*words: str | None) -> str:
    """The words joined as seqio allows in a name."""
    return re.sub(r"[^\w.]+", "_", unicodedata.normalize("NFC", "_".join(filter(None, words))))


@dataclass(frozen=True)
class TaskSpec:
    dataset: DatasetSpec
    prompt: Prompt
    vocabulary: VocabularySpec
    # The dataset's own metrics, which take the place of the template's.
    dataset_metrics: tuple[str, ...] = ()
    # True for the rank-classification twin, which has one example per answer choice.
    score_eval: bool = False
    model: ModelSpec = field(default_factory=ModelSpec)
    # Whether the cut ends an encoder's input with EOS. Scoring and training set it.
    input_eos: bool = False

    def __repr__(self) -> str:
        return f"<TaskSpec {self.name}>"

    @property
    def tokens(self) -> VocabularySpec | ModelSpec:
        """The source of its tokenizer: the model if it has one, or else the vocabulary."""
        return self.model if self.model.name else self.vocabulary

    @cached_property
    def name(self) -> str:
        dataset = self.dataset
        name = task_name(dataset.name, dataset.subset, self.prompt.template.name, dataset.part)
        if self.prompt.shots:
            name += f"_{'_'.join(map(str, self.prompt.shot_counts or [self.prompt.shots]))}shot"
        return f"{name}_score_eval" if self.score_eval else name

    @property
    def twin(self) -> "TaskSpec":
        return replace(self, score_eval=True)

    @property
    def is_speech(self) -> bool:
        return self.prompt.speech

    @property
    def base(self) -> "TaskSpec":
        """The text task that this one derives from, or itself."""
        return replace(self, score_eval=False) if self.score_eval else self


# What a mixture's shares and budget count.
Unit = Literal["examples", "tokens", "loss_tokens"]


@dataclass(frozen=True)
class RateRule:
    kind: str = "by_dataset"
    cap: int = 500_000
    temperature: float = 2.0
    # These two are for a unimax that only sets the rates, and does not end the stream.
    budget: int = 0
    max_epochs: float = 1.0
    # Globs of task names, each with the rate that its tasks get in place of the rule's.
    weights: tuple[tuple[str, float], ...] = ()
    # Whether a dataset's size includes the rows that none of its tasks keeps.
    counts_all_rows: bool = False
    # Labels of datasets, with the share that they have together.
    shares: tuple[tuple[tuple[str, ...], float], ...] = ()


# A task's weight, from its dataset's size, the rule, how many of the dataset's tasks are mixed, and
# how many it has.
RATE_WEIGHTS: dict[str, Callable[[int, RateRule, int, int], float]] = {
    "by_dataset": lambda size, rule, mixed, _: min(size, rule.cap) / mixed,
    "t0": lambda size, rule, _, templates: rule.cap // templates if size > rule.cap else size,
    "capped": lambda size, rule, _, templates: min(size, rule.cap) / templates,
    "examples": lambda size, rule, *_: min(size, rule.cap),
    "equal": lambda *_: 1,
    "temperature": lambda size, rule, *_: min(size, rule.cap) ** (1 / rule.temperature),
    # An upper limit: the budget is divided evenly within these limits.
    "unimax": lambda size, rule, *_: size * rule.max_epochs,
}


@dataclass(frozen=True)
class ExcludedTask:
    """A task or dataset of a mixture's groups that is not in the mixture."""

    name: str
    reason: str


@dataclass(frozen=True)
class MixtureSpec:
    name: str
    tasks: tuple[TaskSpec, ...]
    rate: RateRule
    left_out: tuple[ExcludedTask, ...] = ()
    # For a mixture of mixtures, each of them with its weight.
    parts: tuple[tuple["MixtureSpec", float], ...] = ()
    # Whether models are scored on it, and not trained.
    for_evaluation: bool = False
    unit: Unit = "examples"
    # How much of the unit the stream gives before it ends. 0 for no end.
    budget: int = 0
    max_epochs: float | None = None
    # The fraction of the budget at which each phase ends, and its rule. `rate` is the first's.
    phases: tuple[tuple[float, RateRule], ...] = ()

    @property
    def labels(self) -> set[str]:
        return {task.dataset.label for task in self.tasks}

    @property
    def is_designed(self) -> bool:
        """Whether its shares of the examples depend on more than the tasks' rates."""
        return bool(self.budget or self.rate.shares or self.unit != "examples")

    def for_split(self, split: str) -> "MixtureSpec":
        """The budget and the phases are for training. Other splits keep the first phase."""
        return self if split == "train" else replace(self, budget=0, max_epochs=None, phases=())

    def without(self, labels: Collection[str]) -> "MixtureSpec":
        """A share goes to the other datasets of its key, or else to all in proportion."""

        def narrowed(rate: RateRule) -> RateRule:
            shares = ((tuple(x for x in own if x not in labels), n) for own, n in rate.shares)
            return replace(rate, shares=tuple((own, share) for own, share in shares if own))

        gone = sorted(self.labels.intersection(labels))
        return replace(
            self,
            tasks=tuple(task for task in self.tasks if task.dataset.label not in labels),
            rate=narrowed(self.rate),
            left_out=(*self.left_out, *(ExcludedTask(label, "under without") for label in gone)),
            parts=tuple((part.without(labels), weight) for part, weight in self.parts),
            phases=tuple((end, narrowed(rate)) for end, rate in self.phases),
        )

    def in_phases(self) -> list[tuple[float, "MixtureSpec"]]:
        """Where each phase ends, and the mixture during it. There is at least one."""
        return [(end, replace(self, rate=rate)) for end, rate in self.phases or [(1.0, self.rate)]]

    def __repr__(self) -> str:
        tasks, datasets = counted(len(self.tasks), "task"), counted(len(self.labels), "dataset")
        return f"<MixtureSpec {self.name}: {tasks} from {datasets}, rate {self.rate.kind}>"


@dataclass(frozen=True)
class Notice:
    """Something written in an experiment that has no effect."""

    code: str
    subject: str
    message: str


@dataclass(frozen=True)
class Acceptance:
    """An entry of `[accept]`: findings of `check` that the user allows."""

    code: str
    # Matches task or dataset names.
    glob: str
    place: str = field(compare=False)


Spec = TypeVar("Spec", TaskSpec, MixtureSpec)


class ByName(Mapping[str, Spec]):
    """Specs by name. Read-only like `MappingProxyType`, but it pickles and hashes."""

    def __init__(self, specs: Iterable[Spec]) -> None:
        self._specs: dict[str, Spec] = {spec.name: spec for spec in specs}

    def __getitem__(self, name: str) -> Spec:
        return self._specs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def __hash__(self) -> int:
        return hash(frozenset(self._specs))

    def __repr__(self) -> str:
        return f"<{len(self):,} by name: {first_few([*self], 5)}>"


@dataclass(frozen=True)
class Experiment:
    name: str
    vocabulary: VocabularySpec
    datasets: tuple[DatasetSpec, ...]
    tasks: Mapping[str, TaskSpec]
    mixtures: Mapping[str, MixtureSpec]
    notices: tuple[Notice, ...] = field(default=(), compare=False)
    accepted: tuple[Acceptance, ...] = field(default=(), compare=False)
    # The value of `-e` that names this experiment from any folder. Empty if it came from a dict.
    argument: str = field(default="", compare=False)
    model: ModelSpec = field(default_factory=ModelSpec)
    # Whether an encoder's input ends with EOS, in scoring and training. None leaves it open.
    input_eos: bool | None = None
    # For the tasks that a glob selects.
    glob_rate: RateRule = RateRule()
    globs_keep_wrong_prompts: bool = False

    def __repr__(self) -> str:
        sizes = f"{counted(len(self.tasks), 'task')} from {counted(len(self.datasets), 'dataset')}"
        return f"<Experiment {self.name}: {sizes}, mixtures {first_few([*self.mixtures], 5)}>"

    @property
    def text_needs_tokens(self) -> bool:
        """Whether even a read of text needs the model: to fit inputs, or for shares of tokens."""
        units = {mixture.unit for mixture in self.mixtures.values()} - {"examples"}
        return bool(units) or any(task.prompt.fit_length for task in self.tasks.values())

    def command(self, command: str, *names: str, **options: object) -> str:
        """A command about this experiment, for advice. Without a file, it is a call in Python."""
        if self.argument:
            flags = [
                f"--{key.replace('_', '-')} {shlex.quote(str(x))}" for key, x in options.items()
            ]
            start = shlex.join(["promptmix", command, *names])
            return " ".join([start, *flags, "-e", shlex.quote(self.argument)])
        given = [json.dumps(names[0] if len(names) == 1 else names)] if names else []
        keywords = [f"{key}={json.dumps(value)}" for key, value in options.items()]
        return f"promptmix.{command}({', '.join([*given, 'experiment=experiment', *keywords])})"

    def with_vocabulary(self, vocabulary: VocabularySpec) -> "Experiment":
        return self.with_changes(vocabulary=vocabulary, model=replace(self.model, name=""))

    def with_model(
        self, name: str | os.PathLike[str] | None, prompt_format: PromptFormat | None = None
    ) -> "Experiment":
        """Overrides the TOML file's model. None keeps a value; the name "" uses the vocabulary."""
        model = replace(
            self.model,
            name=self.model.name if name is None else os.fspath(name),
            prompt_format=prompt_format or self.model.prompt_format,
        )
        if not model.name and prompt_format not in (None, "seq2seq"):
            raise ExperimentError(
                f"The prompt format {prompt_format} needs a model. Name one with "
                f"{option('model')}, or as model in the experiment's settings."
            )
        return self if model == self.model else self.with_changes(model=model)

    def with_changes(self, **changes: Any) -> "Experiment":
        """A copy with `changes` made to the experiment and to every task."""
        return self._with_tasks((replace(t, **changes) for t in self.tasks.values()), **changes)

    def with_datasets(self, change: Callable[[DatasetSpec], DatasetSpec]) -> "Experiment":
        by_label = {dataset.label: change(dataset) for dataset in self.datasets}
        tasks = (replace(t, dataset=by_label[t.dataset.label]) for t in self.tasks.values())
        return self._with_tasks(tasks, datasets=tuple(by_label.values()))

    def tasks_on_side(self, *, evaluation: bool) -> list[TaskSpec]:
        """The tasks of the evaluation mixtures, or of the training mixtures.

        Mixtures of mixtures are skipped, since their parts are counted already.
        """
        mixtures = (m for m in self.mixtures.values() if m.for_evaluation == evaluation)
        return [task for mixture in mixtures if not mixture.parts for task in mixture.tasks]

    def labels_on_side(self, *, evaluation: bool) -> set[str]:
        return {task.dataset.label for task in self.tasks_on_side(evaluation=evaluation)}

    def _with_tasks(self, changed: Iterable[TaskSpec], **changes: Any) -> "Experiment":
        tasks = ByName(changed)

        def convert(mixture: MixtureSpec) -> MixtureSpec:
            members = tuple(tasks[task.name] for task in mixture.tasks)
            parts = tuple((convert(part), weight) for part, weight in mixture.parts)
            return replace(mixture, tasks=members, parts=parts)

        mixtures = ByName(map(convert, self.mixtures.values()))
        return replace(self, tasks=tasks, mixtures=mixtures, **changes)
