"""A table of text as columns of ids."""

from collections.abc import Hashable

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation
from ...sources.arrow.reader import take_rows
from ...system.errors import TemplateError
from ..arrays import flat_values, lists_of
from ..text import conversations_in
from .encoder import ConversationEncoder, RowError
from .pairs import encode_pairs
from .templated import ChatEncoder

# A column that a table of text may have: which of its row's sequences an example is.
PART = "part"


def encode_text(
    encoder: ConversationEncoder, text: pa.Table, with_choices: bool, limit: int | None
) -> pa.Table:
    """The `ENCODED` columns and, if asked, `choice_ids`. An error names its row."""
    found = isinstance(encoder, ChatEncoder) and encode_pairs(encoder, text, with_choices, limit)
    if not found:
        return _encode_each(encoder, text, with_choices, limit)
    places, made = found
    if not len(others := np.delete(np.arange(len(text)), places)):
        return made
    rest = _encode_each(encoder, take_rows(text, others), with_choices, limit)
    return take_rows(pa.concat_tables([made, rest]), np.argsort(np.concatenate([places, others])))


def _encode_each(
    encoder: ConversationEncoder, text: pa.Table, with_choices: bool, limit: int | None
) -> pa.Table:
    conversations = conversations_in(text)
    parts = text[PART].to_pylist() if PART in text.column_names else ()
    try:
        made = encoder.encode_all(conversations, parts, limit)
    except RowError as error:
        if "row" not in text.column_names:
            raise
        start = conversations[error.place].plain_input()[:60]
        place = f"Row {text['row'][error.place]} (counted from 0), which starts with {start!r}"
        raise TemplateError(f"{place}: {error}") from error
    if not with_choices:
        return made
    choices = _choice_ids(encoder, conversations, made["inputs"], text["answer_choices"])
    return made.append_column("choice_ids", choices)


def _choice_ids(
    encoder: ConversationEncoder,
    conversations: list[Conversation],
    prompts: pa.ChunkedArray,
    choices: pa.ChunkedArray,
) -> pa.ListArray:
    """The ids that each choice has as the answer. They are the same after the same header."""
    values, offsets = flat_values(prompts)
    ids, header = values.to_numpy(), encoder.header_length
    known, answered, places = dict[Hashable, int](), list[Conversation](), list[int]()
    for conversation, end, own in zip(conversations, offsets[1:], choices.to_pylist(), strict=True):
        after = ids[end - header : end].tobytes() if header else len(places)
        for choice in own:
            if (after, choice) not in known:
                known[after, choice] = len(answered)
                answered.append(conversation.with_answer(choice))
            places.append(known[after, choice])
    targets = encoder.encode_all(answered)["targets"].combine_chunks()
    return lists_of(targets.take(np.array(places, int)), np.diff(flat_values(choices)[1]))
