"""Word and character error rates, of normalised text."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...extras import require_extra
from .measurement import Attempts, Measurement, UnsuitableMetricError, ratio_of_sums
from .words import joined, words


def word_error_rate(attempts: Attempts) -> Measurement:
    return _error_rate(attempts, "wer", _jiwer().process_words, " ".join)


def character_error_rate(attempts: Attempts) -> Measurement:
    """Spaces between words count as characters."""
    return _error_rate(attempts, "cer", _jiwer().process_characters, joined)


def _error_rate(
    attempts: Attempts, key: str, align: Callable[[str, str], Any], join: Callable[[list[str]], str]
) -> Measurement:
    """Total edits divided by total reference length. Of several references, the nearest counts."""
    counts = []
    for references, prediction, english in attempts.texts():
        hypothesis, *targets = (
            _normalize_english(text) if english else join(words(text))
            for text in (prediction, *references)
        )
        counts.append(min(_edits(align(text, hypothesis)) for text in targets))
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


def _edits(alignment: Any) -> tuple[int, int]:
    """The number of edits, and the length of the reference."""
    missed = alignment.substitutions + alignment.deletions
    return missed + alignment.insertions, missed + alignment.hits


def _normalize_english(text: str) -> str:
    from ...speech.transcripts import normalize_transcript

    try:
        return normalize_transcript(text)
    except ValueError:
        # A model that is stuck on a digit writes numbers too large to have a name.
        return normalize_transcript(re.sub(r"(\d)", r" \1 ", text))


def _jiwer() -> Any:
    require_extra("speech", "Scoring by WER or CER", "jiwer")
    import jiwer

    return jiwer
