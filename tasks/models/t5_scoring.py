"""A faster way to score choices with T5's decoder when they are short, as most are.

The choices of one input share a row, as a trie in which common prefixes occur once. Cross-attention
projects those few tokens into the encoder's space, rather than projecting every input token to keys
and values in each layer. The result is the same, with the products reordered.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..vocabulary.tokenizer import Ids
from .backend import Query
from .decoding import input_device, pad

# With more tokens than this in an input's choices, projecting the input is the cheaper way.
_MOST_CHOICE_TOKENS = 128


def suits(model: Any, queries: Sequence[Query]) -> bool:
    return (
        type(model).__name__ in ("T5ForConditionalGeneration", "MT5ForConditionalGeneration")
        # In float16 the library guards against overflow between the layers.
        and model.dtype in (torch.float32, torch.bfloat16)
        and all(sum(map(len, query.choices)) <= _MOST_CHOICE_TOKENS for query in queries)
        and all(_is_plain(block.layer[1].EncDecAttention) for block in model.decoder.block)
    )


def _is_plain(attention: Any) -> bool:
    """False if adapters, quantisation or offloading mean that `.weight` cannot be used directly."""
    return all(
        type(linear) is torch.nn.Linear and not linear.weight.is_meta
        for linear in (attention.k, attention.v)
    )


def score(model: Any, queries: Sequence[Query], start: Ids) -> list[list[float]]:
    ids, mask = pad([query.context for query in queries], input_device(model))
    encoded = model.encoder(input_ids=ids, attention_mask=mask)[0]
    trees = [_tree(start, query.choices) for query in queries]
    log_probabilities = _decode(model, trees, encoded, mask).float().log_softmax(-1)
    steps = [
        (row, tree[start + choice[:depth]], token)
        for row, (query, tree) in enumerate(zip(queries, trees, strict=True))
        for choice in query.choices
        for depth, token in enumerate(choice)
    ]
    places = torch.tensor(steps, device=log_probabilities.device).unbind(1)
    values = iter(log_probabilities[places].tolist())
    return [[sum(islice(values, len(ids))) for ids in query.choices] for query in queries]


def _tree(start: Ids, choices: Sequence[Ids]) -> dict[Ids, int]:
    """Every sequence that the decoder must read, with the column of its last token."""
    read = [start + choice[:-1] for choice in choices]
    paths = sorted({ids[: end + 1] for ids in read for end in range(len(ids))})
    return {path: column for column, path in enumerate(paths)}


def _decode(model: Any, trees: Sequence[dict[Ids, int]], encoded: Tensor, mask: Tensor) -> Tensor:
    decoder = model.decoder
    ids, _ = pad([tuple(path[-1] for path in tree) for tree in trees], mask.device)
    bias = _tree_bias(decoder.block[0].layer[0].SelfAttention, trees)
    hidden = decoder.embed_tokens(ids)
    for block in decoder.block:
        own, cross, feed_forward = block.layer
        # A model may be spread over devices, but a block never is.
        device = cross.EncDecAttention.k.weight.device
        hidden, bias, encoded, mask = (each.to(device) for each in (hidden, bias, encoded, mask))
        hidden = hidden + _attend_to_tree(own.SelfAttention, own.layer_norm(hidden), bias)
        normed = cross.layer_norm(hidden)
        hidden = hidden + _attend_to_input(cross.EncDecAttention, normed, encoded, mask)
        hidden = feed_forward(hidden)
    hidden = decoder.final_layer_norm(hidden)
    # The first T5 scales its outputs; T5 1.1, Flan-T5 and mT5 do not.
    if getattr(model.config, "scale_decoder_outputs", False):
        hidden = hidden * model.config.d_model**-0.5
    logits: Tensor = model.lm_head(hidden)
    return logits


def _tree_bias(attention: Any, trees: Sequence[dict[Ids, int]]) -> Tensor:
    """T5's position bias by depth in the tree, where a token sees only those that lead to it."""
    device = attention.relative_attention_bias.weight.device
    depths, _ = pad([tuple(len(path) - 1 for path in tree) for tree in trees], device)
    rows, width = depths.shape
    links = [
        (row, column, tree[path[:end]])
        for row, tree in enumerate(trees)
        for path, column in tree.items()
        for end in range(1, len(path))
    ]
    visible = torch.eye(width, dtype=torch.bool, device=device).repeat(rows, 1, 1)
    visible[torch.tensor(links, dtype=torch.long, device=device).view(-1, 3).unbind(1)] = True
    by_depth = attention.compute_bias(width, width)[0]
    bias: Tensor = by_depth[:, depths[:, :, None], depths[:, None, :]].transpose(0, 1)
    return bias.masked_fill(~visible[:, None], -torch.inf).contiguous()


def _attend_to_tree(attention: Any, hidden: Tensor, bias: Tensor) -> Any:
    queries, keys, values = (
        project(hidden).unflatten(2, (attention.n_heads, -1)).transpose(1, 2)
        for project in (attention.q, attention.k, attention.v)
    )
    mixed = scaled_dot_product_attention(queries, keys, values, bias, scale=1.0)
    return attention.o(mixed.transpose(1, 2).flatten(2))


def _attend_to_input(attention: Any, hidden: Tensor, encoded: Tensor, mask: Tensor) -> Any:
    # b: input, t: token of the tree, h: head, k: a head's dimension, d: the model's.
    heads = (attention.n_heads, -1)
    to_keys, to_values = (
        linear.weight.unflatten(0, heads) for linear in (attention.k, attention.v)
    )
    queries = torch.einsum("bthk,hkd->bthd", attention.q(hidden).unflatten(2, heads), to_keys)
    scores = (queries.flatten(1, 2) @ encoded.mT).masked_fill(mask[:, None] == 0, -torch.inf)
    mixed = (scores.softmax(-1) @ encoded).view(queries.shape)
    return attention.o(torch.einsum("bthd,hkd->bthk", mixed, to_values).flatten(2))
