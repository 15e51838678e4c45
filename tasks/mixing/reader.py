"""What streams of examples and of batches have in common."""

import copy
import operator
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self, cast

import msgspec
import numpy as np

from ..examples.fingerprints import digest
from ..system import log
from ..system.migrations import upgrade_stream_state
from .order import MixtureOrder
from .packing import PACKING_VERSION
from .saved_position import FORMAT_VERSION, Change, check_state, format_of

Item = dict[str, Any]


class Reader(ABC):
    """A picklable iterator whose items can also be read by index."""

    # The name of the attribute that holds the position, counted over all shards.
    _PLACE: str
    # How many items it has given since its start.
    consumed: int
    is_packed = False
    # The last result of `as_it_was`, after the number of changes before it.
    _looked_up: tuple[int, Any] | None

    def __init__(self, order: MixtureOrder, start: int) -> None:
        self.order = order
        # Whether `torch_dataset` or `tf_dataset` reads it by index, which does not advance it.
        self.is_wrapped = False
        # The state at each change of the mixture, with `what` changed.
        self._earlier: list[dict[str, Any]] = []
        # The positions that had found no room in packing when the state that it loaded was saved.
        self._left_over: list[int] = []
        self._restart(operator.index(start))
        if not start:  # A later start may yet load a state, and then need only the budget's rest.
            _ = order.phases  # Refuses a budget that cannot be met.

    @property
    @abstractmethod
    def length(self) -> int | None:
        """The number of items from where it started, or None if there is no end."""

    def has(self, number: int) -> bool:
        """Whether there is such an item, which may be far quicker to tell than `length`."""
        length = self.length
        return length is None or number < length

    @abstractmethod
    def item(self, number: int) -> Item:
        """The item that iterating gives after `number` others."""

    def share_among(self, workers: int) -> None:  # noqa: B027 (most have nothing to share)
        """Tells the stream that `workers` processes each read a part of this shard."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        if not self.has(self.consumed):
            self._ended = True
            raise StopIteration
        item = self.item(self.consumed)
        self.consumed += 1
        return item

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The stream's position and settings, as plain JSON values, to save with a checkpoint.

        Shards that have given the same number of items have the same state, so one can save for
        all.

        Args:
            consumed: How many items this shard has used since its start. Pass it if you read
                through `torch_dataset` or `tf_dataset`, which do not advance the stream.
        """
        if consumed is None and self.is_wrapped and not self.consumed:
            log.warn(
                "this state points to the stream's start, since torch_dataset and tf_dataset do "
                "not move it. Pass how far you are, with state_dict(consumed=n), or read batches "
                "through torch_loader."
            )
        moved = copy.copy(self)
        moved.consumed = self.consumed if consumed is None else operator.index(consumed)
        order, state = self.order, moved._state()
        place = state[self._PLACE]
        position, waiting = self.as_it_was(place).position_at(place)
        left_over = self._left_over_at(place, position)
        return state | {
            "progress": asdict(order.change_at(place, position, np.union1d(waiting, left_over))),
            "left_over": left_over.tolist(),
            "phases": list(map(asdict, order.phases)),
            "earlier": copy.deepcopy(self._earlier),
        }

    def _state(self) -> dict[str, Any]:
        """The part of the state that needs no example to be read."""
        settings, tasks = self._settings(), self.order.identity()
        return {
            "format": FORMAT_VERSION,
            self._PLACE: getattr(self, self._PLACE),
            "fingerprint": digest(settings, tasks, asdict(self.order.change or Change())),
            "settings": settings,
            "tasks": tasks,
        }

    def load_state_dict(self, state: Mapping[str, Any], allow_change: bool = False) -> None:
        """Resumes from a saved position.

        Args:
            state: What `state_dict` returned, on any shard. The number of shards may have changed.
            allow_change: Goes on even if the mixture's tasks, shares, budget or phases, or the
                number of epochs, have changed. Each unchanged task goes on from its own place.
                `changes` records it. If the mixture can meet only what is left of its budget,
                open this stream at the state's `step` or `position`.

        Raises:
            PromptmixError: If this stream would give other examples. The message names the change.
        """
        if format_of(state) < FORMAT_VERSION:
            state = upgrade_stream_state(state, self)
        what = check_state(state, self._state(), allow_change)
        earlier = [*state["earlier"], *([{**state, "earlier": [], "what": what}] if what else [])]
        self.order, self._earlier = self.order.continued(_last_change(earlier)), earlier
        if change := self.order.change:
            earlier[-1] = earlier[-1] | {"progress": asdict(change)}
        _ = self.order.phases
        self._restart(state[self._PLACE])
        self._left_over = [] if what else state.get("left_over", [])

    @property
    def changes(self) -> list[dict[str, Any]]:
        """Each change of the mixture so far: its `step` or `position`, and `what` changed."""
        return [{key: state[key] for key in (self._PLACE, "what")} for state in self._earlier]

    def as_it_was(self, place: int) -> Self:
        """A stream in which to look up that step or position, which may precede a change."""
        number = bisect_right(self._earlier, place, key=lambda state: state[self._PLACE])
        if number == len(self._earlier) and not self.is_wrapped:
            return self
        if self._looked_up is None or self._looked_up[0] != number:
            # Not this stream, which a wrapper's threads may be reading.
            order = self.order
            if number < len(self._earlier):
                order = order.earlier(self._earlier[number], _last_change(self._earlier[:number]))
            self._looked_up = number, self.over(order)
        return cast(Self, self._looked_up[1])

    def over(self, order: MixtureOrder) -> Self:
        """A stream with the same settings, at the start of another order."""
        stream = copy.copy(self)
        stream.order = order
        stream._restart(order.first_place)
        return stream

    @abstractmethod
    def position_at(
        self, place: int, /, packing_version: int = PACKING_VERSION
    ) -> tuple[int, np.ndarray]:
        """All positions of `order` before the first value have been given, except the second."""

    def _left_over_at(self, place: int, position: int) -> np.ndarray:
        """The positions before `position` that wait for the end of the stream."""
        return np.zeros(0, np.int64)

    def _restart(self, start: int) -> None:
        self._start, self.consumed, self._ended = start, 0, False
        self._looked_up = None

    def _settings(self) -> dict[str, Any]:
        """All that decides the items, apart from the tasks."""
        order = self.order
        return {"split": order.split, "seed": order.seed, "epochs": order.epoch_count}


def _last_change(earlier: list[dict[str, Any]]) -> Change | None:
    return msgspec.convert(earlier[-1]["progress"], Change) if earlier else None


def check_shard(shard: tuple[int, int]) -> tuple[int, int]:
    index, count = map(operator.index, shard)
    if not 0 <= index < count:
        raise ValueError(f"shard is {shard}, but must be (index, count) with 0 <= index < count")
    return index, count
