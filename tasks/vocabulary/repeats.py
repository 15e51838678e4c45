"""Tells tokenizers that the same text is about to come several times."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .fast.phrases import PhraseCache

# By encoder. None outside `repeating_text`.
shared_caches = ContextVar["dict[object, PhraseCache] | None"]("shared_caches", default=None)


@contextmanager
def repeating_text(repeats: bool = True) -> Iterator[None]:
    """In this block, `encode_batch` remembers whole sentences. The ids are the same."""
    token = shared_caches.set({} if repeats else None)
    try:
        yield
    finally:
        shared_caches.reset(token)
