"""`promptmix.plan`."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from ..examples.limits import default_limits, given_limits, prompt_format_of
from ..experiment.loading import ExperimentLike
from ..experiment.selection import select_mixture
from ..experiment.specs import Experiment
from ..shares.copies import count_copies, without_downloads
from ..shares.plan import Plan, Total, is_here, plan_mixture, totals
from ..system.errors import UsageError, VocabularyError, counted, option
from ..system.option_types import PathLike, Positive
from ..system.results import Table
from ..vocabulary.spec import PromptFormat
from .command import command, open_experiment

if TYPE_CHECKING:
    from ..mixing.padding import PaddingEstimate


@dataclass(frozen=True)
class Overview(Table):
    """An experiment's mixtures."""

    experiment: Experiment

    def summary(self) -> str:
        own = self.experiment
        tokens = (
            f"model {own.model.name}" if own.model.name else f"vocabulary {own.vocabulary.name}"
        )
        return (
            f"{own.name}: {counted(len(own.tasks), 'task')} from "
            f"{counted(len(own.datasets), 'dataset')}, {tokens}"
        )

    def payload(self) -> dict[str, Any]:
        own = self.experiment
        members = {name: [task.name for task in m.tasks] for name, m in own.mixtures.items()}
        return {"tasks": list(own.tasks), "mixtures": members, "notices": own.notices}

    def records(self) -> list[dict[str, Any]]:
        return [
            {"mixture": name, "tasks": len(x.tasks), "datasets": len(x.labels), "rate": x.rate.kind}
            for name, x in self.experiment.mixtures.items()
        ]


@dataclass(frozen=True)
class MixturePlan(Plan, Table):
    """A mixture's rates and shares, with the estimates that were asked for."""

    padding: "PaddingEstimate | None" = None
    # How many examples the tokens are estimated from: 0 if all were measured, None if none.
    sampled: int | None = None
    # Whose tokens those are, and the lengths that examples were cut to.
    model: str = ""
    prompt_format: str = ""
    lengths: dict[str, int] = field(default_factory=dict)
    # By dataset, how many training rows are left out as copies.
    evaluation_copies: dict[str, int] = field(default_factory=dict)

    def summary(self) -> str:
        return f"{self.mixture}: {counted(len(self.tasks), 'task')}, {self.rule}"

    def records(self) -> list[dict[str, Any]]:
        keys = ["name", "dataset", "category", "rate", "share"]
        keys += ["epochs", "at_least"] if self.examples else []
        keys += [each.name for each in fields(Total) if "token" in each.name and self.prompt_format]
        return [{key: getattr(task, key) for key in keys} for task in self.tasks]


@dataclass(frozen=True)
class ShareDifference:
    """A task, dataset or category in two mixtures. A mixture that lacks it counts 0 tasks."""

    name: str
    tasks: int
    against_tasks: int
    share: float
    against_share: float
    # The share less the other mixture's.
    difference: float


@dataclass(frozen=True)
class PlanComparison(Table):
    """How the shares of one mixture differ from those of another."""

    mixture: str
    against: str
    rule: str
    against_rule: str
    # Each list has the largest difference first.
    tasks: list[ShareDifference]
    datasets: list[ShareDifference]
    categories: list[ShareDifference]
    notes: list[str]

    @property
    def changed(self) -> list[ShareDifference]:
        return [x for x in self.tasks if x.difference or x.tasks != x.against_tasks]

    def summary(self) -> str:
        differing = f"{len(self.changed):,} of {counted(len(self.tasks), 'task')} differ"
        return f"{self.mixture} against {self.against}: {differing}"

    def records(self) -> list[dict[str, Any]]:
        return [dict(vars(task)) for task in self.tasks]


@command
def plan(
    name: str | None = None,
    experiment: ExperimentLike | None = None,
    *,
    against: str | None = None,
    examples: Positive | None = None,
    padding: bool = False,
    model: PathLike | None = None,
    prompt_format: PromptFormat | None = None,
    inputs_length: Positive | None = None,
    targets_length: Positive | None = None,
    length: Positive | None = None,
) -> Overview | MixturePlan | PlanComparison:
    """What each dataset and task gives to a mixture, by phase, and what the mixture leaves out.

    It downloads no dataset, except to measure tokens or `padding`.

    Args:
        name: A mixture, a task or a glob. [default: list the mixtures]
        experiment: Anything that `load` takes. [default: as on the command line]
        against: Show how the shares differ from this mixture's.
        examples: Show each task's epochs in a run of this many examples.
        padding: Pack a sample in rows of several lengths, and recommend one for `train`.
        model: Add each task's share of this model's tokens, from a sample: a name on the Hugging
            Face Hub, or a folder. [default: the experiment's model, or else its vocabulary]
        prompt_format: How text becomes the model's tokens. [default: what suits the model]
        inputs_length: Encoder-decoder: the input tokens that you will train with. [default: 1024]
        targets_length: Encoder-decoder: the target tokens. [default: 256]
        length: Decoder-only: the tokens of a whole example. [default: 2048, or the model's
            positions if fewer]
    """
    loaded = open_experiment(experiment)
    lengths = {"inputs_length": inputs_length, "targets_length": targets_length, "length": length}
    tokens = {"model": model, "prompt_format": prompt_format, **lengths}
    estimates = {"examples": examples, "padding": padding, **tokens}
    asked = [key for key, value in estimates.items() if value]
    if name is None:
        if asked or against:
            raise UsageError(f"{option([*asked, 'against'][0])} needs a mixture. Name one.")
        return Overview(loaded)
    loaded, notes = without_downloads(loaded)
    if against:
        if asked:
            raise UsageError(f"{option(asked[0])} cannot be used with {option('against')}.")
        return _compare(*(plan_mixture(select_mixture(loaded, each)) for each in (name, against)))

    loaded = loaded.with_model(model, prompt_format)
    mixture = select_mixture(loaded, name)
    limits = default_limits(loaded.model) | given_limits(loaded.model, **lengths)
    more: dict[str, Any] = {"lengths": limits}
    means, is_needed = None, loaded.model.name or mixture.unit != "examples"
    if is_needed or (mixture.is_designed and all(is_here(task.dataset) for task in mixture.tasks)):
        from ..shares.tokens import mean_tokens

        # Shares of examples can be planned on a machine that lacks the vocabulary.
        with suppress(*() if is_needed else (VocabularyError,)):
            means = mean_tokens(mixture, limits)
            more |= {"model": loaded.model.name, "prompt_format": prompt_format_of(loaded.model)}
            more["sampled"] = means.sampled
    if padding:
        from ..mixing.order import MixtureOrder
        from ..mixing.padding import estimate_padding

        order = MixtureOrder.open(loaded, mixture, "train", 0, gated=False).cut_to(limits)
        more["padding"] = estimate_padding(order, limits)
    planned, copies = plan_mixture(mixture, examples, means), count_copies(mixture)
    planned.notes.extend(notes)
    planned.notes.extend(
        f"{label} leaves out {counted(count, 'row')}, as whole copies of evaluation rows."
        for label, count in copies.items()
    )
    return MixturePlan(**vars(planned), **more, evaluation_copies=copies)


def _compare(ours: Plan, against: Plan) -> PlanComparison:
    return PlanComparison(
        mixture=ours.mixture,
        against=against.mixture,
        rule=ours.rule,
        against_rule=against.rule,
        tasks=_differences(totals(ours.tasks, "name"), totals(against.tasks, "name")),
        datasets=_differences(ours.datasets, against.datasets),
        categories=_differences(ours.categories, against.categories),
        notes=list(dict.fromkeys(ours.notes + against.notes)),
    )


def _differences(own: Sequence[Total], against: Sequence[Total]) -> list[ShareDifference]:
    ours, theirs = ({total.name: total for total in side} for side in (own, against))
    absent, found = Total(name="", tasks=0, rate=0.0, share=0.0), []
    for name in ours | theirs:
        one, other = ours.get(name, absent), theirs.get(name, absent)
        # Equal shares may differ by rounding error when they are sums over different tasks.
        change = 0.0 if math.isclose(one.share, other.share) else one.share - other.share
        found.append(ShareDifference(name, one.tasks, other.tasks, one.share, other.share, change))
    return sorted(found, key=lambda each: -abs(each.difference))
