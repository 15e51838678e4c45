"""Batches of similar length, bounded in tokens."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .backend import Query

UNLIMITED = sys.maxsize


@dataclass(frozen=True)
class BatchLimits:
    tokens: int
    inputs: int = UNLIMITED
    # The most tokens in a padded context plus its continuation, in a decoder-only model.
    width: int = UNLIMITED
    may_pad: bool = True


def batches(queries: Sequence[Query], limits: BatchLimits) -> Iterator[list[int]]:
    """Indices of queries, longest first, so that a lack of memory shows at once.

    A query that is over the limit of tokens by itself is a batch of one.
    """
    # Ties go by content, so that the order of the queries cannot change a batch.
    order = sorted(
        range(len(queries)),
        key=lambda i: (-len(queries[i].context), queries[i].context, queries[i].choices),
    )
    batch: list[int] = []
    length = room = continuations = 0
    for index in order:
        query = queries[index]
        own = max(len(query.choices), 1)
        room, continuations = max(room, query.room), continuations + own
        if batch and (
            len(batch) == limits.inputs
            or (len(batch) + 1) * length + continuations * room > limits.tokens
            or length + room > limits.width
            or (len(query.context) < length and not limits.may_pad)
        ):
            yield batch
            batch = []
        if not batch:
            length, room, continuations = len(query.context), query.room, own
        batch.append(index)
    if batch:
        yield batch
