"""Audio in seqio: a waveform in each example, and Whisper's features in each batch."""

import weakref
from collections.abc import Mapping

import seqio
import tensorflow as tf

from ..examples.kinds.speech import AUDIO
from ..speech.features import MAX_FRAMES, MEL_BINS, clip_features
from ..system import log
from .tensors import Example, without_autograph

AUDIO_FEATURE = seqio.ContinuousFeature(dtype=tf.float32)
_Spec = seqio.FeatureConverter.FeatureSpec
_converters: "weakref.WeakSet[SpeechFeatureConverter]" = weakref.WeakSet()


class SpeechFeatureConverter(seqio.EncDecFeatureConverter):  # type: ignore[misc]
    """`seqio.EncDecFeatureConverter`, plus Whisper's features of each example's audio.

    It adds `input_features` and `feature_attention_mask`. The mask is all 0 for a text example.

    Args:
        pack: Must be False, since a row holds one clip.
        apply_length_check: Whether to fail on a feature that is longer than its given length.
        bos_id: The id that starts the decoder's input.
    """

    MODEL_FEATURES = {  # noqa: RUF012 (seqio's own attribute)
        **seqio.EncDecFeatureConverter.MODEL_FEATURES,
        "input_features": _Spec(tf.float32, rank=2, sequence_dim=1),
        "feature_attention_mask": _Spec(tf.int32),
    }

    def __init__(
        self, pack: bool = False, apply_length_check: bool = True, bos_id: int = 0
    ) -> None:
        if pack:
            raise ValueError("a row holds one clip, so speech cannot be packed: pass pack=False")
        super().__init__(pack=False, apply_length_check=apply_length_check, bos_id=bos_id)
        _converters.add(self)

    def __call__(
        self, ds: tf.data.Dataset, task_feature_lengths: Mapping[str, int]
    ) -> tf.data.Dataset:
        # `seqio.Evaluator` gives a length for every feature, but a clip's is always 30 s.
        lengths = {name: n for name, n in task_feature_lengths.items() if name != AUDIO}
        return super().__call__(ds, lengths)

    def get_model_feature_lengths(self, task_feature_lengths: Mapping[str, int]) -> dict[str, int]:
        frames = dict.fromkeys(("input_features", "feature_attention_mask"), MAX_FRAMES)
        return {**super().get_model_feature_lengths(task_feature_lengths), **frames}

    def _convert_example(self, features: Example) -> Example:
        if AUDIO not in features:
            raise ValueError(
                "these examples have no audio, as their experiment has no speech dataset: "
                "use seqio.EncDecFeatureConverter"
            )
        mel, mask = tf.numpy_function(
            clip_features, [features[AUDIO][None]], [tf.float32, tf.int32], stateful=False
        )
        return {
            **super()._convert_example(features),
            "input_features": tf.ensure_shape(mel[0], (MEL_BINS, MAX_FRAMES)),
            "feature_attention_mask": tf.ensure_shape(mask[0], (MAX_FRAMES,)),
        }


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def _add_empty_audio(dataset: tf.data.Dataset) -> tf.data.Dataset:
    # The length must be unknown to TensorFlow, or tf.data would not mix it with real clips.
    def add(example: Example) -> Example:
        empty = tf.compat.v1.placeholder_with_default(tf.zeros([0]), [None])
        return {**example, AUDIO: empty}

    return dataset.map(without_autograph(add))


def add_empty_audio(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Lets a text task mix with speech. It runs after the cache, so the cache has no audio."""
    return _add_empty_audio(dataset)


def warn_if_audio_is_lost(lengths: Mapping[str, int]) -> None:
    # A task cannot see which converter will be used, but seqio's readers all create it first.
    if not _converters and AUDIO not in lengths:
        log.warn_once(
            "a speech task is being read, and seqio's own feature converters leave its audio out. "
            "Use promptmix.SpeechFeatureConverter() or, with a converter of your own, give `audio` "
            "a length too."
        )
