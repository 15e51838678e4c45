"""Tells the batch encoder that the same text is about to come several times."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# Each batch encoder's `PhraseCache`. None outside `repeating_text`, where one cannot pay.
phrase_caches: ContextVar[dict[object, Any] | None] = ContextVar("phrase_caches", default=None)


@contextmanager
def repeating_text(repeats: bool = True) -> Iterator[None]:
    """In this block, the batch encoder remembers whole sentences. The ids are the same."""
    token = phrase_caches.set({} if repeats else None)
    try:
        yield
    finally:
        phrase_caches.reset(token)
