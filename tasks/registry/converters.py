"""seqio's feature converters, for models in which id 0 is a real token.

seqio takes 0 for padding. It gives that token no loss and no segment, and its packing cuts one
token from the end of an example for each 0 in it.
"""

from collections.abc import Mapping
from typing import Any

import seqio
import tensorflow as tf

from .tensors import Example, without_autograph


class _KeepsZero(seqio.FeatureConverter):  # type: ignore[misc]
    """Adds 1 to every id before seqio converts them, and subtracts it after. Padding is still 0."""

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
    """`seqio.DecoderFeatureConverter`, with id 0 as a token like any other.

    Args:
        bos_id: The id that starts the decoder's input.
        **options: The other keyword arguments of seqio's class, such as `pack` and
            `loss_on_targets_only`.
    """


class EncDecFeatureConverter(_KeepsZero, seqio.EncDecFeatureConverter):  # type: ignore[misc]
    """`seqio.EncDecFeatureConverter`, with id 0 as a token like any other.

    Args:
        bos_id: The id that starts the decoder's input.
        **options: The other keyword arguments of seqio's class, such as `pack`.
    """
