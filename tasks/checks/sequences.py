"""What a decoder-only model's examples lose when they are shortened to the length limit."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from ..errors import ModelError, TemplateError
from ..examples.causal import LOSS_COLUMNS, with_sequences
from ..examples.lazy import LazySplit
from ..vocabulary.pretrained import open_pretrained
from .stats import SHOWN_IDS, Tally, excerpt

UNFIT = "unfit"


def losses(split: LazySplit, long: pa.Table, limit: int) -> dict[str, Tally]:
    """Tallies what the examples in `long`, all over `limit`, lose.

    The keys are those of `LOSS_COLUMNS`, and `UNFIT` for examples that cannot be shortened enough.
    """
    rows, found = long["row"].to_numpy(), defaultdict[str, Tally](Tally)
    try:
        cut = split.cut(long, {"tokens": limit})
    except (ModelError, TemplateError) as error:
        if len(long) == 1:
            return {UNFIT: Tally(1, int(rows[0]), str(error))}
        for half in (long[: len(long) // 2], long[len(long) // 2 :]):
            for kind, tally in losses(split, half, limit).items():
                found[kind].add(tally)
        return found
    lost_by_kind = {kind: cut[kind].to_numpy() for kind in LOSS_COLUMNS}
    # An answer is cut only after its input is gone. `answer-cut` says so, so do not count it twice.
    lost_by_kind["truncated_inputs"] = (
        lost_by_kind["truncated_inputs"] & ~lost_by_kind["truncated_targets"]
    )
    for kind, examples in lost_by_kind.items():
        if len(places := np.flatnonzero(examples)):
            first = int(places[0])
            whole = with_sequences(long[first : first + 1])["input_ids"][0].values.to_numpy()
            lost = _missing(whole, cut["input_ids"][first].values.to_numpy())
            shown = np.delete(lost, np.s_[SHOWN_IDS:-SHOWN_IDS])
            text = excerpt(open_pretrained(split.task.model.name).tokenizer.decode_verbatim(shown))
            told = f"{len(whole):,} tokens, which lose {text}"
            found[kind] = Tally(len(places), int(rows[first]), told)
    return found


def _missing(whole: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The ids that were cut: `whole` without the prefix and suffix that it shares with `kept`."""
    start = _common_prefix_length(whole, kept)
    return whole[
        start : len(whole) - _common_prefix_length(whole[start:][::-1], kept[start:][::-1])
    ]


def _common_prefix_length(longer: np.ndarray, shorter: np.ndarray) -> int:
    return int(np.append(longer[: len(shorter)] != shorter, True).argmax())
