"""Finds, in Arrow, the conversations that are only questions and answers in turn.

Those are kept whole, so the index need not read them as Python values.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...sources import Rows
from ...sources.arrow.types import is_list, is_text
from ..rows import match_columns
from ..shapes import SHAPES
from ..shapes.messages import COLUMNS
from .columns import WHITE_SPACE, as_numpy, is_present, matches

# These may add to a conversation that ends with its answer, or drop it.
_DECIDING = {*SHAPES["messages"].others} - {*COLUMNS["context"]}
_KEYS = (("role", "content"), ("from", "value"))


def plain_conversations(source: Rows, rows: range, without: str = "") -> np.ndarray:
    """A mask of `rows`, as the shape `messages` reads them.

    With `without`, no turn may have that text, or start with whitespace.
    """
    masks, columns = [], match_columns(COLUMNS["turns"], source.columns)
    if len(columns) == 1 and not match_columns(_DECIDING, source.columns):
        lists = source.read(rows.start, rows.stop, columns.values())[0]
        turn = lists.type.value_type if is_list(lists.type) else pa.null()
        fields = {f.name: is_text(f.type) for f in turn} if pa.types.is_struct(turn) else {}
        for keys in _KEYS:
            if fields == dict.fromkeys(keys, True):
                masks = [_are_plain(chunk, *keys, without) for chunk in lists.chunks if len(chunk)]
    return np.concatenate(masks) if masks else np.zeros(len(rows), bool)


def _are_plain(lists: pa.Array, role: str, content: str, without: str) -> np.ndarray:
    bounds = as_numpy(lists.offsets).astype(np.int64)
    turns, bounds = lists.values[bounds[0] : bounds[-1]], bounds - bounds[0]
    sizes, roles = np.diff(bounds), pc.struct_field(turns, role)
    # Counted from a conversation's end, answers are at odd places and questions at even ones.
    places = np.repeat(bounds[1:], sizes) - np.arange(len(turns))
    is_first = places == np.repeat(sizes, sizes)
    is_odd = np.where(is_first, matches(roles, "^system$"), matches(roles, "^(assistant|gpt)$"))
    fits = np.where(places % 2, is_odd, matches(roles, "^(user|human)$"))
    texts = pc.struct_field(turns, content)
    fits &= matches(texts, f"{'^' if without else ''}[^{WHITE_SPACE}]")
    if without:
        fits &= ~matches(texts, without)
    misfits = np.diff(np.concatenate([[0], np.cumsum(~fits)])[bounds])
    return np.asarray((misfits == 0) & (sizes > 1) & is_present(lists))
