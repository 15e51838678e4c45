"""A mixture as one long sequence of examples, any part of which can be read directly."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np

from ..errors import ExperimentError
from ..examples.fingerprints import digest, recipe
from ..experiment.rates import task_shares
from ..experiment.specs import Experiment, MixtureSpec
from ..jobs import LocalRunner
from ..randomness import derive_key, permute, scramble
from ..store.prepare import prepare
from .faults import FaultLog, Faults, warn_of_idle_rows
from .interleaving import BLOCK, Interleaving
from .member import Member

# Shares become whole numbers of this many parts, so that all later arithmetic is exact.
_PARTS = 2**48
_logger = logging.getLogger("promptmix")


class MixtureOrder:
    def __init__(
        self,
        members: Sequence[Member],
        shares: Sequence[float],
        seed: int,
        epochs: int | None,
        faults: FaultLog,
    ) -> None:
        self.members = tuple(members)
        self.seed, self.split, self.epoch_count = seed, members[0].prepared.split, epochs
        self._faults = faults
        self.has_speech = any(member.task.is_speech for member in members)
        self._sizes = np.array([member.size for member in members])
        if epochs is None:
            self.length = None
            self._weights = [max(1, round(share / sum(shares) * _PARTS)) for share in shares]
        else:
            # To end together, the tasks have to be drawn by their sizes.
            self.length = epochs * int(self._sizes.sum())
            self._weights = self._sizes.tolist()
        self._interleaving = Interleaving(self._weights, seed, self.length)
        keys = [derive_key("examples", seed, member.task.name) for member in members]
        self._keys = np.array(keys, np.uint64)

    @classmethod
    def open(
        cls,
        experiment: Experiment,
        mixture: MixtureSpec,
        split: str,
        seed: int,
        epochs: int | None = None,
        workers: int | None = None,
    ) -> "MixtureOrder":
        """Prepares whatever the store lacks. Tasks that can give nothing are left out, aloud."""
        if epochs is not None and epochs < 1:
            raise ValueError(f"epochs is {epochs}, but must be at least 1, or None for no end")
        warn_of_idle_rows(experiment, mixture)
        shares = task_shares(mixture)
        # By name, so that the order of a sheet's rows does not matter.
        tasks = sorted((task for task in mixture.tasks if shares[task.name]), key=lambda t: t.name)
        outcome = prepare(tasks, split, LocalRunner(workers))
        skipped, outcome.skipped = outcome.skipped, []
        found = [Member(prepared) for prepared in outcome.or_raise()]
        members = [member for member in found if member.size]
        if not members:
            raise ExperimentError(
                f"{mixture.name} has no example in the split {split!r}. "
                f"`{experiment.command('check', mixture.name)}` shows why."
            )
        left_out = {
            "have rate 0": [name for name, share in shares.items() if not share],
            "have no such split": [item.task.name for item in skipped],
            "have no example there": [member.task.name for member in found if not member.size],
        }
        for warning in outcome.warnings:
            _logger.warning("promptmix: %s", warning)
        for reason, names in left_out.items():
            if names:
                message = "promptmix: %s, split %s, leaves out %d tasks that %s, such as %s."
                _logger.warning(message, mixture.name, split, len(names), reason, names[0])
        own = [shares[member.task.name] for member in members]
        return cls(members, own, seed, epochs, FaultLog(experiment, split))

    def identity(self) -> dict[str, dict[str, str | int]]:
        """By task, everything but the seed that decides the sequence."""
        return {
            member.task.name: {
                **recipe(member.task),
                "data": member.prepared.rows_fingerprint,
                "share": weight,
                **_perturbations(member),
            }
            for member, weight in zip(self.members, self._weights, strict=True)
        }

    def locate(self, positions: range) -> tuple[np.ndarray, np.ndarray]:
        """For each of some ascending positions: its member, and the index of its example there."""
        tasks, draws = self._draws(positions)
        sizes = self._sizes[tasks]
        epochs, within = np.divmod(draws, sizes)
        keys = scramble(self._keys[tasks] ^ scramble(epochs.astype(np.uint64)))
        return tasks, permute(within, sizes, keys)

    def epochs(self, positions: range) -> np.ndarray:
        """For each position: how often its member has given all its examples before."""
        tasks, draws = self._draws(positions)
        return np.asarray(draws // self._sizes[tasks])

    def _draws(self, positions: range) -> tuple[np.ndarray, np.ndarray]:
        if positions.stop >= 2**63:
            raise ValueError(f"position {positions.start} is too far: a stream ends before 2**63")
        wanted = np.arange(positions.start, positions.stop, positions.step)
        tasks, draws = np.empty_like(wanted), np.empty_like(wanted)
        for number, here in _runs(wanted // BLOCK):
            block_tasks, block_draws = self._interleaving.block(number)
            tasks[here] = block_tasks[wanted[here] % BLOCK]
            draws[here] = block_draws[wanted[here] % BLOCK]
        return tasks, draws

    def watch(self, positions: range) -> None:
        """Warns of faults in the examples at `positions`, which a stream is about to give."""
        found: Faults = Counter()
        for member, _, indices in self.by_member(positions) if self._faults.unreported else ():
            found += member.faults(indices, self._faults.unreported)
        self._faults.add(len(positions), found)

    def by_member(self, positions: range) -> Iterator[tuple[Member, np.ndarray, np.ndarray]]:
        """Each member that occurs, with its places among `positions` and its examples' indices."""
        tasks, indices = self.locate(positions)
        order = np.lexsort((indices, tasks))
        for task, here in _runs(tasks[order]):
            yield self.members[task], order[here], indices[order[here]]


def _perturbations(member: Member) -> dict[str, str]:
    speech = member.task.dataset.source.speech
    return {"perturbations": digest(asdict(speech.perturbations))} if speech else {}


def _runs(ascending: np.ndarray) -> Iterator[tuple[int, slice]]:
    values, starts, counts = np.unique(ascending, return_index=True, return_counts=True)
    for value, start, count in zip(values.tolist(), starts, counts, strict=True):
        yield value, slice(start, start + count)
