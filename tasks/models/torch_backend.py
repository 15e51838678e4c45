"""The `Backend` that runs a model of `transformers` in this process."""

import inspect
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch

from ..system.errors import ModelError, option
from ..vocabulary.huggingface.pretrained import positions_in
from ..vocabulary.tokenizer import Tokenizer
from . import t5_scoring
from .backend import Advance, Generated, ModelOptions, Query, Stop
from .decoding import CausalDecoding, Decoding, Prefix, Seq2SeqDecoding, input_device, pad

_BATCH_TOKENS = 8192
# For ranking on a CPU, where larger batches add padding and memory but no speed.
_SMALL_BATCH_TOKENS = 1024
# A step of generation costs little more for many rows than for one. Its batches have room for a few
# answers, however long a model may reason.
_GENERATION_TOKENS, _LEAST_ANSWERS = 16_384, 4
# A shorter shared prefix, such as BOS alone, is not worth a call of the model.
_SHORTEST_PREFIX = 4
_T = TypeVar("_T")
_Batched = Callable[[Sequence[Query], Prefix | None], list[_T]]
UNLIMITED = sys.maxsize


@dataclass(frozen=True)
class BatchLimits:
    tokens: int
    inputs: int = UNLIMITED
    # The most tokens in a padded context plus its continuation, in a decoder-only model.
    width: int = UNLIMITED
    may_pad: bool = True


def batches(queries: Sequence[Query], limits: BatchLimits) -> Iterator[list[int]]:
    """Indices of queries, longest first, so that a lack of memory shows at once.

    A query that is over the limit of tokens by itself is a batch of one.
    """
    # Ties go by content, so that the order of the queries cannot change a batch.
    order = sorted(
        range(len(queries)),
        key=lambda i: (-len(queries[i].context), queries[i].context, queries[i].choices),
    )
    batch: list[int] = []
    length = room = continuations = 0
    for index in order:
        query = queries[index]
        own = max(len(query.choices), 1)
        room, continuations = max(room, query.room), continuations + own
        if batch and (
            len(batch) == limits.inputs
            or (len(batch) + 1) * length + continuations * room > limits.tokens
            or length + room > limits.width
            or (len(query.context) < length and not limits.may_pad)
        ):
            yield batch
            batch = []
        if not batch:
            length, room, continuations = len(query.context), query.room, own
        batch.append(index)
    if batch:
        yield batch


class TorchBackend:
    """An encoder-decoder or a decoder-only model. Its train or eval mode is kept."""

    def __init__(self, model: Any, tokenizer: Tokenizer, options: ModelOptions) -> None:
        self.model, self.tokenizer, self._options = model, tokenizer, options
        self._decoder_only = not model.config.is_encoder_decoder
        # Only a model that takes `position_ids` can be padded without shifting its positions.
        self._may_pad = "position_ids" in inspect.signature(model.forward).parameters
        self.positions = positions_in(model.config.get_text_config().to_dict())
        before_target = tokenizer.special.before_target
        self._start = () if self._decoder_only else (_start_token(model), *before_target)
        # Chat models end a turn with a token other than their tokenizer's EOS.
        ends = model.generation_config.eos_token_id
        self._ends = {tokenizer.eos_id, *(ends if isinstance(ends, list) else [ends])}

    def score(self, queries: Sequence[Query], advance: Advance) -> list[list[float]]:
        is_cpu = input_device(self.model).type == "cpu"
        tokens = _SMALL_BATCH_TOKENS if is_cpu else _BATCH_TOKENS
        return self._in_batches(self._score_batch, queries, tokens, advance)

    def generate(self, queries: Sequence[Query], stop: Stop, advance: Advance) -> list[Generated]:
        decode = partial(self._decode, stop)
        tokens = max([_GENERATION_TOKENS, *(_LEAST_ANSWERS * query.room for query in queries)])
        return self._in_batches(decode, queries, tokens, advance)

    def _in_batches(
        self, answer: _Batched[_T], queries: Sequence[Query], tokens: int, advance: Advance
    ) -> list[_T]:
        """`tokens` is the size of a batch, unless the options give one."""
        options, results = self._options, dict[int, _T]()
        limits = BatchLimits(options.batch_tokens or tokens, options.batch_size or UNLIMITED)
        if self._decoder_only:
            limits = replace(limits, width=self.positions or UNLIMITED, may_pad=self._may_pad)
        with evaluating(self.model):
            prefix = self._read_prefix(queries)
            for batch in batches(queries, limits):
                answers = answer([queries[index] for index in batch], prefix)
                results.update(zip(batch, answers, strict=True))
                advance(len(batch))
        return [results[index] for index in range(len(queries))]

    def _read_prefix(self, queries: Sequence[Query]) -> Prefix | None:
        """Runs what all contexts begin with, such as a system turn, once for all their batches."""
        if len(queries) < 2 or not self._decoder_only or not self._may_pad:
            return None
        # Leave each context at least one token to read, which gives its next-token logits.
        starts = [query.context[:-1] for query in queries]
        low, high = min(starts), max(starts)
        shared = next((low[:at] for at, id_ in enumerate(low) if id_ != high[at]), low)
        if len(shared) < _SHORTEST_PREFIX:
            return None
        return CausalDecoding(self.model, [shared]).as_prefix()

    def _decode(
        self, stop: Stop, queries: Sequence[Query], prefix: Prefix | None
    ) -> list[Generated]:
        """`model.generate` would apply the model's own penalties, and compute finished rows."""
        answers: list[list[int]] = [[] for _ in queries]
        finished, active = [False] * len(queries), list(range(len(queries)))
        ends, decoding = self._ends.union(stop.ids), self._begin(queries, prefix)
        draws = [random.Random(query.seed) for query in queries]
        while True:
            best, tokens = decoding.logits.max(-1)
            if not best.isfinite().all():
                raise self._not_numbers()
            if temperature := queries[0].temperature:
                tokens = _sampled(decoding.logits, temperature, [draws[n].random() for n in active])
            going = []
            for row, (index, token) in enumerate(zip(active, tokens.tolist(), strict=True)):
                ids = answers[index]
                if token not in ends:
                    ids.append(token)
                finished[index] = token in ends or (stop.line_feed and self._ends_line(ids))
                if not finished[index] and len(ids) < queries[index].room:
                    going.append(row)
            if not going:
                return list(map(Generated, map(tuple, answers), finished))
            if len(going) < len(active):
                decoding.keep(torch.tensor(going, device=tokens.device))
                active = [active[row] for row in going]
            decoding.extend(tokens[going, None])

    def _ends_line(self, ids: list[int]) -> bool:
        decode = self.tokenizer.decode
        return "\n" in decode(ids[-1:]) and "\n" in decode(ids).lstrip()

    def _score_batch(self, queries: Sequence[Query], prefix: Prefix | None) -> list[list[float]]:
        if t5_scoring.suits(self.model, queries):
            scores = t5_scoring.score(self.model, queries, self._start)
        else:
            scores = self._score_by_branching(queries, prefix)
        if any(math.isnan(score) for own in scores for score in own):
            raise self._not_numbers()
        return scores

    def _score_by_branching(
        self, queries: Sequence[Query], prefix: Prefix | None
    ) -> list[list[float]]:
        decoding = self._begin(queries, prefix)
        first = decoding.logits.float().log_softmax(-1)
        pairs = sorted(
            {(row, choice) for row, query in enumerate(queries) for choice in query.choices},
            key=lambda pair: (-len(pair[1]), pair),
        )
        scores = {}
        context = max(len(query.context) for query in queries)
        tokens, done = self._options.batch_tokens or _BATCH_TOKENS, 0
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
                scores[row, choice] = sum(values[: len(choice)])
            done += len(group)
        return [[scores[row, ids] for ids in each.choices] for row, each in enumerate(queries)]

    def _begin(self, queries: Sequence[Query], prefix: Prefix | None) -> Decoding:
        contexts = [query.context for query in queries]
        if self._decoder_only:
            return CausalDecoding(self.model, contexts, prefix)
        return Seq2SeqDecoding(self.model, contexts, self._start)

    def _not_numbers(self) -> ModelError:
        return ModelError(
            f"The model's scores are not numbers (NaN) in {self.model.dtype}. "
            "If that is float16, use bfloat16 or float32; if not, check its weights."
        )


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        # Not inference_mode: a tensor that the model kept from it would break later training.
        with torch.no_grad():
            yield
    except torch.OutOfMemoryError as error:
        raise ModelError(
            f"{input_device(model)} ran out of memory. `promptmix eval` needs less with a lower "
            f"{option('batch_size')} or {option('dtype', 'bfloat16')}, and for text with a lower "
            f"{option('batch_tokens')} or {option('max_input_tokens')}."
        ) from error
    finally:
        for module in training:
            module.training = True


def _sampled(logits: torch.Tensor, temperature: float, draws: list[float]) -> torch.Tensor:
    """Each row has its own draw from 0 to 1, so that its batch does not change its answer."""
    sums = (logits.float() / temperature).softmax(-1).cumsum(-1)
    return torch.searchsorted(sums, sums.new_tensor(draws)[:, None] * sums[:, -1:])[:, 0]


def _start_token(model: Any) -> int:
    for name in ("decoder_start_token_id", "bos_token_id"):
        for config in (model.config, model.generation_config):
            if (token := getattr(config, name, None)) is not None:
                return int(token)
    raise ModelError(
        "The model does not say which token starts its decoder. "
        "Set decoder_start_token_id in its config.json."
    )
