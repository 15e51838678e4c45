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
    masks = []
    if names := plain_columns(source):
        chunks = source.read(rows.start, rows.stop, names[:1])[0].chunks
        masks = [are_plain(chunk, *names[1:], without) for chunk in chunks if len(chunk)]
    return np.concatenate(masks) if masks else np.zeros(len(rows), bool)


def plain_columns(source: Rows) -> tuple[str, str, str] | None:
    """The column of turns with their keys for role and text, if its rows may be plain."""
    columns = list(match_columns(COLUMNS["turns"], source.columns).values())
    if len(columns) != 1 or match_columns(_DECIDING, source.columns):
        return None
    kind = source.read(0, 0, columns)[0].type
    turn = kind.value_type if is_list(kind) else pa.null()
    fields = {f.name: is_text(f.type) for f in turn} if pa.types.is_struct(turn) else {}
    return next(
        ((columns[0], *keys) for keys in _KEYS if fields == dict.fromkeys(keys, True)), None
    )


def are_plain(
    lists: pa.Array, role: str, content: str, without: str, is_trimmed: bool = False
) -> np.ndarray:
    """`without` is a pattern. With `is_trimmed`, no turn may end in whitespace either."""
    bounds = as_numpy(lists.offsets).astype(np.int64)
    turns, bounds = lists.values[bounds[0] : bounds[-1]], bounds - bounds[0]
    sizes, roles = np.diff(bounds), pc.struct_field(turns, role)
    # Counted from a conversation's end, answers are at odd places and questions at even ones.
    places = np.repeat(bounds[1:], sizes) - np.arange(len(turns))
    is_first = places == np.repeat(sizes, sizes)
    is_system, is_answer, is_question = _match_few(roles, "system", "assistant|gpt", "user|human")
    fits = np.where(places % 2, np.where(is_first, is_system, is_answer), is_question)
    texts, visible = pc.struct_field(turns, content), f"[^{WHITE_SPACE}]"
    if without:
        fits &= _match_few(pc.utf8_slice_codeunits(texts, 0, 1), visible)[0]
    fits &= ~matches(texts, without) if without else matches(texts, visible)
    if is_trimmed:
        fits &= _match_few(pc.utf8_slice_codeunits(texts, -1), visible)[0]
    misfits = np.diff(np.concatenate([[0], np.cumsum(~fits)])[bounds])
    return np.asarray((misfits == 0) & (sizes > 1) & is_present(lists))


def _match_few(texts: pa.Array, *patterns: str) -> list[np.ndarray]:
    """For each pattern, which texts are just that. Each distinct text is tried once."""
    distinct = pc.dictionary_encode(texts, null_encoding="encode")
    places = as_numpy(distinct.indices)
    return [matches(distinct.dictionary, f"^({pattern})$")[places] for pattern in patterns]
