"""Conversations as columns of ids."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation
from ...system.errors import TemplateError
from ..arrays import IDS, flat_values, lists_of
from ..text import CONVERSATION, conversations_in
from .encoder import ConversationEncoder, Encoded

_T = TypeVar("_T")
# Columns besides `inputs` and `targets`. `ending` has the ids after the last answer,
# `earlier_answers` the start and end in `inputs` of each earlier answer, and `spelled` the number
# of special tokens that the data has as text.
EXTRA_COLUMNS = {"ending": IDS, "earlier_answers": IDS, "spelled": pa.int32()}
ENCODED = ("inputs", "targets", *EXTRA_COLUMNS)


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
    distinct, inputs = answers.dictionary_encode(), text["inputs_pretokenized"].to_pylist()
    if not (apart := encoder.encode_apart(inputs, distinct.dictionary.to_pylist())):
        return None
    contexts, of_answers = apart[0], as_columns(apart[1])
    targets, of_choices = distinct.indices[: len(text)], distinct.indices[len(text) :]
    made = {n: contexts if n == "inputs" else of_answers[n].take(targets) for n in ENCODED}
    if with_choices:
        made["choice_ids"] = lists_of(of_answers["targets"].take(of_choices), np.diff(offsets))
    return made


def encode_rows(
    encoder: ConversationEncoder, text: pa.Table, with_choices: bool
) -> dict[str, pa.Array]:
    """The `ENCODED` columns of a table of text and, if asked, `choice_ids`."""
    conversations = conversations_in(text)
    encoded = _by_row(text, encoder.encode, conversations)
    made = as_columns(encoded)
    if with_choices:
        choices = text["answer_choices"].to_pylist()
        answers = _by_row(text, partial(_choice_ids, encoder, {}), conversations, encoded, choices)
        counts = np.fromiter(map(len, choices), np.int64, len(choices))
        made["choice_ids"] = lists_of(_lists([ids for own in answers for ids in own]), counts)
    return made


def _choice_ids(
    encoder: ConversationEncoder,
    known: dict[str, np.ndarray],
    conversation: Conversation,
    own: Encoded,
    choices: list[str],
) -> list[np.ndarray]:
    """The ids that each choice has as the trained answer. Most are one of a few `known` labels."""
    context = own.context
    known = known if encoder.isolates_answer(context) else {}
    for choice in choices:
        if choice not in known:
            answered = encoder.encode(conversation.with_answer(choice))
            if answered.context.tobytes() != context.tobytes():
                raise TemplateError(
                    f"The choice {choice[:80]!r} changes the tokens that come before it, so the "
                    "choices cannot be ranked from one context. Use the prompt format completion."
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


def as_columns(encoded: Sequence[Encoded]) -> dict[str, pa.Array]:
    earlier = [[end for span in each.answers[:-1] for end in span] for each in encoded]
    return {
        "inputs": _lists([each.context for each in encoded]),
        "targets": _lists([each.answer for each in encoded]),
        "ending": _lists([each.ids[each.answers[-1][1] :] for each in encoded]),
        "earlier_answers": pa.array(earlier, IDS),
        "spelled": pa.array([each.spelled for each in encoded], pa.int32()),
    }
