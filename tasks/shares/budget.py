"""How many examples each task gives in each phase, to meet a mixture's shares and budget."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..experiment.specs import MixtureSpec
from ..system.errors import ExperimentError, first_few
from ..system.randomness import permute, scramble
from .rates import RowCounter, count_rows, divide, task_shares

# A phase may end this much of the budget early, since what it leaves for later ones is approximate.
_SLACK = 0.001
_FITTING_ROUNDS = 500


@dataclass
class Supply:
    """A task's examples, epoch after epoch, and what they cost in the mixture's unit."""

    size: int
    mean: float = 1.0

    def cost(self, draws: int) -> float:
        """Of its first `draws` examples."""
        return draws * self.mean

    def cost_so_far(self, drawn: int, owed: Sequence[int] = ()) -> float:
        """Of `drawn` examples, which are the first ones apart from the draws that are `owed`."""
        return self.cost(drawn + len(owed)) - sum(self.cost(n + 1) - self.cost(n) for n in owed)

    def draws_for(self, cost: float) -> int:
        """The number of examples whose cost is nearest."""
        return math.floor(cost / self.mean + 0.5)

    def most_draws(self, mixture: MixtureSpec, drawn: int = 0) -> int:
        """How far it may go: to `max_epochs`, or else beyond what the whole budget takes."""
        if mixture.max_epochs:
            return max(drawn, math.floor(round(mixture.max_epochs * self.size, 6)))
        return (drawn // self.size + 2 + int(mixture.budget / self.cost(self.size))) * self.size


class TokenSupply(Supply):
    """It adds up the very examples that will be drawn, so a budget holds however lengths vary."""

    def __init__(self, costs: np.ndarray, key: np.ndarray) -> None:
        super().__init__(len(costs), float(costs.mean()))
        self._costs, self._key, self._total = costs, key, int(costs.sum())
        self._last = -1, costs

    def cost(self, draws: int) -> float:
        epoch, within = divmod(draws, self.size)
        return epoch * self._total + (int(self._sums(epoch)[within]) if within else 0)

    def draws_for(self, cost: float) -> int:
        epoch, rest = divmod(round(cost), self._total)
        return epoch * self.size + int(np.abs(self._sums(epoch) - rest).argmin())

    def _sums(self, epoch: int) -> np.ndarray:
        if (last := self._last)[0] != epoch:
            order = shuffled(epoch * self.size + np.arange(self.size), self.size, self._key)
            last = self._last = epoch, np.append(0, self._costs[order].cumsum(dtype=np.int64))
        return last[1]


def shuffled(draws: np.ndarray, sizes: np.ndarray | int, keys: np.ndarray) -> np.ndarray:
    """The example that a task gives at each draw. Every epoch is shuffled anew."""
    epochs, within = np.divmod(draws, sizes)
    return permute(within, sizes, scramble(keys ^ scramble(epochs.astype(np.uint64))))


def example_counts(
    mixture: MixtureSpec,
    supplies: Mapping[str, Supply],
    count: RowCounter = count_rows,
    *,
    start: Mapping[str, tuple[int, Sequence[int]]] | None = None,
    spent: float = 0,
    must_meet: bool = True,
) -> list[dict[str, float]]:
    """For each phase, the examples of each task in `supplies`. Without a budget, only their ratios.

    For a run that was changed, `start` has each task's arguments of `cost_so_far`.
    """
    means = {name: supply.mean for name, supply in supplies.items()}
    if empty := [name for name in means if not means[name]]:
        raise ExperimentError(
            f"{first_few(empty)} has no {mixture.unit} at these lengths, so it can have no share "
            f"of them. Raise the lengths, or exclude it from {mixture.name}."
        )
    shares = [task_shares(phase, count, means) for _, phase in mixture.in_phases()]
    if not mixture.budget:
        return [{name: shares[0][name] / means[name] for name in supplies}]

    start = start or dict.fromkeys(supplies, (0, ()))
    places = {name: start[name][0] for name in supplies}
    used = {name: supply.cost_so_far(*start[name]) for name, supply in supplies.items()}
    most = {name: supply.most_draws(mixture, places[name]) for name, supply in supplies.items()}
    totals = np.array([supply.cost(most[name]) for name, supply in supplies.items()])

    def left() -> np.ndarray:
        return np.asarray(totals - list(used.values()))

    ends = [max(spent, round(end * mixture.budget)) for end, _ in mixture.in_phases()]
    weights = np.array([[own[name] for name in supplies] for own in shares])
    available = spent + left() @ weights.any(axis=0)
    wanted = _fit(weights, np.diff(ends, prepend=spent), left())
    phases = []
    for number, (end, (_, phase)) in enumerate(zip(ends, mixture.in_phases(), strict=True), 1):
        limits = (left() - wanted[number:].sum(axis=0).round()).clip(0).tolist()
        amounts = _fill(
            phase, end - spent, shares[number - 1], dict(zip(supplies, limits, strict=True))
        )
        slack = _SLACK * mixture.budget + len(supplies) if number < len(ends) else 0.5
        if must_meet and spent + sum(amounts.values()) < end - slack:
            raise _unmet(mixture, available, number)
        counts, target = dict.fromkeys(supplies, 0.0), spent
        # What one task is rounded by is made up by the next, whose examples are shorter.
        for name in sorted(amounts, key=lambda name: -means[name]):
            target += amounts[name]
            reached = min(supplies[name].draws_for(max(0, used[name] + target - spent)), most[name])
            if reached > places[name]:
                cost = supplies[name].cost(reached)
                counts[name], spent = reached - places[name], spent + cost - used[name]
                places[name], used[name] = reached, cost
        phases.append(counts)
    return phases


def _fit(weights: np.ndarray, sizes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Amounts by phase and task, with each phase at its size and each task within its limit.

    A task that is over its limit is scaled down in all phases alike, again and again (iterative
    proportional fitting). So an early phase does not use up what a later one is meant to have.
    """
    scales, tiny = np.ones(len(limits)), 1e-100
    for _ in range(_FITTING_ROUNDS):
        amounts = weights * scales
        amounts *= (sizes / amounts.sum(axis=1).clip(tiny))[:, None]
        scales = (scales * limits / amounts.sum(axis=0).clip(tiny)).clip(tiny, 1)
    return np.asarray(amounts)


def _fill(
    phase: MixtureSpec, size: float, shares: Mapping[str, float], limits: Mapping[str, float]
) -> dict[str, float]:
    """What a task cannot give goes to its dataset, then to its key of `shares`, then to all."""
    keys = {label: own[0] for own, _ in phase.rate.shares for label in own}
    labels = {task.name: task.dataset.label for task in phase.tasks}
    paths = {name: (keys.get(labels[name]), labels[name], name) for name in limits if shares[name]}

    def fill(amount: float, names: Sequence[str], depth: int) -> dict[str, float]:
        if depth == len(paths[names[0]]):
            return {names[0]: amount}
        groups = defaultdict(list)
        for name in names:
            groups[paths[name][depth]].append(name)
        sums = [
            {key: sum(by[n] for n in own) for key, own in groups.items()} for by in (shares, limits)
        ]
        parts = (fill(part, groups[key], depth + 1) for key, part in divide(amount, *sums).items())
        return {name: each for part in parts for name, each in part.items() if each > 0}

    return fill(size, list(paths), 0)


def _unmet(mixture: MixtureSpec, available: float, phase: int) -> ExperimentError:
    cause = f"its tasks give only {available:,.0f}"
    if available >= mixture.budget:
        cause = f"the tasks of phase {phase} give too few"
    return ExperimentError(
        f"{mixture.name} cannot meet its budget of {mixture.budget:,} "
        f"{mixture.unit.replace('_', ' ')}: with max_epochs = {mixture.max_epochs:g}, {cause}. "
        "Lower the budget, raise max_epochs or add data."
    )
