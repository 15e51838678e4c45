"""A mixture as one long sequence of examples, any part of which can be found directly."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from ..checks.gate import pass_gate
from ..examples.fingerprints import digest, recipe
from ..examples.kinds.base import Format
from ..examples.planner import TaskSplit, open_splits
from ..experiment.specs import Experiment, MixtureSpec, RateRule
from ..shares.budget import Supply, TokenSupply, example_counts, shuffled
from ..shares.rates import drawable_tasks, task_shares
from ..shares.tokens import token_costs
from ..sources.arrow.reader import equal_runs
from ..store.contents import Clips
from ..store.stored_split import find_stored
from ..system import log
from ..system.errors import ExperimentError, first_few, option
from ..system.randomness import derive_key
from .failing_rows import advising_to_skip, costs_with_stand_ins, try_rows
from .interleaving import BLOCK, Interleaving
from .member import Member, open_members
from .saved_position import Change, Identity, Phase, TaskPlace

# Shares become whole numbers of this many parts, so that all later arithmetic is exact.
_PARTS = 2**48
_TRIED_ROWS = 256
_NONE = np.zeros(0, np.int64)


class MixtureOrder:
    """A series of phases, in each of which every task goes on from where the last one left it.

    Positions count from the order's own start, which is the last `Change` if there was one.
    """

    # What `open` was given.
    experiment: Experiment

    def __init__(
        self,
        members: Sequence[Member],
        shares: Sequence[float],
        seed: int,
        epochs: int | None,
        *,
        mixture: MixtureSpec = MixtureSpec("", (), RateRule()),  # noqa: B008 (it is frozen)
        text_only: bool = False,
        skip_failing_rows: bool = False,
        runs: Sequence[range] | None = None,
        shuffled: bool = True,
    ) -> None:
        """`runs` has the range of examples to draw from for each member. The default is all.

        A `mixture` with a budget or a unit of tokens takes the place of `shares`. Unless
        `shuffled`, each member gives its examples in their own order.
        """
        self.members, self.names = tuple(members), [member.task.name for member in members]
        self.seed, self.split, self.epoch_count = seed, members[0].lazy.name, epochs and int(epochs)
        self.mixture, self.text_only, self.skips_failing_rows = (
            mixture,
            text_only,
            skip_failing_rows,
        )
        # Set in all but one of the processes that read the same examples.
        self.is_quiet = False
        self._warned: set[int] = set()
        self._shuffled = shuffled
        self.sizes = np.array([len(member.split) for member in members])
        self._runs = runs or [range(size) for size in self.sizes]
        self._firsts, self._counts = np.array([(run.start, len(run)) for run in self._runs]).T
        # To end together, the tasks have to be drawn by their sizes.
        self._weights = self._counts.tolist() if epochs else _whole_numbers(shares)
        self._keys = np.array([derive_key("examples", seed, n) for n in self.names], np.uint64)
        self._limits: Mapping[str, int] = {}
        self.change: Change | None = None

    @classmethod
    def open(
        cls,
        experiment: Experiment,
        mixture: MixtureSpec,
        split: str,
        seed: int,
        epochs: int | None = None,
        *,
        text_only: bool = False,
        skip_failing_rows: bool = False,
        gated: bool = True,
    ) -> "MixtureOrder":
        """Skips tasks with no examples, and logs a warning. A mere estimate is not `gated`."""
        mixture = mixture.for_split(split)
        if epochs is not None:
            _check_epochs(mixture, epochs)
        if idle := [item.name for item in mixture.left_out if item.reason == "no templates"]:
            log.warn(
                f"{mixture.name} gets no example from {len(idle)} of its datasets, which have no "
                f"templates: {first_few(idle)}. `{experiment.command('plan', mixture.name)}` tells "
                "more."
            )
        # By name, so that the order of a sheet's rows does not matter.
        opened = open_splits(tasks := drawable_tasks(mixture), split)
        if gated:  # Before rows are counted: a fault that drops them all would make a rate of 0.
            pass_gate(experiment, [each.lazy for each in opened.splits], text_only=text_only)
        by_phase = [task_shares(phase) for _, phase in mixture.in_phases()]
        shares = {name: sum(own[name] for own in by_phase) for name in by_phase[0]}
        tasks = [task for task in tasks if shares[task.name]]
        opened.splits = [each for each in opened.splits if shares[each.task.name]]
        # Finding a stored split needs the vocabulary, which a text-only stream must not load.
        found = open_members(opened, use_store=not text_only)
        if not skip_failing_rows:
            with advising_to_skip():
                try_rows(found, 0)
        members = [member for member in found if len(member.split)]
        labels = {member.task.dataset.label for member in members}
        keys = (key for _, phase in mixture.in_phases() for key in phase.rate.shares)
        lacking = [own[0] for own, share in keys if share and labels.isdisjoint(own)]
        if not members or (lacking and split == "train"):
            raise ExperimentError(
                f"{mixture.name} has no example in the split {split!r}"
                f"{f' for the share of {lacking[0]}' if members else ''}. "
                f"`{experiment.command('check', mixture.name)}` shows why."
            )
        left_out = {
            "have rate 0": [name for name, share in shares.items() if not share],
            "have no such split": sorted({t.name for t in tasks} - {m.task.name for m in found}),
            "have no example there": [m.task.name for m in found if not len(m.split)],
        }
        for reason, names in left_out.items():
            if names:
                log.warn(
                    f"{mixture.name}, split {split}, leaves out {len(names)} tasks that {reason}, "
                    f"such as {names[0]}."
                )
        order = cls(
            members,
            [shares[member.task.name] for member in members],
            seed,
            epochs,
            mixture=mixture,
            text_only=text_only,
            skip_failing_rows=skip_failing_rows,
        )
        order.experiment = experiment
        return order

    def reopen(self, experiment: Experiment, mixture: MixtureSpec) -> "MixtureOrder":
        """The order of another mixture, with the same options, to measure and not to train on."""
        if mixture == self.mixture:
            return self.continued(None)
        return self.open(
            experiment,
            mixture,
            self.split,
            self.seed,
            self.epoch_count,
            text_only=self.text_only,
            skip_failing_rows=self.skips_failing_rows,
            gated=False,
        )

    def of_first(self, counts: Sequence[int]) -> Self:
        """This order of whole epochs, over only the first examples of each task."""
        order = self.continued(None)
        order._runs, order._counts = [*map(range, counts)], np.array(counts)
        order._weights = list(counts)
        return order

    def cut_to(self, limits: Mapping[str, int]) -> Self:
        """This order for examples that are cut to `limits`, which changes their tokens."""
        order = self.continued(self.change)
        order._limits = limits
        vars(order).pop("_supplies", None)
        return order

    def continued(self, change: Change | None) -> Self:
        """This mixture from `change` on, or with None from its very start.

        If no task or share changed, the examples are those that an unbroken stream would give.
        """
        order = copy.copy(self)
        order.change = change
        for name in ("_places", "phases", "_interleavings"):
            vars(order).pop(name, None)
        if change:  # It then holds where tasks start anew, which depends on this mixture.
            places = dict(zip(self.names, order._places, strict=True))
            order.change = replace(change, tasks=change.tasks | places)
        return order

    def change_at(self, place: int, position: int, waiting: np.ndarray = _NONE) -> Change:
        """Where every task stands once all before `position` is given, except `waiting`."""
        start, interleaving, shifts = self._interleavings[self._phases_at(position)]
        drawn = interleaving.drawn(position - start) + shifts
        members, draws = self._draws(np.sort(waiting))
        before, tasks, cost = self.change or Change(), {}, 0.0
        for member, (name, first) in enumerate(zip(self.names, self._places, strict=True)):
            owed = draws[members == member].tolist()
            count, still_owed = int(drawn[member]), first.owed[drawn[member] - first.drawn :]
            tasks[name] = replace(first, drawn=count - len(owed), owed=[*owed, *still_owed])
            supply = self._supplies[name]
            cost += supply.cost_so_far(tasks[name].drawn, tasks[name].owed)
            cost -= supply.cost_so_far(first.drawn, first.owed)
        unit = self.mixture.unit
        spent: dict[str, int] = (
            {unit: before.spent[unit] + round(cost)} if unit in before.spent else {}
        )
        spent["examples"] = before.position + position - len(waiting)
        # A task that has left the mixture keeps its place, in case it comes back.
        return Change(place, spent, before.tasks | tasks)

    @cached_property
    def phases(self) -> list[Phase]:
        """Those that are left. In a unit of tokens, this waits for the index of lengths."""
        mixture, change = self.mixture, self.change or Change()
        drawn = self._first_draws()
        if self.epoch_count:
            end = self.epoch_count * sum(self._weights)
            left = (self.epoch_count * self._counts - drawn).clip(0).tolist()
            unbroken = Interleaving(self._weights, self.seed, end)
            if change.position <= end and (unbroken.drawn(change.position) == drawn).all():
                return [Phase(self._weights, sum(left), change.position)]
            # To end together, the tasks have to be drawn by what they have left.
            return [Phase(left, sum(left))]
        if not mixture.is_designed:
            return [Phase(self._weights, None, change.position)]
        if mixture.budget and mixture.unit not in change.spent:
            raise ExperimentError(
                f"The run so far was not counted in {mixture.unit}, so {mixture.name} cannot tell "
                "how much of its budget is spent. Keep the unit, or start a new run."
            )
        counts = example_counts(
            mixture,
            self._supplies,
            start={n: (x.drawn, x.owed) for n, x in zip(self.names, self._places, strict=True)},
            spent=change.spent.get(mixture.unit, 0),
            # A part of the examples may fall a little short where the whole does not.
            must_meet=bool((self._counts == self.sizes).all()),
        )
        if not mixture.budget:
            return [Phase(_whole_numbers([*counts[0].values()]), None, change.position)]
        phases = [Phase([*map(int, own.values())], int(sum(own.values()))) for own in counts]
        return [phase for phase in phases if phase.length] or phases[:1]

    @property
    def phase_starts(self) -> list[int]:
        """The first position of each phase."""
        return [0, *accumulate(phase.length or 0 for phase in self.phases[:-1])]

    @property
    def length(self) -> int | None:
        last = self.phases[-1].length
        return None if last is None else self.phase_starts[-1] + last

    @property
    def first_place(self) -> int:
        """The step of its first batch, or the stream's position at its first example."""
        return self.change.place if self.change else 0

    @cached_property
    def format(self) -> Format:
        """The format that lays out batches. All tasks have the same tokenizer and sides."""
        formats = (member.lazy.format for member in self.members)
        return max(formats, key=lambda format: format.attachment is not None)

    @property
    def example_bytes(self) -> float:
        """The mean size of an example in the stream."""
        sizes = [member.split.example_bytes for member in self.members]
        return float(np.average(sizes, weights=self._weights))

    def identity(self) -> Identity:
        """By task, everything but the seed that decides the sequence."""
        mixture = self.mixture
        # Even a stream of text depends on the tokenizer then.
        counted = mixture.unit != "examples" and digest(mixture.unit, recipe(self.members[0].task))
        design = {"unit": counted} if counted else {}
        design |= {"budget": f"{mixture.budget}, {mixture.max_epochs}"} if mixture.budget else {}
        rules = [
            (end, x.kind, x.cap, x.temperature, x.weights, x.shares) for end, x in mixture.phases
        ]
        design |= {"phases": digest(rules)} if rules else {}
        return {
            member.task.name: {**self._examples_of(member), "share": weight, **design}
            for member, weight in zip(self.members, self._weights, strict=True)
        }

    def try_sample(self) -> None:
        """Renders some rows of each task, so that a frequent failure stops a run at its start."""
        if not self.skips_failing_rows:
            with advising_to_skip():
                try_rows(self.members, _TRIED_ROWS)

    def warn_of_failures(self, failures: Mapping[int, str]) -> None:
        """Warns once of each member that skips failing rows."""
        for member in () if self.is_quiet else failures.keys() - self._warned:
            self._warned.add(member)
            log.warn(
                f"{self.members[member].task.name} skips its failing rows, and counts them. The "
                f"first: {failures[member]}"
            )

    def locate(self, positions: range | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For positions up to the end: each one's member, and its example's index."""
        tasks, draws = self._draws(positions)
        sizes = self._counts[tasks]
        within = shuffled(draws, sizes, self._keys[tasks]) if self._shuffled else draws % sizes
        return tasks, self._firsts[tasks] + within

    def attachments(
        self, positions: range | np.ndarray, rows: Sequence[int], augment: bool = True
    ) -> list[np.ndarray]:
        """For each position and its source row: its attachment, empty if its kind has none."""
        members, draws = self._draws(positions)
        epochs = draws // self._counts[members]
        values, find, augment = [], cache(find_stored), augment and self.split == "train"
        for member, row, epoch in zip(members, rows, epochs.tolist(), strict=True):
            lazy = self.members[member].lazy
            if attachment := lazy.format.attachment:
                draw = (self.seed, lazy.task.dataset.label, row, epoch) if augment else ()
                values.append(attachment.read(lazy.task, find(lazy, Clips) or lazy.rows, row, draw))
            else:
                values.append(np.zeros(0, np.float32))
        return values

    def earlier(self, state: Mapping[str, Any], change: Change | None) -> "MixtureOrder":
        """The order that saved `state`, and that began at `change`."""
        if not state["phases"]:
            raise ExperimentError("An earlier release ran that step, and did not record its order.")
        known = self.experiment.tasks
        opened = open_splits([known[name] for name in state["tasks"] if name in known], self.split)
        members = {m.task.name: m for m in open_members(opened, use_store=not self.text_only)}
        then = state["tasks"]
        same = {n for n, m in members.items() if self._examples_of(m).items() <= then[n].items()}
        if lost := sorted(then.keys() - same):
            raise ExperimentError(
                f"That step drew from {first_few(lost)}, which the experiment has since changed or "
                "lost. Ask a stream of the experiment as it was."
            )
        own, shares = zip(*((members[n], then[n]["share"]) for n in sorted(then)), strict=True)
        order = MixtureOrder(
            own, shares, self.seed, None, skip_failing_rows=self.skips_failing_rows
        )
        order.change, order.phases = change, [Phase(**phase) for phase in state["phases"]]
        return order

    def _examples_of(self, member: Member) -> dict[str, str | int]:
        return {
            **recipe(member.task, text_only=self.text_only),
            "data": member.lazy.data_fingerprint,
            **_perturbations(member),
            **({} if member.task.prompt.cuts_end or self.text_only else {"cut": "fields"}),
        }

    @cached_property
    def _places(self) -> list[TaskPlace]:
        """Where each member starts.

        One whose examples are others now starts a new epoch. Where epochs are limited, the one that
        it broke off does not count.
        """
        places, is_limited = [], self.epoch_count or self.mixture.max_epochs
        for member, size in zip(self.members, self._counts.tolist(), strict=True):
            new = TaskPlace(digest(self._examples_of(member)), size)
            old = (self.change or Change()).tasks.get(member.task.name, new)
            done = old.drawn // old.size if is_limited else -(-old.drawn // old.size)
            places.append(old if old.examples == new.examples else replace(new, drawn=done * size))
        return places

    @cached_property
    def _supplies(self) -> dict[str, Supply]:
        if self.mixture.unit == "examples":
            return {
                name: Supply(len(run)) for name, run in zip(self.names, self._runs, strict=True)
            }
        if self.skips_failing_rows:
            costs = {x.task.name: costs_with_stand_ins(x, self._limits) for x in self.members}
        else:
            costs = token_costs([TaskSplit(x.task, x.lazy) for x in self.members], self._limits)
        return {
            name: TokenSupply(costs[name][self.mixture.unit][run.start : run.stop], key[None])
            for name, run, key in zip(self.names, self._runs, self._keys, strict=True)
        }

    @cached_property
    def _interleavings(self) -> list[tuple[int, Interleaving, np.ndarray]]:
        """For each phase: where its interleaving begins, that, and what is added to its draws."""
        made, drawn = [], self._first_draws()
        for start, phase in zip(self.phase_starts, self.phases, strict=True):
            end = None if phase.length is None else phase.skipped + phase.length
            interleaving = Interleaving(phase.weights, self.seed, end)
            shifts = drawn - interleaving.drawn(phase.skipped)
            made.append((start - phase.skipped, interleaving, shifts))
            drawn = interleaving.counts(end or 0) + shifts
        return made

    def _first_draws(self) -> np.ndarray:
        """Without a change, no task's fingerprint is needed for that."""
        return np.array([p.drawn for p in self._places] if self.change else [0] * len(self.names))

    def _phases_at(self, positions: Any) -> Any:
        return np.searchsorted(self.phase_starts, positions, side="right") - 1

    def _draws(self, positions: range | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each position: its member, and how many examples that member had given before."""
        if isinstance(positions, range):
            stop = positions.stop if self.length is None else min(positions.stop, self.length)
            if self.phases[0].skipped + stop >= 2**63:
                raise ValueError(
                    f"position {positions.start} is too far: a stream ends before 2**63"
                )
            positions = np.arange(positions.start, stop, positions.step)
        tasks, draws = np.empty_like(positions), np.empty_like(positions)
        ascending = np.argsort(positions, kind="stable")
        for phase, own in equal_runs(self._phases_at(positions[ascending])):
            start, interleaving, shifts = self._interleavings[phase]
            blocks, within = np.divmod(positions[ascending[own]] - start, BLOCK)
            for number, run in equal_runs(blocks):
                members, counts = (each[within[run]] for each in interleaving.block(number))
                here = ascending[own][run]
                tasks[here], draws[here] = members, counts + shifts[members]
        for member, place in enumerate(self._places if self.change else ()):
            if place.owed:
                here = (tasks == member) & (draws < place.drawn + len(place.owed))
                draws[here] = np.take(place.owed, draws[here] - place.drawn)
        return tasks, draws


def _check_epochs(mixture: MixtureSpec, epochs: int) -> None:
    if epochs < 1:
        raise ValueError(f"epochs is {epochs}, but must be at least 1, or None for no end")
    settings = {
        "shares": mixture.rate.shares,
        "weights": mixture.rate.weights,
        "weights of the parts": mixture.parts,
        "budget": mixture.budget,
    }
    if ignored := next(filter(settings.get, settings), None):
        raise ExperimentError(
            f"{option('epochs', epochs)} gives every example equally often, so it would ignore the "
            f"{ignored} of {mixture.name}. Leave it out: a mixture's budget ends the stream, and "
            "its max_epochs limits repeats."
        )


def _whole_numbers(shares: Sequence[float]) -> list[int]:
    total = sum(shares)
    return [max(1, round(share / total * _PARTS)) for share in shares]


def _perturbations(member: Member) -> dict[str, str]:
    speech = member.task.dataset.source.speech
    return {"perturbations": digest(asdict(speech.perturbations))} if speech else {}
