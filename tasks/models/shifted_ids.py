"""Gives a model and its tokenizer the ids of a shifted vocabulary."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, models, normalizers
from transformers import PreTrainedTokenizerFast

from ..vocabulary import TextEncoder

_SENTINEL = re.compile(r"▁?(<extra_id_\d+>)")


def token_name(piece: str) -> str:
    """A sentinel starts a word in SentencePiece, but not in `transformers`."""
    return match[1] if (match := _SENTINEL.fullmatch(piece)) else piece


def move_rows(model: Any, sources: Mapping[int, int], size: int) -> None:
    """Reorders the embeddings for a vocabulary of `size` ids. `sources` maps new ids to old rows.

    Ids that are not in `sources` take the unused rows (T5 has 28), and any unused rows left over go
    at the end. So the softmax runs over the same rows as before. If the unused rows run out, new
    ones are added at the mean embedding, which gets no more probability than an average row.
    """
    rows = model.config.vocab_size
    spare = iter(sorted(set(range(rows)) - set(sources.values())))
    order = [sources[id_] if id_ in sources else next(spare, rows) for id_ in range(size)]
    order += spare
    tables = (model.shared, model.encoder.embed_tokens, model.decoder.embed_tokens)
    # Tied weights are one parameter, and must move once.
    for weight in {module.weight for module in (*tables, model.lm_head)}:
        weight.data = torch.cat([weight.data, weight.data.mean(0, keepdim=True)])[order]
    for table in tables:
        table.num_embeddings = len(order)
    model.config.vocab_size = model.lm_head.out_features = len(order)


def shifted_tokenizer(plain: Any, encoder: TextEncoder) -> Any:
    """A tokenizer with the shifted ids.

    `T5Tokenizer` will not do: it always has unknown at id 2.
    """
    processor = encoder.processor
    # No text can encode to a name with a space in it.
    pieces = [
        f"<reserved {id_}>" if processor.is_unused(id_) else token_name(processor.id_to_piece(id_))
        for id_ in range(encoder.vocab_size)
    ]
    scored = [(piece, processor.get_score(id_)) for id_, piece in enumerate(pieces)]
    backend = Tokenizer(models.Unigram(scored, encoder.unk_id))
    for part in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        setattr(backend, part, getattr(plain.backend_tokenizer, part))
    if encoder.spec.newline:
        steps = [normalizers.Replace(Regex("\n"), encoder.spec.newline), backend.normalizer]
        backend.normalizer = normalizers.Sequence([step for step in steps if step is not None])
    wrapper: Any = PreTrainedTokenizerFast
    return wrapper(
        tokenizer_object=backend,
        pad_token=pieces[encoder.pad_id],
        eos_token=pieces[encoder.eos_id],
        unk_token=pieces[encoder.unk_id],
        extra_special_tokens=list(filter(_SENTINEL.fullmatch, pieces)),
        model_input_names=plain.model_input_names,
        model_max_length=plain.model_max_length,
    )
