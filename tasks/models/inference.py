"""Scores and greedy answers for one batch of ids."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..errors import ModelError
from ..vocabulary.tokenizer import Ids, Tokenizer
from . import t5_scoring
from .batching import BatchLimits
from .decoding import CausalDecoding, Decoding, Seq2SeqDecoding, pad
from .framing import UNLIMITED, Request
from .options import BATCH_TOKENS, SMALL_BATCH_TOKENS, ModelOptions, not_numbers


class Inference:
    def __init__(self, model: Any, tokenizer: Tokenizer, options: ModelOptions) -> None:
        self._model = model
        self._options = options
        self.decoder_only = not model.config.is_encoder_decoder
        self.positions = _positions(model.config)
        before_target = tokenizer.special.before_target
        self._start = () if self.decoder_only else (_start_token(model), *before_target)
        # Chat models end a turn with a token other than their tokenizer's EOS.
        ends = model.generation_config.eos_token_id
        self._ends = {tokenizer.eos_id, *(ends if isinstance(ends, list) else [ends])}

    def limits(self, generating: bool = False) -> BatchLimits:
        small = self._model.device.type == "cpu" and not generating
        tokens = self._options.batch_tokens or (SMALL_BATCH_TOKENS if small else BATCH_TOKENS)
        inputs = self._options.batch_size or UNLIMITED
        if self.decoder_only:
            return BatchLimits(tokens, inputs, self.positions, CausalDecoding.may_pad(self._model))
        return BatchLimits(tokens, inputs)

    def score(self, requests: Sequence[Request]) -> list[dict[Ids, float]]:
        """Each request's distinct choices, with their summed log-probabilities."""
        with self._evaluating():
            if t5_scoring.suits(self._model, requests):
                return t5_scoring.score(self._model, requests, self._start)
            return self._score_by_branching(requests)

    def generate(
        self, requests: Sequence[Request], ends_answer: Callable[[Sequence[int]], bool]
    ) -> list[tuple[list[int], bool]]:
        """Each request's likeliest tokens, one after another, and whether they came to an end.

        `model.generate` would take penalties and forced tokens from the model's own settings,
        and would carry finished rows along.
        """
        answers: list[list[int]] = [[] for _ in requests]
        finished = [False] * len(requests)
        active = list(range(len(requests)))
        with self._evaluating():
            decoding = self._begin(requests)
            while True:
                best, likeliest = decoding.logits.max(-1)
                if not best.isfinite().all():
                    raise not_numbers(self._model.dtype)
                going = []
                for row, (index, token) in enumerate(zip(active, likeliest.tolist(), strict=True)):
                    if token not in self._ends:
                        answers[index].append(token)
                    finished[index] = token in self._ends or ends_answer(answers[index])
                    if not finished[index] and len(answers[index]) < requests[index].room:
                        going.append(row)
                if not going:
                    return list(zip(answers, finished, strict=True))
                if len(going) < len(active):
                    decoding.keep(torch.tensor(going, device=likeliest.device))
                    active = [active[row] for row in going]
                decoding.extend(likeliest[going, None])

    def _score_by_branching(self, requests: Sequence[Request]) -> list[dict[Ids, float]]:
        decoding = self._begin(requests)
        first = decoding.logits.float().log_softmax(-1)
        pairs = sorted(
            {(row, choice) for row, request in enumerate(requests) for choice in request.choices},
            key=lambda pair: (-len(pair[1]), pair),
        )
        scores: list[dict[Ids, float]] = [{} for _ in requests]
        context = max(len(request.context) for request in requests)
        tokens, done = self._options.batch_tokens or BATCH_TOKENS, 0
        while done < len(pairs):
            # Each branch holds a copy of its context's cache, so that counts too.
            group = pairs[done : done + max(1, tokens // (context + len(pairs[done][1])))]
            rows = torch.tensor([row for row, _ in group], device=first.device)
            ids, mask = pad([choice for _, choice in group], first.device)
            totals = first[rows, ids[:, 0]]
            if ids.shape[1] > 1:
                logits = decoding.branch(rows).extend(ids[:, :-1])
                totals += _log_probability(logits, ids[:, 1:], mask[:, 1:])
            for (row, choice), total in zip(group, totals.tolist(), strict=True):
                scores[row][choice] = total
            done += len(group)
        return scores

    def _begin(self, requests: Sequence[Request]) -> Decoding:
        contexts = [request.context for request in requests]
        if self.decoder_only:
            return CausalDecoding(self._model, contexts)
        return Seq2SeqDecoding(self._model, contexts, self._start)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        training = [module for module in self._model.modules() if module.training]
        if training:
            self._model.eval()
        try:
            # Not inference_mode: a tensor that the model kept from it would break later training.
            with torch.no_grad():
                yield
        except torch.OutOfMemoryError as error:
            raise ModelError(
                f"{self._model.device} ran out of memory. "
                "`promptmix eval` needs less with a lower --batch-tokens or --max-input-tokens, "
                "or with --dtype bfloat16."
            ) from error
        finally:
            for module in training:
                module.training = True


def _log_probability(logits: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
    each = logits.float().log_softmax(-1).gather(2, ids[..., None])[..., 0]
    return each.masked_fill(mask == 0, 0).sum(1)


def _positions(config: Any) -> int:
    text = config.get_text_config()
    names = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")
    return next((n for name in names if (n := getattr(text, name, None) or 0) > 0), UNLIMITED)


def _start_token(model: Any) -> int:
    for name in ("decoder_start_token_id", "bos_token_id"):
        for config in (model.config, model.generation_config):
            if (token := getattr(config, name, None)) is not None:
                return int(token)
    raise ModelError(
        "The model does not say which token starts its decoder. "
        "Set decoder_start_token_id in its config.json."
    )
