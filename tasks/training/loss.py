"""The interface of a training loss, and T5's loss on a packed or unpacked batch."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

Batch = Mapping[str, np.ndarray]

# Finite in bfloat16 too, with the position bias added.
_MASKED = -1e9


class Loss(torch.nn.Module):
    """The cross-entropy of one part of a batch, summed over its target tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @staticmethod
    def tokens(batch: Batch) -> int:
        """How many tokens of the batch carry the loss."""
        raise NotImplementedError

    def parts(self, batch: Batch) -> Sequence[Any]:
        """Splits the batch into one or more parts, each for one call of the model."""
        return [batch]

    def running(self) -> AbstractContextManager[None]:
        """A context for the forward and the backward pass, since backward may rerun layers."""
        return nullcontext()


class T5Loss(Loss):
    """Masks keep the examples of a row apart. Positions need no reset, since T5's are relative."""

    @staticmethod
    def tokens(batch: Batch) -> int:
        return int(batch["decoder_loss_weights"].sum())

    def forward(self, batch: Batch) -> Tensor:
        inputs = batch.get("encoder_segment_ids", batch["encoder_input_tokens"] != 0)
        targets = batch.get("decoder_segment_ids", batch["decoder_loss_weights"])
        input_segments, input_ids = self._trimmed(inputs, batch["encoder_input_tokens"])
        target_segments, decoder_ids, labels = self._trimmed(
            targets, batch["decoder_input_tokens"], batch["decoder_target_tokens"]
        )
        # T5 uses one mask for both its encoder and cross-attention, and FSDP needs a single call of
        # the model. So a hook gives the encoder its own mask.
        own_mask = {"attention_mask": _mask(input_segments, input_segments)}
        with self.model.encoder.register_forward_pre_hook(
            lambda _, arguments, named: (arguments, named | own_mask), with_kwargs=True
        ):
            logits = self.model(
                input_ids=input_ids,
                attention_mask=_mask(target_segments, input_segments),
                decoder_input_ids=decoder_ids,
                decoder_attention_mask=_mask(target_segments, target_segments, causal=True),
                use_cache=False,
            ).logits
        real = target_segments > 0
        return torch.nn.functional.cross_entropy(
            logits[real].float(), labels[real], reduction="sum"
        )

    def _trimmed(self, segments: np.ndarray, *others: np.ndarray) -> list[Tensor]:
        """On the model's device, without the last columns where they hold only padding."""
        width = np.flatnonzero(segments.any(axis=0)).max(initial=0) + 1
        return [
            torch.as_tensor(array[:, :width], dtype=torch.long, device=self.model.device)
            for array in (segments, *others)
        ]


def _mask(queries: Tensor, keys: Tensor, causal: bool = False) -> Tensor:
    visible = queries[:, None, :, None] == keys[:, None, None, :]
    if causal:
        visible = visible.tril()
    # Target padding would attend to nothing if the input has no padding, and fused kernels can then
    # give NaN gradients. So such a row attends to everything.
    return torch.where(visible | ~visible.any(-1, keepdim=True), 0.0, _MASKED)
