"""seqio's feature converters, for models in which id 0 is a real token.

seqio takes 0 for padding. It gives that token no loss and no segment, and its packing drops a
token from the end of an example for each one within it.
"""

from collections.abc import Mapping
from typing import Any

import seqio
import tensorflow as tf

from .tensors import Example, without_autograph


class _KeepsZero(seqio.FeatureConverter):  # type: ignore[misc]
    """Converts ids that are one higher, and lowers them again. Padding is still 0."""

    def __init__(self, *, bos_id: int = 0, **options: Any) -> None:
        super().__init__(bos_id=bos_id + 1, **options)

    def __call__(
        self, ds: tf.data.Dataset, task_feature_lengths: Mapping[str, int]
    ) -> tf.data.Dataset:
        def up(example: Example) -> Example:
            sides = {"inputs", "targets", "suffixes"} & example.keys()
            return example | {side: example[side] + 1 for side in sides}

        def down(example: Example) -> Example:
            names = (name for name in example if name.endswith(("_input_tokens", "_target_tokens")))
            return example | {name: tf.maximum(example[name] - 1, 0) for name in names}

        converted = super().__call__(ds.map(without_autograph(up)), task_feature_lengths)
        return converted.map(without_autograph(down))


class DecoderFeatureConverter(_KeepsZero, seqio.DecoderFeatureConverter):  # type: ignore[misc]
    """`seqio.DecoderFeatureConverter`, with id 0 as a token like any other."""


class EncDecFeatureConverter(_KeepsZero, seqio.EncDecFeatureConverter):  # type: ignore[misc]
    """`seqio.EncDecFeatureConverter`, with id 0 as a token like any other."""
