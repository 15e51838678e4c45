"""Attention within each example, for a model that reads many examples as one sequence.

Every layer but attention treats each token on its own. So the examples need no padding, and a
prefix that they share, such as the system turn, is in the sequence only once. Attention gathers
each example's tokens from that sequence.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

_NAME = "promptmix_packed"
# Examples are padded to the longest in their group, and must have at least this share of its
# length.
_LIKE_LENGTH = 0.75
_PADDING = -1


class TokenTrie:
    """The examples as a trie of tokens, in which common prefixes occur once."""

    def __init__(self, examples: Sequence[np.ndarray], device: torch.device) -> None:
        # For each example, where its tokens are in the sequence.
        self.places = [np.zeros(0, np.int64)] * len(examples)
        ids, positions, size = [], [], 0
        before, places = examples[0][:0], self.places[0]
        # In sorted order, an example shares its longest prefix with the one just before it.
        for number in sorted(range(len(examples)), key=lambda n: examples[n].tolist()):
            example = examples[number]
            most = min(len(before), len(example))
            shared = int(np.append(before[:most] != example[:most], True).argmax())
            ids.append(example[shared:])
            positions.append(np.arange(shared, len(example)))
            places = np.concatenate([places[:shared], size + np.arange(len(ids[-1]))])
            self.places[number], before, size = places, example, size + len(ids[-1])
        tensor = functools.partial(torch.as_tensor, dtype=torch.long, device=device)
        self.ids, self.positions = (tensor(np.concatenate(x))[None] for x in (ids, positions))

        groups = [[self.places[n] for n in group] for group in like_lengths(examples)]
        rows = [padded(group, _PADDING) for group in groups]
        self.shapes = [each.shape for each in rows]
        gathered = np.concatenate([each.ravel() for each in rows])
        # Padding reads any token, but has seen a whole example, so its output is never used.
        self.gathered = tensor(np.maximum(gathered, 0))
        distinct, firsts = np.unique(gathered, return_index=True)
        self.scattered = tensor(firsts[distinct != _PADDING])


def like_lengths(examples: Sequence[np.ndarray]) -> list[list[int]]:
    """Groups the examples' indices by similar length, the longest first."""
    groups: list[list[int]] = []
    for number in sorted(range(len(examples)), key=lambda n: -len(examples[n])):
        if not groups or len(examples[number]) < _LIKE_LENGTH * len(examples[groups[-1][0]]):
            groups.append([])
        groups[-1].append(number)
    return groups


def padded(rows: Sequence[np.ndarray], padding: int = 0) -> np.ndarray:
    """Pads on the right, where no token of a causal model can see the padding."""
    array = np.full((len(rows), max(map(len, rows))), padding, np.int64)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row
    return array


def may_suit(model: Any) -> bool:
    config = model.config.get_text_config()
    # Llama 4 scales queries by their position, but only at lengths that our short probe misses.
    by_place = getattr(config, "attn_temperature_tuning", False)
    return config._attn_implementation == "sdpa" and not by_place


@contextmanager
def packed_attention(model: Any) -> Iterator[None]:
    """Within it, the model takes the argument `trie`."""
    config = model.config.get_text_config()
    own, config._attn_implementation = config._attn_implementation, _NAME
    try:
        yield
    finally:
        config._attn_implementation = own


def _masks(
    mask_function: Any, device: Any, use_vmap: bool = False, **_: Any
) -> Callable[[int], Tensor | None]:
    """Gives the model's own mask for an example of some length, so sliding windows stay."""

    @functools.cache
    def of_length(length: int) -> Tensor | None:
        mask: Any = sdpa_mask(
            *(1, length, length),
            mask_function=mask_function,
            allow_is_causal_skip=False,
            use_vmap=use_vmap,
            device=device,
        )
        return None if mask.equal(torch.ones_like(mask).tril()) else mask

    return of_length


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Callable[[int], Tensor | None],
    *,
    trie: TokenTrie,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    sizes = [rows * length for rows, length in trie.shapes]
    # For grouped queries in float32, a GPU has only the kernel whose memory is quadratic.
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
    sides = (
        states[0].transpose(0, 1).index_select(0, trie.gathered).split_with_sizes(sizes)
        for states in (query, key, value)
    )
    mixed = []
    for shape, *group in zip(trie.shapes, *sides, strict=True):
        queries, keys, values = (states.unflatten(0, shape).transpose(1, 2) for states in group)
        mask = attention_mask(shape[1])
        output = scaled_dot_product_attention(
            queries, keys, values, mask, dropout, is_causal=mask is None, scale=scaling
        )
        mixed.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(mixed).index_select(0, trie.scattered)[None], None


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, _masks)
