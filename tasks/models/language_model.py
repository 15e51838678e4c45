"""A model with its tokenizer: texts in, scores or answers out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import ModelError
from ..examples.encoded import ConversationEncoder
from ..vocabulary.tokenizer import Tokenizer
from .batching import batches
from .conversation_framing import ConversationFraming
from .framing import ContinuationFraming, FewShotFraming, Framing, Input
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
    """An encoder-decoder or decoder-only model of `transformers`. Its train or eval mode is kept.

    Results are in the order of the inputs. `advance` is called with the size of each finished
    batch. With `few_shot`, a decoder-only model answers on a new line, as demonstrations do. With
    an `encoder`, inputs are put in that prompt format, and otherwise they are plain text.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer,
        options: ModelOptions,
        encoder: ConversationEncoder | None = None,
    ) -> None:
        from .inference import Inference

        self.model = model
        self.tokenizer = tokenizer
        self.options = options
        self.encoder = encoder
        self._inference = Inference(model, tokenizer, options, encoder.end_ids if encoder else ())
        positions = self._inference.positions
        setup = tokenizer, options, positions
        self._zero_shot: Framing | ConversationFraming
        self._few_shot: Framing | ConversationFraming
        if encoder:
            if not self._inference.decoder_only:
                raise ModelError("An encoder-decoder takes no encoder of conversations. Pass None.")
            self._zero_shot = ConversationFraming(encoder, options, positions, few_shot=False)
            self._few_shot = ConversationFraming(encoder, options, positions, few_shot=True)
        elif self._inference.decoder_only:
            self._zero_shot, self._few_shot = ContinuationFraming(*setup), FewShotFraming(*setup)
        else:
            self._zero_shot = self._few_shot = Framing(*setup)

    def rank(
        self,
        inputs: Sequence[Input],
        choices: Sequence[Sequence[str]],
        advance: Callable[[int], None] = lambda count: None,
        few_shot: bool = False,
    ) -> list[Ranked]:
        if not all(choices):
            raise ValueError("Every input needs at least one choice.")
        framing = self._few_shot if few_shot else self._zero_shot
        requests = framing.for_ranking(inputs, choices)
        results, prefix = {}, self._inference.read_prefix(requests)
        for batch in batches(requests, self._inference.limits()):
            scored = self._inference.score([requests[index] for index in batch], prefix)
            for index, by_choice in zip(batch, scored, strict=True):
                request = requests[index]
                unscored = request.unscored or (0,) * len(request.choices)
                starts = zip(request.choices, unscored, strict=True)
                each = [by_choice[choice][start:] for choice, start in starts]
                scores = [sum(tokens) for tokens in each]
                if any(map(math.isnan, scores)):
                    raise not_numbers(self.model.dtype)
                results[index] = Ranked(scores, list(map(len, each)), request.truncated)
            advance(len(batch))
        return [results[index] for index in range(len(requests))]

    def generate(
        self,
        inputs: Sequence[Input],
        advance: Callable[[int], None] = lambda count: None,
        few_shot: bool = False,
    ) -> list[Generated]:
        """Greedy answers, whatever the model's own settings for generation."""
        framing = self._few_shot if few_shot else self._zero_shot
        requests = framing.for_generation(inputs)
        results, prefix = {}, self._inference.read_prefix(requests)
        for batch in batches(requests, self._inference.limits(generating=True)):
            asked = [requests[index] for index in batch]
            answers = self._inference.generate(asked, framing.ends_answer, prefix)
            for index, (ids, ended) in zip(batch, answers, strict=True):
                truncated = requests[index].truncated
                results[index] = Generated(framing.answer(ids), truncated, unfinished=not ended)
            advance(len(batch))
        return [results[index] for index in range(len(requests))]
