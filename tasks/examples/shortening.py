"""Makes a long conversation fit a length. It keeps its frame, and its answer as long as it can."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntFlag
from typing import NamedTuple

from ..errors import ModelError
from ..prompts.conversation import Conversation
from .encoded import ConversationEncoder, Encoded


class Loss(IntFlag):
    """What an example lost, in the order in which it goes."""

    DEMONSTRATIONS = 1
    TURNS = 2
    INPUT = 4
    ANSWER = 8


class Shortened(NamedTuple):
    conversation: Conversation
    encoded: Encoded
    lost: Loss


def shorten(
    encoder: ConversationEncoder, conversations: Sequence[Conversation], limit: int
) -> list[Shortened]:
    """Each in at most `limit` tokens, encoded as a whole conversation."""
    pairs = zip(conversations, encoder.encode(conversations), strict=True)
    return [_shorten(encoder, Shortened(*pair, Loss(0)), limit) for pair in pairs]


def check_frame(encoder: ConversationEncoder, limit: int) -> None:
    """Refuses a length that leaves no room for any text."""
    if (frame := len(encoder.encode([Conversation.of_pair("a", "a")])[0].ids)) > limit:
        raise ModelError(
            f"A length of {limit} tokens is too short: the prompt format's frame, with one token "
            f"of input and one of answer, takes {frame}. Raise the length."
        )


def _shorten(encoder: ConversationEncoder, now: Shortened, limit: int) -> Shortened:
    while (excess := len(now.encoded.ids) - limit) > 0:
        conversation, turns = now.conversation, list(now.conversation.turns)
        users = [number for number, turn in enumerate(turns) if turn["role"] == "user"]
        if shown := conversation.demonstrations:
            conversation, lost = (
                replace(conversation, demonstrations=shown[:-1]),
                Loss.DEMONSTRATIONS,
            )
        elif len(users) > 1:
            del turns[users[0] : users[1]]
            conversation, lost = replace(conversation, turns=turns), Loss.TURNS
        else:
            place, lost = (
                (users[0], Loss.INPUT) if turns[users[0]]["content"] else (-1, Loss.ANSWER)
            )
            if not turns[place]["content"]:
                raise ModelError(f"A length of {limit} tokens is too short for the frame.")
            ids = encoder.tokenizer.encode_literally(turns[place]["content"])
            room = max(0, len(ids) - excess)
            fitted = conversation.fit(room) if conversation.fit and place >= 0 and room else None
            turns[place] = turns[place] | {
                "content": fitted or encoder.tokenizer.decode(ids[:room])
            }
            conversation = replace(conversation, turns=turns, fit=None)
        now = Shortened(conversation, encoder.encode([conversation])[0], now.lost | lost)
    return now
