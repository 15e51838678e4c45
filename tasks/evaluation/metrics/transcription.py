"""Word and character error rates, of normalised text."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .measurement import Attempts, Measurement, UnsuitableMetricError, ratio_of_sums
from .words import joined, words


def word_error_rate(attempts: Attempts) -> Measurement:
    return _error_rate(attempts, "wer", " ".join, str.split)


def character_error_rate(attempts: Attempts) -> Measurement:
    """Spaces between words count as characters."""
    return _error_rate(attempts, "cer", joined, str.strip)


def _error_rate(
    attempts: Attempts,
    key: str,
    join: Callable[[list[str]], str],
    units: Callable[[str], Sequence[str]],
) -> Measurement:
    """Total edits divided by total reference length. Of several references, the nearest counts."""
    import editdistance  # type: ignore[import-untyped]

    counts = []
    for references, prediction, english in attempts.texts():
        heard, *targets = (
            units(_normalize_english(text) if english else join(words(text)))
            for text in (prediction, *references)
        )
        counts.append(min((editdistance.distance(each, heard), len(each)) for each in targets))
    total = sum(length for _, length in counts)
    if not total:
        raise UnsuitableMetricError("its targets hold no words. Make the transcript the target.")
    rate = sum(edits for edits, _ in counts) / total
    error = None
    if (size := len(counts)) > 1:
        # The standard error of a ratio of sums. The unit is the clip, since its errors are
        # correlated.
        squares = math.fsum((edits - rate * length) ** 2 for edits, length in counts)
        error = 100 * math.sqrt(squares * size / (size - 1)) / total
    mistakes, lengths = np.transpose(counts)
    resampler = partial(ratio_of_sums, 100.0 * mistakes, lengths)
    return Measurement({key: 100 * rate}, error, resamplers={key: resampler})


def _normalize_english(text: str) -> str:
    from ...speech.transcripts import normalize_transcript

    try:
        return normalize_transcript(text)
    except ValueError:
        # A model that is stuck on a digit writes numbers too large to have a name.
        return normalize_transcript(re.sub(r"(\d)", r" \1 ", text))
