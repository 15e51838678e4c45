"""What streams of examples and of batches have in common."""

from abc import ABC, abstractmethod
from typing import Any, Self

Item = dict[str, Any]


class Reader(ABC):
    """An iterator whose items can also be had by number. It pickles."""

    def __init__(self) -> None:
        self._consumed = 0

    @property
    @abstractmethod
    def length(self) -> int | None:
        """The number of items from where it started, or None if there is no end."""

    @abstractmethod
    def item(self, number: int) -> Item:
        """The item that iterating gives after `number` others."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        if self._consumed == self.length:
            raise StopIteration
        item = self.item(self._consumed)
        self._consumed += 1
        return item


def check_shard(shard: tuple[int, int]) -> tuple[int, int]:
    index, count = shard
    if not 0 <= index < count:
        raise ValueError(f"shard is {shard}, but must be (index, count) with 0 <= index < count")
    return index, count
