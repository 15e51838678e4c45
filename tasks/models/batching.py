"""Batches of similar length, bounded in tokens."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .backend import Request

UNLIMITED = sys.maxsize


@dataclass(frozen=True)
class BatchLimits:
    tokens: int
    inputs: int = UNLIMITED
    # The most tokens in a padded context plus its continuation, in a decoder-only model.
    width: int = UNLIMITED
    may_pad: bool = True


def batches(requests: Sequence[Request], limits: BatchLimits) -> Iterator[list[int]]:
    """Indices of requests, longest first, so that a lack of memory shows at once.

    A request that is over the limit of tokens by itself is a batch of one.
    """
    # Ties go by content, so that the order of the requests cannot change a batch.
    order = sorted(
        range(len(requests)),
        key=lambda i: (-len(requests[i].context), requests[i].context, requests[i].choices),
    )
    batch: list[int] = []
    length = room = continuations = 0
    for index in order:
        request = requests[index]
        own = max(len(request.choices), 1)
        room, continuations = max(room, request.room), continuations + own
        if batch and (
            len(batch) == limits.inputs
            or (len(batch) + 1) * length + continuations * room > limits.tokens
            or length + room > limits.width
            or (len(request.context) < length and not limits.may_pad)
        ):
            yield batch
            batch = []
        if not batch:
            length, room, continuations = len(request.context), request.room, own
        batch.append(index)
    if batch:
        yield batch
