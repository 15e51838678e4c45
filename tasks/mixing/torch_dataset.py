"""A stream as a PyTorch dataset, and read through a `DataLoader`."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from .batches import BatchStream, MadeBatch
from .indexable import Indexable
from .reader import Item, Reader

# A DataLoader's other options would change the batches or their order.
_LOADER_OPTIONS = (
    *("num_workers", "pin_memory", "prefetch_factor", "timeout"),
    *("multiprocessing_context", "worker_init_fn", "generator"),
)


class TorchDataset(Indexable, Dataset[Item]):
    """Map-style, so that a `DataLoader` keeps the order with any batch size and any workers."""

    def __getitem__(self, number: int) -> Item:
        _join_workers(self._reader)
        return _for_sending(super().__getitem__(number))


class _MadeBatches(Dataset[MadeBatch | None]):
    """Returns None past the end, so that the length need not be known in advance."""

    def __init__(self, stream: BatchStream, has: Callable[[int], bool]) -> None:
        self._stream, self._has = stream, has

    def __getitem__(self, number: int) -> MadeBatch | None:
        _join_workers(self._stream)
        if not self._has(number):
            return None
        batch = self._stream.make(number)
        return batch._replace(features=_for_sending(batch.features))


class _Bundle(dict[str, Any]):
    """An item whose tensors leave a worker as one, and arrive as a plain dict.

    PyTorch opens a connection for each tensor that it sends. With eight in a batch, the workers
    would wait for those about as long as they work.
    """

    def __copy__(self) -> "_Bundle":  # A DataLoader copies the item to put tensors in it.
        return _Bundle(self)

    def __reduce__(self) -> tuple[Any, ...]:
        kinds = {value.dtype if torch.is_tensor(value) else None for value in self.values()}
        if len(kinds) != 1 or None in kinds:
            return dict, (dict(self),)
        joined = torch.cat([tensor.flatten() for tensor in self.values()])
        return _unbundle, (joined, {name: tensor.shape for name, tensor in self.items()})


def _unbundle(joined: torch.Tensor, shapes: Mapping[str, torch.Size]) -> Item:
    parts = torch.split(joined, [shape.numel() for shape in shapes.values()])
    return {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def _for_sending(item: Item) -> Item:
    return _Bundle(item) if get_worker_info() else item


def load_batches(stream: BatchStream, options: Mapping[str, Any]) -> Iterator[Item]:
    """Workers only make the batches. Each is counted here, as it is handed over."""
    if not isinstance(stream, BatchStream):
        raise TypeError("torch_loader takes what promptmix.batches returned. Use torch_dataset.")
    if unknown := options.keys() - _LOADER_OPTIONS:
        raise TypeError(
            f"torch_loader does not take {', '.join(sorted(unknown))}: it gives the stream's own "
            f"batches in order. It takes {', '.join(_LOADER_OPTIONS)}."
        )
    # A worker sees only some windows, so this process makes the tail from what all have seen.
    here = {"pin_memory": options.get("pin_memory", False), "generator": options.get("generator")}
    body, tail = _load(stream, stream.is_before_tail, options), _load(stream, stream.has, here)
    return (batch for part in (body, tail) for batch in part)


def _load(
    stream: BatchStream, has: Callable[[int], bool], options: Mapping[str, Any]
) -> Iterator[Item]:
    numbers, steps = itertools.count(stream.consumed), itertools.count(stream.step)
    loader = DataLoader(_MadeBatches(stream, has), batch_size=None, sampler=numbers, **options)
    for step, batch in zip(steps, loader, strict=False):
        if stream.step != step:
            raise RuntimeError(
                f"The stream was moved from step {step} to {stream.step} while torch_loader read "
                "it. Call torch_loader again after load_state_dict or next."
            )
        if batch is None:
            return
        yield stream.advance(batch)


def _join_workers(reader: Reader) -> None:
    if worker := get_worker_info():
        reader.share_among(worker.num_workers)
        reader.order.is_quiet = worker.id > 0  # All of them read the same examples.
