"""The decoding state of a batch, which can be extended, copied, or reduced to some rows."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from transformers import Cache, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_outputs import BaseModelOutput

from ..vocabulary.tokenizer import Ids


def pad(rows: Sequence[Ids], device: torch.device, left: bool = False) -> tuple[Tensor, Tensor]:
    """The ids, and a mask that is 1 where they are real."""
    width = max(map(len, rows))
    filled = [(0,) * (width - len(r)) + r if left else r + (0,) * (width - len(r)) for r in rows]
    lengths = torch.tensor([len(row) for row in rows], device=device)
    mask = (torch.arange(width, device=device) < lengths[:, None]).long()
    return torch.tensor(filled, device=device), mask.flip(1) if left else mask


def input_device(model: Any) -> torch.device:
    """Where ids go. Weights that are offloaded lie on "meta", and come to a device when called."""
    if model.device.type != "meta":
        return torch.device(model.device)
    return torch.device(model.get_input_embeddings()._hf_hook.execution_device)


class Prefix(NamedTuple):
    """The keys and values of the tokens that all contexts begin with."""

    length: int
    cache: Any

    def after_padding(self, padding: Tensor) -> Any:
        """The cache for the first `length` columns of rows with `padding` on the left.

        Padding pushes the end of the prefix out of those columns, and each row reads these tokens
        again. This leaves no gap between the prefix and the rest, which would mislead a sliding
        window.
        """
        cache = copy.deepcopy(self.cache)
        columns = (torch.arange(self.length, device=padding.device) - padding[:, None]).clamp(min=0)
        for layer in cache.layers:
            layer.keys, layer.values = (
                states[0][:, columns.to(states.device)].transpose(0, 1)
                for states in (layer.keys, layer.values)
            )
        return cache


class Decoding(ABC):
    # The logits of each row's next token.
    logits: Tensor

    def __init__(self, model: Any, ids: Tensor, mask: Tensor, prefix: Prefix | None = None) -> None:
        self._model = model
        self._accepted = set(inspect.signature(model.forward).parameters)
        # The argument was renamed in the course of transformers 5.
        self._cache_name = "cache" if "cache" in self._accepted else "past_key_values"
        # A model that gives no cache reads everything again at each step.
        self._cache: Any = prefix.after_padding((mask == 0).sum(1)) if prefix else None
        known = prefix.length if prefix else 0
        self._ids = ids[:, :known]
        self._mask = mask
        self._read(ids[:, known:], keep=1)

    def extend(self, ids: Tensor) -> Tensor:
        """Appends tokens to every row, and gives the logits after each."""
        if any(getattr(self._cache, "is_linear", ())):
            # Not every recurrent layer can go on from its state by several tokens at once.
            return torch.cat([self._read(step[:, None], keep=1) for step in ids.T], dim=1)
        return self._read(ids, keep=ids.shape[1])

    def keep(self, rows: Tensor) -> None:
        """Goes on with these rows, which may repeat."""
        self._ids, self._mask, self.logits = self._ids[rows], self._mask[rows], self.logits[rows]
        if self._cache is not None:
            self._cache.reorder_cache(rows)

    def branch(self, rows: Tensor) -> Self:
        """These rows, to be continued without changing this batch."""
        branch = copy.copy(self)
        branch._cache = copy.deepcopy(self._cache)
        branch.keep(rows)
        return branch

    def _read(self, ids: Tensor, keep: int) -> Tensor:
        self._ids = torch.cat([self._ids, ids], dim=1)
        arguments = self._arguments(self._ids if self._cache is None else ids)
        if self._cache is not None:
            arguments[self._cache_name] = self._cache
        if "logits_to_keep" in self._accepted:
            arguments["logits_to_keep"] = keep
        output = self._model(**arguments, use_cache=True, return_dict=True)
        cache = output.get(self._cache_name)
        self._cache = cache if isinstance(cache, Cache) else None
        logits: Tensor = output.logits[:, -keep:].to(ids.device)
        self.logits = logits[:, -1]
        return logits

    @abstractmethod
    def _arguments(self, unread: Tensor) -> dict[str, Any]: ...


class Seq2SeqDecoding(Decoding):
    """The cache holds the keys and values of cross-attention, so branches share those too."""

    def __init__(self, model: Any, contexts: Sequence[Ids], start: Ids) -> None:
        ids, mask = pad(contexts, input_device(model))
        self._encoded = model.get_encoder()(input_ids=ids, attention_mask=mask)[0].to(ids.device)
        super().__init__(model, torch.tensor([start] * len(contexts), device=ids.device), mask)

    def keep(self, rows: Tensor) -> None:
        super().keep(rows)
        self._encoded = self._encoded[rows]

    def _arguments(self, unread: Tensor) -> dict[str, Any]:
        return {
            "encoder_outputs": BaseModelOutput(self._encoded),
            "attention_mask": self._mask,
            "decoder_input_ids": unread,
        }


class CausalDecoding(Decoding):
    """Pads on the left, so that there is no gap between a context and its continuation."""

    def __init__(self, model: Any, contexts: Sequence[Ids], prefix: Prefix | None = None) -> None:
        super().__init__(model, *pad(contexts, input_device(model), left=True), prefix)

    def as_prefix(self) -> Prefix | None:
        """This one-row batch as a `Prefix`. None unless every layer has a plain key-value cache."""
        length, cache = self._ids.shape[1], self._cache
        layers: list[Any] = cache.layers if type(cache) is DynamicCache else []
        plain = layers and all(
            type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
            and layer.keys is not None
            and layer.keys.shape[2:-1] == (length,)
            for layer in layers
        )
        return Prefix(length, cache) if plain else None

    def _arguments(self, unread: Tensor) -> dict[str, Any]:
        if "position_ids" not in self._accepted:
            return {"input_ids": unread}
        appended = self._ids.shape[1] - self._mask.shape[1]
        mask = torch.nn.functional.pad(self._mask, (0, appended), value=1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -unread.shape[1] :]
        return {"input_ids": unread, "attention_mask": mask, "position_ids": positions}
