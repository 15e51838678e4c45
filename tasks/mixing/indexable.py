"""A stream with a length and indexing, for any framework."""

import operator
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from ..examples.fingerprints import digest
from .reader import Item, Reader


class Indexable:
    """What `promptmix.indexable` returns. Threads may share it, and it pickles for processes."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        reader.is_wrapped = True
        self._turn = threading.Condition()
        self._waiting: list[int] = []
        self._is_busy = False

    def __len__(self) -> int:
        return sys.maxsize if self._reader.length is None else self._reader.length

    def __getitem__(self, number: int) -> Item:
        number = operator.index(number)
        with self._in_order(number):
            if not (0 <= number < sys.maxsize and self._reader.has(number)):
                raise IndexError(number)
            return self._reader.item(number)

    def has(self, number: int) -> bool:
        """Whether there is such an item, which may be far quicker to tell than the length."""
        with self._in_order(number):
            return self._reader.has(number)

    def __repr__(self) -> str:
        """grain compares it with a checkpoint's, so it names the stream and its start."""
        state = self._reader.state_dict(consumed=0)
        start = state.get("step", state.get("position"))
        return f"{type(self).__name__}({digest(state['fingerprint'], start)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._in_worker, (self._reader,)

    @classmethod
    def _in_worker(cls, reader: Reader) -> Self:
        reader.share_among(2)  # There are others, though a loader does not say how many.
        return cls(reader)

    @contextmanager
    def _in_order(self, number: int) -> Iterator[None]:
        """Lets in one thread at a time, the one with the lowest number first.

        A stream holds one run of items. In any other order, threads at the end of a run would make
        it and the next one again and again.
        """
        with self._turn:
            self._waiting.append(number)
            try:
                self._turn.wait_for(lambda: not self._is_busy and number == min(self._waiting))
            finally:
                self._waiting.remove(number)
            self._is_busy = True
        try:
            yield
        finally:
            with self._turn:
                self._is_busy = False
                self._turn.notify_all()
