"""Tells the batch encoder that the same text is about to come several times."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

_Cache = TypeVar("_Cache")
# By owner. None outside `repeating_text`.
_caches: ContextVar[dict[object, Any] | None] = ContextVar("caches", default=None)


@contextmanager
def repeating_text(repeats: bool = True) -> Iterator[None]:
    """In this block, the batch encoder remembers whole sentences. The ids are the same."""
    token = _caches.set({} if repeats else None)
    try:
        yield
    finally:
        _caches.reset(token)


def cache_for_repeats(owner: object, make: Callable[[], _Cache]) -> _Cache | None:
    """`owner`'s cache for this `repeating_text` block. None outside one, where it cannot pay."""
    if (caches := _caches.get()) is None:
        return None
    if owner not in caches:
        caches[owner] = make()
    return cast(_Cache, caches[owner])
