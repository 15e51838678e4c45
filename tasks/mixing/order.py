"""A mixture as one long sequence of examples, any part of which can be found directly."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np

from ..checks.gate import pass_gate
from ..examples.fingerprints import digest, recipe
from ..examples.kinds.base import Format
from ..examples.planner import open_splits
from ..experiment.specs import Experiment, MixtureSpec
from ..shares.rates import drawable_tasks, task_shares
from ..sources.arrow.reader import equal_runs
from ..store.contents import Clips
from ..store.stored_split import find_stored
from ..system import log
from ..system.errors import ExperimentError, first_few, option
from ..system.randomness import derive_key, permute, scramble
from .failing_rows import advising_to_skip, try_rows
from .interleaving import BLOCK, Interleaving
from .member import Member, open_members

# Shares become whole numbers of this many parts, so that all later arithmetic is exact.
_PARTS = 2**48
_TRIED_ROWS = 256


@dataclass(frozen=True)
class Change:
    """Where a stream went on under another mixture or packing. It is saved with the position."""

    # The first step after the change, or for a stream of examples the first position.
    place: int
    # How many examples the stream had given by then.
    position: int
    # By task, how far it was in its own sequence of epochs. A task that is not here starts at 0.
    drawn: dict[str, int]


class MixtureOrder:
    """Positions count from the order's own start, which is the last `Change` if there was one."""

    # What `open` was given.
    experiment: Experiment
    mixture: MixtureSpec

    def __init__(
        self,
        members: Sequence[Member],
        shares: Sequence[float],
        seed: int,
        epochs: int | None,
        *,
        text_only: bool = False,
        skip_failing_rows: bool = False,
        runs: Sequence[range] | None = None,
        shuffled: bool = True,
    ) -> None:
        """`runs` has the range of examples to draw from for each member. The default is all.

        Unless `shuffled`, each member gives its examples in their own order.
        """
        self.members, self.names = tuple(members), [member.task.name for member in members]
        self.seed, self.split, self.epoch_count = seed, members[0].lazy.name, epochs and int(epochs)
        self.text_only, self.skips_failing_rows = text_only, skip_failing_rows
        # Set in all but one of the processes that read the same examples.
        self.is_quiet = False
        self._warned: set[int] = set()
        self._shuffled = shuffled
        self.sizes = np.array([len(member.split) for member in members])
        runs = runs or [range(size) for size in self.sizes]
        self._firsts, self._counts = np.array([(run.start, len(run)) for run in runs]).T
        if epochs is None:
            self.length = None
            self._weights = [max(1, round(share / sum(shares) * _PARTS)) for share in shares]
        else:
            # To end together, the tasks have to be drawn by their sizes.
            self.length = epochs * int(self._counts.sum())
            self._weights = self._counts.tolist()
        self._interleaving = Interleaving(self._weights, seed, self.length)
        self._keys = np.array([derive_key("examples", seed, n) for n in self.names], np.uint64)
        self.change: Change | None = None
        # The first position of each run in which the tasks' shares stay the same.
        self.phase_starts = [0]
        # Where position 0 is in the interleaving, and what is added to each task's draws there.
        self._skipped, self._shifts = 0, np.zeros(len(members), np.int64)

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
        if epochs is not None and epochs < 1:
            raise ValueError(f"epochs is {epochs}, but must be at least 1, or None for no end")
        if epochs is not None and (mixture.rate.weights or mixture.parts):
            raise ExperimentError(
                f"{option('epochs', epochs)} gives every example equally often, so it would ignore "
                f"the weights of {'the parts of ' * bool(mixture.parts)}{mixture.name}. Leave it "
                "out and stop when you have enough examples, or name a mixture without weights."
            )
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
        shares = task_shares(mixture)
        tasks = [task for task in tasks if shares[task.name]]
        opened.splits = [each for each in opened.splits if shares[each.task.name]]
        # Finding a stored split needs the vocabulary, which a text-only stream must not load.
        found = open_members(opened, use_store=not text_only)
        if not skip_failing_rows:
            with advising_to_skip():
                try_rows(found, 0)
        members = [member for member in found if len(member.split)]
        if not members:
            raise ExperimentError(
                f"{mixture.name} has no example in the split {split!r}. "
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
        rates = [shares[member.task.name] for member in members]
        order = cls(
            members, rates, seed, epochs, text_only=text_only, skip_failing_rows=skip_failing_rows
        )
        order.experiment, order.mixture = experiment, mixture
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

    def change_to(
        self, new: "MixtureOrder", *, place: int, position: int, restarted: Collection[str] = ()
    ) -> Change:
        """How `new` goes on from `position` of this order.

        Each task keeps its place, but those in `restarted`, whose examples are others now, start a
        new epoch. In a stream that ends, the epoch that they broke off does not count.
        """
        drawn = self._interleaving.drawn(self._skipped + position) + self._shifts
        places = dict(zip(self.names, drawn.tolist(), strict=True))
        epochs = drawn // self._counts if self.epoch_count else -(-drawn // self._counts)
        done = dict(zip(self.names, epochs.tolist(), strict=True))
        sizes = dict(zip(new.names, new._counts.tolist(), strict=True))
        return Change(
            place=place,
            position=position + (self.change.position if self.change else 0),
            drawn={
                name: done[name] * sizes[name] if name in restarted else places[name]
                for name in self.names
                if name in sizes
            },
        )

    def continued(self, change: Change | None) -> Self:
        """This mixture from `change` on, or with None from its very start.

        If no task or share changed, the examples are those that an unbroken stream would give.
        """
        order, position = copy.copy(self), change.position if change else 0
        drawn = np.array([change.drawn.get(name, 0) if change else 0 for name in self.names])
        end = self.epoch_count and self.epoch_count * int(self._counts.sum())
        interleaving = Interleaving(self._weights, self.seed, end)
        if self.epoch_count and end:
            remaining = self.epoch_count * self._counts - drawn
            order.length = int(remaining.sum())
            if position > end or (interleaving.drawn(position) != drawn).any():
                # To end together, the tasks have to be drawn by what they have left.
                interleaving = Interleaving(remaining.tolist(), self.seed, order.length)
                position = 0
        order.change, order._interleaving = change, interleaving
        order._skipped, order._shifts = position, drawn - interleaving.drawn(position)
        return order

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

    def identity(self) -> dict[str, dict[str, str | int]]:
        """By task, everything but the seed that decides the sequence."""
        return {
            member.task.name: {
                **recipe(member.task, text_only=self.text_only),
                "data": member.lazy.data_fingerprint,
                "share": weight,
                **_perturbations(member),
                **({} if member.task.prompt.cuts_end or self.text_only else {"cut": "fields"}),
            }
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
        epochs, within = np.divmod(draws, sizes)
        if self._shuffled:
            keys = scramble(self._keys[tasks] ^ scramble(epochs.astype(np.uint64)))
            within = permute(within, sizes, keys)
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

    def _draws(self, positions: range | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(positions, range):
            stop = min(positions.stop, self.length or positions.stop)
            if self._skipped + stop >= 2**63:
                raise ValueError(
                    f"position {positions.start} is too far: a stream ends before 2**63"
                )
            positions = np.arange(positions.start, stop, positions.step)
        wanted = self._skipped + positions
        tasks, draws = np.empty_like(wanted), np.empty_like(wanted)
        ascending = np.argsort(wanted, kind="stable")
        for number, run in equal_runs(wanted[ascending] // BLOCK):
            here = ascending[run]
            block_tasks, block_draws = self._interleaving.block(number)
            tasks[here] = block_tasks[wanted[here] % BLOCK]
            draws[here] = block_draws[wanted[here] % BLOCK]
        return tasks, draws + self._shifts[tasks]


def _perturbations(member: Member) -> dict[str, str]:
    speech = member.task.dataset.source.speech
    return {"perturbations": digest(asdict(speech.perturbations))} if speech else {}
