"""Word and character error rates, of normalised text."""

import re
from collections.abc import Callable, Sequence

from ...speech.transcripts import normalize_transcript
from .measurement import Attempts, Measurement, UnsuitableMetricError, mean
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
    edits, lengths = zip(*counts, strict=True)
    if not any(lengths):
        raise UnsuitableMetricError("its targets hold no words. Make the transcript the target.")
    # The standard error's unit is the clip, since the errors in one are correlated.
    return {key: mean(edits, sizes=lengths)}


def _normalize_english(text: str) -> str:
    try:
        return normalize_transcript(text)
    except ValueError:
        # A model that is stuck on a digit writes numbers too large to have a name.
        return normalize_transcript(re.sub(r"(\d)", r" \1 ", text))
