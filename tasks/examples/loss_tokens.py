"""How many tokens of each example carry the loss."""

import numpy as np
import pyarrow as pa

from ..vocabulary.encoder import IGNORED_LABEL
from .arrays import flat_values


def count_loss_tokens(examples: pa.Table) -> np.ndarray:
    """Counts in `labels` for a decoder-only model's examples, and otherwise in `targets`."""
    values, offsets = flat_values(
        examples["labels" if "labels" in examples.column_names else "targets"]
    )
    reached = np.concatenate([[0], np.cumsum(values.to_numpy() != IGNORED_LABEL)])
    return np.asarray(np.diff(reached[offsets]))
