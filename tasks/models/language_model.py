"""A model with its tokenizer: texts in, scores or answers out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..vocabulary.tokenizer import Tokenizer
from .batching import batches
from .framing import ContinuationFraming, FewShotFraming, Framing
from .options import ModelOptions, not_numbers


@dataclass(frozen=True)
class Ranked:
    # For each choice, the sum of its tokens' log-probabilities, and how many they are.
    scores: list[float]
    tokens: list[int]
    # The input was cut, or a choice was longer than the model has positions for.
    truncated: bool


@dataclass(frozen=True)
class Generated:
    text: str
    # The input was cut.
    truncated: bool
    # The answer reached its limit of tokens before it ended.
    unfinished: bool


class LanguageModel:
    """An encoder-decoder or decoder-only model of `transformers`, left in the mode it was in.

    Results come in the order of the inputs. `advance` is told how many each batch finished.
    With `few_shot`, a decoder-only model answers on a new line, as demonstrations do.
    """

    def __init__(self, model: Any, tokenizer: Tokenizer, options: ModelOptions) -> None:
        from .inference import Inference

        self.model = model
        self.tokenizer = tokenizer
        self.options = options
        self._inference = Inference(model, tokenizer, options)
        setup = tokenizer, options, self._inference.positions
        if self._inference.decoder_only:
            self._zero_shot: Framing = ContinuationFraming(*setup)
            self._few_shot: Framing = FewShotFraming(*setup)
        else:
            self._zero_shot = self._few_shot = Framing(*setup)

    def rank(
        self,
        inputs: Sequence[str],
        choices: Sequence[Sequence[str]],
        advance: Callable[[int], None] = lambda count: None,
        few_shot: bool = False,
    ) -> list[Ranked]:
        if not all(choices):
            raise ValueError("Every input needs at least one choice.")
        framing = self._few_shot if few_shot else self._zero_shot
        requests = framing.for_ranking(inputs, choices)
        results = {}
        for batch in batches(requests, self._inference.limits()):
            scored = self._inference.score([requests[index] for index in batch])
            for index, by_choice in zip(batch, scored, strict=True):
                request = requests[index]
                scores = [by_choice[choice] for choice in request.choices]
                if any(map(math.isnan, scores)):
                    raise not_numbers(self.model.dtype)
                results[index] = Ranked(scores, list(map(len, request.choices)), request.truncated)
            advance(len(batch))
        return [results[index] for index in range(len(requests))]

    def generate(
        self,
        inputs: Sequence[str],
        advance: Callable[[int], None] = lambda count: None,
        few_shot: bool = False,
    ) -> list[Generated]:
        """Greedy answers, whatever the model's own settings for generation."""
        framing = self._few_shot if few_shot else self._zero_shot
        requests = framing.for_generation(inputs)
        results = {}
        for batch in batches(requests, self._inference.limits(generating=True)):
            answers = self._inference.generate([requests[i] for i in batch], framing.ends_answer)
            for index, (ids, ended) in zip(batch, answers, strict=True):
                truncated = requests[index].truncated
                results[index] = Generated(framing.answer(ids), truncated, unfinished=not ended)
            advance(len(batch))
        return [results[index] for index in range(len(requests))]
