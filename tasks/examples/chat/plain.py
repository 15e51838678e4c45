"""Plain conversations from Arrow to ids, without a Python value for each turn.

The frames are those of `frames.py`, and the tokenizer gets the same texts as from `encode_all`.
"""

import json
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...prompts.conversation import Conversation
from ...prompts.prompt import Prompt
from ...prompts.proof.conversations import are_plain, plain_columns
from ...sources import Rows
from ...sources.arrow.reader import take_rows
from ..arrays import list_lengths, lists_of
from .encoder import ENCODED, USUAL_CHARACTERS
from .templated import ChatEncoder

PLAIN_COLUMNS = frozenset({"row", "targets_pretokenized", *ENCODED})
_TURN = re.compile(r"Zqturn(\d+)z")


class _Frame(NamedTuple):
    # For each piece of the sequence: the template's texts, and between them numbers of turns.
    pieces: list[list[str]]
    # A pattern for texts that it does not hold for.
    refused: str
    # One row, for the columns that do not depend on the texts.
    encoded: pa.Table


def encode_plain(
    encoder: ChatEncoder, prompt: Prompt, source: Rows, rows: np.ndarray, limit: int | None
) -> tuple[np.ndarray, pa.Table] | None:
    """The places among `rows` of those that are plain, and their `PLAIN_COLUMNS`."""
    if not (names := plain_columns(source)):
        return None
    lists = source.take(rows, names[:1])[0].combine_chunks()
    texts, bounds = (
        pc.struct_field(lists.values, names[2]).cast(pa.string()),
        lists.offsets.to_numpy(),
    )
    counts, ends = np.diff(bounds), np.append(0, pc.binary_length(texts).fill_null(0)).cumsum()
    # Of a long conversation, it takes the turns that may fit and one more exchange.
    room, turns = USUAL_CHARACTERS * (limit or 2**50), counts.copy()
    within = ends.searchsorted(ends[bounds[:-1]] + room) - bounds[:-1]
    if encoder.keeps_plain_whole(json.loads(prompt.template_kwargs or "{}")):
        counts = np.minimum(counts, within + 2 + (counts - within) % 2)
    counts[ends[bounds[:-1] + counts] - ends[bounds[:-1]] > 2 * room] = 0
    frames = {n: _frame(encoder, prompt, n) for n in set(counts.tolist()) if n > 1}
    if not (refused := {frame.refused for frame in frames.values() if frame}):
        return None
    counts[~are_plain(lists, *names[1:], "|".join(refused), encoder.trims_turns)] = 0
    groups = [(frame, np.flatnonzero(counts == n)) for n, frame in frames.items() if frame]
    if not len(places := np.concatenate([own for _, own in groups])):
        return None

    firsts = [(frame, bounds[own]) for frame, own in groups]
    ids, sizes, spans = encoder.tokenizer.locate_lists(_filled(texts, firsts, slice(-1)))
    answers = encoder.tokenizer.locate_lists(_filled(texts, firsts, slice(-1, None)))
    group_of = np.repeat(np.arange(len(groups)), [len(own) for _, own in groups])
    fixed = take_rows(pa.concat_tables(frame.encoded for frame, _ in groups), group_of)
    columns = {
        "row": pa.array(rows[places]),
        "targets_pretokenized": texts.take(bounds[places + 1] - 1),
        "inputs": lists_of(ids, sizes),
        "targets": lists_of(*answers[:2]),
        "earlier_answers": lists_of(spans.astype(np.int32), list_lengths(fixed["earlier_answers"])),
    }
    table = pa.table({name: fixed[name] for name in ENCODED} | columns)
    # As in `encode_all`, a sequence may end early only if an earlier answer is beyond the limit.
    earlier = list_lengths(table["earlier_answers"])
    last_ends = np.append(0, spans)[earlier.cumsum()] * (earlier > 0)
    holds = np.flatnonzero((counts == turns)[places] | (last_ends > (limit or 0)))
    return places[holds], table if len(holds) == len(table) else take_rows(table, holds)


def _filled(texts: pa.Array, groups: list[tuple[_Frame, np.ndarray]], wanted: slice) -> pa.Array:
    """Some pieces of each conversation. A group has where its conversations start in `texts`."""
    own: list[str] = []
    order, part_counts, piece_counts = [], [], []
    for frame, firsts in groups:
        pieces, columns = frame.pieces[wanted], []
        for number, part in (each for piece in pieces for each in enumerate(piece)):
            is_turn = number % 2
            columns.append(firsts + int(part) if is_turn else firsts * 0 + len(texts) + len(own))
            own += [] if is_turn else [part]
        order.append(np.stack(columns, axis=1).ravel())
        part_counts.append(np.tile(list(map(len, pieces)), len(firsts)))
        piece_counts.append(np.full(len(firsts), len(pieces)))
    parts = pa.concat_arrays([texts, pa.array(own, pa.string())]).take(np.concatenate(order))
    joined = pc.binary_join(lists_of(parts, np.concatenate(part_counts)), "")
    return lists_of(joined, np.concatenate(piece_counts))


@lru_cache(maxsize=1024)
def _frame(encoder: ChatEncoder, prompt: Prompt, count: int) -> _Frame | None:
    roles = ["system"] * (count % 2) + ["user", "assistant"] * (count // 2)
    turns = [{"role": role, "content": f"Zqturn{n}z"} for n, role in enumerate(roles)]
    kwargs = json.loads(prompt.template_kwargs or "{}")
    conversation = Conversation(turns, system=prompt.system or None, template_kwargs=kwargs or None)
    if not (found := encoder.copying_frame(conversation)):
        return None
    pieces = list(map(_TURN.split, found[0].pieces))
    return _Frame(pieces, found[1], encoder.encode_all([conversation]))
