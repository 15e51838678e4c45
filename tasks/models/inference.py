"""Scores and greedy answers for one batch of ids."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from ..errors import ModelError
from ..vocabulary.tokenizer import Ids, Tokenizer
from . import t5_scoring
from .batching import BatchLimits
from .decoding import CausalDecoding, Decoding, Prefix, Seq2SeqDecoding, input_device, pad
from .framing import UNLIMITED, Request, common_start
from .options import BATCH_TOKENS, SMALL_BATCH_TOKENS, ModelOptions, not_numbers

# A shorter shared prefix, such as BOS alone, is not worth a call of the model.
_SHORTEST_PREFIX = 4


class Inference:
    def __init__(
        self, model: Any, tokenizer: Tokenizer, options: ModelOptions, end_ids: Ids = ()
    ) -> None:
        # Unwrap peft, which hides the model's signature. The LoRA layers are inside the model
        # anyway.
        self._model = model = getattr(model, "get_base_model", lambda: model)()
        self._options = options
        self.decoder_only = not model.config.is_encoder_decoder
        self.positions = _positions(model.config)
        before_target = tokenizer.special.before_target
        self._start = () if self.decoder_only else (_start_token(model), *before_target)
        # Chat models end a turn with a token other than their tokenizer's EOS.
        ends = model.generation_config.eos_token_id
        self._ends = {tokenizer.eos_id, *end_ids, *(ends if isinstance(ends, list) else [ends])}

    def limits(self, generating: bool = False) -> BatchLimits:
        small = input_device(self._model).type == "cpu" and not generating
        tokens = self._options.batch_tokens or (SMALL_BATCH_TOKENS if small else BATCH_TOKENS)
        inputs = self._options.batch_size or UNLIMITED
        if self.decoder_only:
            return BatchLimits(tokens, inputs, self.positions, CausalDecoding.may_pad(self._model))
        return BatchLimits(tokens, inputs)

    def read_prefix(self, requests: Sequence[Request]) -> Prefix | None:
        """Runs what all contexts begin with, such as a system turn, once for all their batches."""
        if len(requests) < 2 or not self.decoder_only or not CausalDecoding.may_pad(self._model):
            return None
        # Leave each context at least one token to read, which gives its next-token logits.
        shared = common_start([request.context[:-1] for request in requests])
        if len(shared) < _SHORTEST_PREFIX:
            return None
        with self._evaluating():
            return CausalDecoding(self._model, [shared]).as_prefix()

    def score(
        self, requests: Sequence[Request], prefix: Prefix | None = None
    ) -> list[dict[Ids, list[float]]]:
        """Each request's distinct choices, with the log-probability of each of their tokens."""
        with self._evaluating():
            if t5_scoring.suits(self._model, requests):
                return t5_scoring.score(self._model, requests, self._start)
            return self._score_by_branching(requests, prefix)

    def generate(
        self,
        requests: Sequence[Request],
        ends_answer: Callable[[Sequence[int]], bool],
        prefix: Prefix | None = None,
    ) -> list[tuple[list[int], bool]]:
        """Each request's greedy answer, and whether it ended before its token limit.

        We avoid `model.generate`, which would apply the penalties and forced tokens in the model's
        own settings, and would keep computing finished rows.
        """
        answers: list[list[int]] = [[] for _ in requests]
        finished = [False] * len(requests)
        active = list(range(len(requests)))
        with self._evaluating():
            decoding = self._begin(requests, prefix)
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

    def _score_by_branching(
        self, requests: Sequence[Request], prefix: Prefix | None
    ) -> list[dict[Ids, list[float]]]:
        decoding = self._begin(requests, prefix)
        first = decoding.logits.float().log_softmax(-1)
        pairs = sorted(
            {(row, choice) for row, request in enumerate(requests) for choice in request.choices},
            key=lambda pair: (-len(pair[1]), pair),
        )
        scores: list[dict[Ids, list[float]]] = [{} for _ in requests]
        context = max(len(request.context) for request in requests)
        tokens, done = self._options.batch_tokens or BATCH_TOKENS, 0
        while done < len(pairs):
            # Each branch holds a copy of its context's cache, so that counts too.
            group = pairs[done : done + max(1, tokens // (context + len(pairs[done][1])))]
            rows = torch.tensor([row for row, _ in group], device=first.device)
            ids, _ = pad([choice for _, choice in group], first.device)
            each = first[rows, ids[:, 0], None]
            if ids.shape[1] > 1:
                logits = decoding.branch(rows).extend(ids[:, :-1])
                later = logits.float().log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
                each = torch.cat([each, later], dim=1)
            for (row, choice), values in zip(group, each.tolist(), strict=True):
                scores[row][choice] = values[: len(choice)]
            done += len(group)
        return scores

    def _begin(self, requests: Sequence[Request], prefix: Prefix | None) -> Decoding:
        contexts = [request.context for request in requests]
        if self.decoder_only:
            return CausalDecoding(self._model, contexts, prefix)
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
                f"{input_device(self._model)} ran out of memory. "
                "`promptmix eval` needs less with a lower --batch-tokens or --max-input-tokens, "
                "or with --dtype bfloat16."
            ) from error
        finally:
            for module in training:
                module.training = True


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
