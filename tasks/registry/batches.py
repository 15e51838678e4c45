"""A few examples of a registered task or mixture, read through seqio, as plain Python values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import seqio


def packed_examples(name: str, lengths: Mapping[str, int], rows: int) -> list[dict[str, Any]]:
    """The examples in the first `rows` of a shuffled and packed training batch."""
    dataset = seqio.get_dataset(
        name,
        task_feature_lengths=lengths,
        feature_converter=seqio.EncDecFeatureConverter(pack=True),
        shuffle=True,
        num_epochs=None,
        seed=0,
        verbose=False,
    )
    return [
        {
            "row": row,
            "segment": segment,
            "inputs": x["encoder_input_tokens"][x["encoder_segment_ids"] == segment].tolist(),
            "targets": x["decoder_target_tokens"][x["decoder_segment_ids"] == segment].tolist(),
        }
        for row, x in enumerate(dataset.take(rows).as_numpy_iterator())
        for segment in range(1, x["encoder_segment_ids"].max() + 1)
    ]


def first_examples(name: str, split: str, count: int) -> list[dict[str, Any]]:
    task = seqio.TaskRegistry.get(name)
    dataset = task.get_dataset(None, split=split, shuffle=False)
    return [
        {key: x.decode() if isinstance(x, bytes) else np.asarray(x).tolist() for key, x in items}
        for items in map(dict.items, dataset.take(count).as_numpy_iterator())
    ]
