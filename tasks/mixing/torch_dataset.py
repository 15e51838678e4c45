"""A stream as a PyTorch dataset."""

import sys

from torch.utils.data import Dataset, get_worker_info

from .reader import Item, Reader


class TorchDataset(Dataset[Item]):
    """Map-style, so that a `DataLoader` keeps the order with any batch size and any workers."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        reader.is_lent = True

    def __len__(self) -> int:
        return sys.maxsize if self._reader.length is None else self._reader.length

    def __getitem__(self, number: int) -> Item:
        if not 0 <= number < len(self):
            raise IndexError(number)
        if worker := get_worker_info():
            self._reader.share_among(worker.num_workers)
            self._reader.order.log.is_quiet = worker.id > 0  # All of them read the same examples.
        return self._reader.item(number)
