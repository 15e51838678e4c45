"""FSDP: each process holds a slice of every weight, and gathers one layer at a time."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from ..system.errors import TrainingError
from .folder import sync
from .state import reading

_checkpoint: Any = dcp


def shard(model: Any, mesh: DeviceMesh, precision: str | None) -> None:
    """Shards the model from the CPU onto the device, a layer at a time, without communication."""
    kinds = model._no_split_modules or ()
    if not (layers := [module for module in model.modules() if type(module).__name__ in kinds]):
        raise TrainingError(
            f"{type(model).__name__} does not name its layers, so it cannot be sharded. "
            "Train without FSDP."
        )
    # The shards and the sums of gradients stay in float32. Autocast converts the inputs.
    gathered = torch.bfloat16 if precision == "bf16" else None
    policy = MixedPrecisionPolicy(gathered, torch.float32, cast_forward_inputs=False)
    for layer in reversed(layers):
        fully_shard(layer, mesh=mesh, mp_policy=policy)
    fully_shard(model, mesh=mesh, mp_policy=policy, reshard_after_forward=False)


@contextmanager
def with_embeddings(model: Any) -> Iterator[None]:
    """Gathers the weights outside the layers, since scoring calls the encoder directly."""
    ids = torch.zeros((1, 1), dtype=torch.long, device=model.device)
    inputs = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    # Unlike `unshard`, a call also settles which module is the root.
    with torch.no_grad():
        model(input_ids=ids, **inputs, use_cache=False)
    try:
        yield
    finally:
        model.reshard()


def whole(tensor: Tensor) -> Tensor:
    """Gathers a sharded tensor. Every process must call this together."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def sharded_like(weight: Any, tensor: Tensor) -> Tensor:
    return distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None)


def save_shards(tensors: Mapping[str, Tensor], folder: Path) -> None:
    # PyTorch's own syncing fails on a file system that has none.
    writer = _checkpoint.FileSystemWriter(folder, sync_files=False)
    with _plain_errors():
        _checkpoint.save(dict(tensors), storage_writer=writer)
    # Only the machine that wrote a file can sync it.
    for path in folder.glob(f"__{torch.distributed.get_rank()}_*"):
        sync(path)


def load_shards(tensors: Mapping[str, Tensor], folder: Path, alone: bool = False) -> None:
    """Loads into `tensors` in place, however many processes wrote the shards."""
    with reading(folder), warnings.catch_warnings(), _plain_errors():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        _checkpoint.load(dict(tensors), checkpoint_id=folder, no_dist=alone)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except CheckpointException as error:  # It is not a subclass of `Exception`.
        raise OSError(next(iter(error.failures.values()))[0]) from error
