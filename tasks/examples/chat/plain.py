"""Plain conversations from Arrow to ids, with no Python code run for each of them.

The frames are those of `frames.py`, and the tokenizer gets the same texts as from `encode_all`.
"""

import json
import re
from functools import lru_cache
from itertools import islice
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

    prompts, answers = _filled(texts, [(frame, bounds[own]) for frame, own in groups])
    ids, sizes, spans = encoder.tokenizer.locate_all(prompts)
    group_of = np.repeat(np.arange(len(groups)), [len(own) for _, own in groups])
    fixed = take_rows(pa.concat_tables(frame.encoded for frame, _ in groups), group_of)
    columns = {
        "row": pa.array(rows[places]),
        "targets_pretokenized": texts.take(bounds[places + 1] - 1),
        "inputs": lists_of(ids, sizes),
        "targets": lists_of(*encoder.tokenizer.locate_all(answers)[:2]),
        "earlier_answers": lists_of(spans.astype(np.int32), list_lengths(fixed["earlier_answers"])),
    }
    table = pa.table({name: fixed[name] for name in ENCODED} | columns)
    # As in `encode_all`, a sequence may end early only if an earlier answer is beyond the limit.
    earlier = list_lengths(table["earlier_answers"])
    last_ends = np.append(0, spans)[earlier.cumsum()] * (earlier > 0)
    holds = np.flatnonzero((counts == turns)[places] | (last_ends > (limit or 0)))
    return places[holds], table if len(holds) == len(table) else take_rows(table, holds)


def _filled(
    texts: pa.Array, groups: list[tuple[_Frame, np.ndarray]]
) -> tuple[list[tuple[str, ...]], list[tuple[str]]]:
    """The pieces of each prompt and answer. A group has where its conversations start."""
    wanted = [
        np.add.outer([int(n) for piece in frame.pieces for n in piece[1::2]], firsts).ravel()
        for frame, firsts in groups
    ]
    turns = iter(texts.take(np.concatenate(wanted)).to_pylist())
    prompts, answers = list[tuple[str, ...]](), list[tuple[str]]()
    for frame, firsts in groups:
        count, pieces = len(firsts), []
        for piece in frame.pieces:
            parts = (
                list(islice(turns, count)) if n % 2 else [x] * count for n, x in enumerate(piece)
            )
            pieces.append(map("".join, zip(*parts, strict=True)))
        prompts += zip(*pieces[:-1], strict=True)
        answers += zip(pieces[-1])
    return prompts, answers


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
