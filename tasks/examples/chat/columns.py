"""Conversations as columns of ids."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ...errors import TemplateError
from ...prompts.conversation import Conversation
from ..arrays import IDS, flat_values, lists_of
from ..text import CONVERSATION, conversations_in
from .encoded import ConversationEncoder, Encoded

_T = TypeVar("_T")
# Columns besides `inputs` and `targets`. `ending` has the ids after the last answer,
# `earlier_answers` the start and end in `inputs` of each earlier answer, and `spelled` the number
# of special tokens that the data has as text.
EXTRA_COLUMNS = {"ending": IDS, "earlier_answers": IDS, "spelled": pa.int32()}
ENCODED = ("inputs", "targets", *EXTRA_COLUMNS)


def encode_text(
    encoder: ConversationEncoder, text: pa.Table, with_choices: bool
) -> dict[str, pa.Array]:
    """The `ENCODED` columns of a table of text and, if asked, `choice_ids`."""
    return encode_pairs(encoder, text, with_choices) or encode_rows(encoder, text, with_choices)


def encode_conversations(
    encoder: ConversationEncoder, conversations: list[Conversation]
) -> pa.Table:
    """The `ENCODED` columns."""
    made = None
    if all(each.is_pair for each in conversations):
        inputs, answers = ([each.turns[n]["content"] for each in conversations] for n in (0, 1))
        text = {"inputs_pretokenized": inputs, "targets_pretokenized": answers}
        text[CONVERSATION] = pa.nulls(len(inputs))
        made = encode_pairs(encoder, pa.table(text), with_choices=False)
    return pa.table(made or _columns(encoder.encode(conversations)))


def encode_pairs(
    encoder: ConversationEncoder, text: pa.Table, with_choices: bool
) -> dict[str, pa.Array] | None:
    """As `encode_rows`, but each distinct answer is encoded once. None if that cannot be done."""
    if text[CONVERSATION].null_count < len(text):
        return None
    answers = text["targets_pretokenized"].combine_chunks()
    if with_choices:
        choices, offsets = flat_values(text["answer_choices"])
        answers = pa.concat_arrays([answers, choices])
    distinct, inputs = answers.dictionary_encode(), text["inputs_pretokenized"].combine_chunks()
    if not (pairs := encoder.encode_apart(inputs, distinct.dictionary.to_pylist())):
        return None
    of_answers = _columns(pairs.answers)
    targets, of_choices = distinct.indices[: len(text)], distinct.indices[len(text) :]
    made = {n: pairs.contexts if n == "inputs" else of_answers[n].take(targets) for n in ENCODED}
    if with_choices:
        made["choice_ids"] = lists_of(of_answers["targets"].take(of_choices), np.diff(offsets))
    return made


def encode_rows(
    encoder: ConversationEncoder, text: pa.Table, with_choices: bool
) -> dict[str, pa.Array]:
    conversations = conversations_in(text)
    encoded = _by_row(text, lambda conversation: encoder.encode([conversation])[0], conversations)
    made = _columns(encoded)
    if with_choices:
        choices = text["answer_choices"].to_pylist()
        answers = _by_row(text, _Choices(encoder).ids, conversations, encoded, choices)
        counts = np.fromiter(map(len, choices), np.int64, len(choices))
        made["choice_ids"] = lists_of(_lists([ids for own in answers for ids in own]), counts)
    return made


class _Choices:
    """Encodes each choice exactly as it would be encoded if it were the trained answer."""

    def __init__(self, encoder: ConversationEncoder) -> None:
        self._encoder = encoder
        # Most choices are one of a few labels.
        self._known: dict[str, np.ndarray] = {}

    def ids(self, conversation: Conversation, own: Encoded, choices: list[str]) -> list[np.ndarray]:
        context = own.context
        known = self._known if self._encoder.isolates_answer(context) else {}
        for choice in choices:
            if choice not in known:
                [answered] = self._encoder.encode([conversation.with_answer(choice)])
                if answered.context.tobytes() != context.tobytes():
                    raise TemplateError(
                        f"The choice {choice[:80]!r} changes the tokens that come before it, so "
                        "the choices cannot be ranked from one context. Use the prompt format "
                        "completion."
                    )
                known[choice] = answered.answer.copy()
        return [known[choice] for choice in choices]


def _by_row(text: pa.Table, work: Callable[..., _T], *columns: Sequence[Any]) -> list[_T]:
    """Like `map`, but an error names its row."""
    done: list[_T] = []
    try:
        for values in zip(*columns, strict=True):
            done.append(work(*values))
    except TemplateError as error:
        if "row" not in text.column_names:
            raise
        start = text["inputs_pretokenized"][len(done)].as_py()[:60]
        place = f"Row {text['row'][len(done)]} (counted from 0), which starts with {start!r}"
        raise TemplateError(f"{place}: {error}") from error
    return done


def _lists(parts: list[np.ndarray]) -> pa.ListArray:
    lengths = np.fromiter(map(len, parts), np.int64, len(parts))
    return lists_of(np.concatenate([np.zeros(0, np.int32), *parts]), lengths)


def _columns(encoded: Sequence[Encoded]) -> dict[str, pa.Array]:
    earlier = [[end for span in each.answers[:-1] for end in span] for each in encoded]
    return {
        "inputs": _lists([each.context for each in encoded]),
        "targets": _lists([each.answer for each in encoded]),
        "ending": _lists([each.ids[each.answers[-1][1] :] for each in encoded]),
        "earlier_answers": pa.array(earlier, IDS),
        "spelled": pa.array([each.spelled for each in encoded], pa.int32()),
    }
