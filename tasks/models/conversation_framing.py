"""Encodes conversations for scoring a decoder-only model, with the same ids as in training."""

from collections.abc import Sequence

from ..examples.completion import CompletionEncoder
from ..examples.encoded import ConversationEncoder, Encoded
from ..examples.shortening import check_frame, shorten
from ..prompts.conversation import Conversation
from ..vocabulary.tokenizer import Ids
from .framing import Input, Request, common_start, ends_line, first_line
from .options import DEFAULT_INPUT_TOKENS, ModelOptions

# A dummy answer for generation, so that the real one cannot affect how the context is encoded.
_ANY_ANSWER = "a"


class ConversationFraming:
    """A plain text input becomes a user turn. A conversation's own last answer is never read."""

    def __init__(
        self, encoder: ConversationEncoder, options: ModelOptions, positions: int, few_shot: bool
    ) -> None:
        self._encoder, self._positions, self._few_shot = encoder, positions, few_shot
        self._max_new_tokens = options.max_new_tokens
        # Like the length in training, this limit includes the answer.
        self._limit = min(options.max_input_tokens or DEFAULT_INPUT_TOKENS, positions)
        # Stop at the first line: a model not trained to end with EOS would go on to invent
        # examples.
        self._one_line = isinstance(encoder, CompletionEncoder)
        check_frame(encoder, self._limit)

    def for_ranking(
        self, inputs: Sequence[Input], choices: Sequence[Sequence[str]]
    ) -> list[Request]:
        return [self._ranking(*pair) for pair in zip(inputs, choices, strict=True)]

    def for_generation(self, inputs: Sequence[Input]) -> list[Request]:
        positions, wanted = self._positions, self._max_new_tokens
        # Input and answer share the model's positions. The input always gets at least half.
        limit = min(self._limit, max(positions - wanted, positions // 2))
        requests = []
        for each in inputs:
            (short,) = shorten(self._encoder, [self._answered(each, _ANY_ANSWER)], limit)
            context = self._nonempty(tuple(short.encoded.context.tolist()))
            room = min(wanted, positions - len(context))
            requests.append(Request(context, bool(short.lost), room))
        return requests

    def ends_answer(self, ids: Sequence[int]) -> bool:
        return self._one_line and ends_line(self._encoder.tokenizer, ids)

    def answer(self, ids: Sequence[int]) -> str:
        text = self._encoder.tokenizer.decode(ids).strip()
        return first_line(text) if self._one_line else text

    def _answered(self, given: Input, answer: str) -> Conversation:
        if isinstance(given, Conversation):
            return given.with_answer(answer)
        return Conversation.of_pair(given, answer, demonstrations=[] if self._few_shot else None)

    def _ranking(self, given: Input, choices: Sequence[str]) -> Request:
        conversations = [self._answered(given, choice) for choice in choices]
        encoded = self._encoder.encode(conversations)
        longest = max(range(len(choices)), key=lambda at: len(encoded[at].ids))
        if truncated := len(encoded[longest].ids) > self._limit:
            # Every choice gets the context that leaves room for the longest.
            (short,) = shorten(self._encoder, [conversations[longest]], self._limit)
            encoded = self._encoder.encode(list(map(short.conversation.with_answer, choices)))
            encoded[longest] = short.encoded
        # A template may write the last tokens before an answer differently for each.
        contexts = [tuple(each.context.tolist()) for each in encoded]
        shared = common_start(contexts)
        rests = [context[len(shared) :] for context in contexts]
        tails = tuple(rest + self._answer(each) for rest, each in zip(rests, encoded, strict=True))
        room, unscored = max(map(len, tails)), tuple(map(len, rests))
        return Request(self._nonempty(shared), truncated, room, tails, unscored)

    def _answer(self, encoded: Encoded) -> Ids:
        """The answer's ids. If it does not fit even now, it is cut but keeps its end token."""
        ids, end = tuple(encoded.answer.tolist()), self._encoder.end_ids
        if (excess := len(encoded.ids) - self._limit) <= 0:
            return ids
        return ids[: max(len(ids) - len(end) - excess, 0 if end else 1)] + end

    def _nonempty(self, context: Ids) -> Ids:
        # Attention needs at least one token.
        return context or (self._encoder.tokenizer.eos_id,)
