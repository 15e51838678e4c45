"""Metrics of free text, with t5's settings."""

import re
import statistics
from collections.abc import Callable, Sequence
from types import SimpleNamespace

import numpy as np

from .measurement import Attempts, Measurement, Score, mean, weighted
from .words import spaced, words, words_and_gaps

_ROUGE_TYPES = ("rouge1", "rouge2", "rougeLsum")


def bleu(attempts: Attempts) -> Measurement:
    from sacrebleu.metrics.bleu import BLEU

    # `force` and `effective_order` only silence warnings: a sentence's own score is not used.
    scorer = BLEU(tokenize="intl", force=True, effective_order=True)
    counts = []
    for references, prediction, english in attempts.texts():
        guess, *answers = (text if english else spaced(text) for text in (prediction, *references))
        one = scorer.sentence_score(guess, answers)
        counts.append([*one.counts, *one.totals, one.sys_len, one.ref_len])
    table = np.array(counts, dtype=float)

    def resampler(weights: np.ndarray) -> np.ndarray:
        sums = (weights @ table).astype(int).tolist()
        scores = [BLEU.compute_bleu(x[:4], x[4:8], x[8], x[9], "exp").score for x in sums]
        # Rounding in the logarithms takes a perfect score just past 100.
        return np.asarray(np.minimum(scores, 100))

    return weighted(attempts, {"bleu": resampler})


def rouge(attempts: Attempts) -> Measurement:
    scores = _rouge(attempts, _ROUGE_TYPES, stems=False, prepare=_sentence_lines)
    return {key.lower(): score for key, score in scores.items()}


def rouge_l(attempts: Attempts) -> Measurement:
    """Super-NaturalInstructions' rule: the text is one sequence, and words are stemmed."""
    return _rouge(attempts, ["rougeL"], stems=True, prepare=str)


def _rouge(
    attempts: Attempts, kinds: Sequence[str], stems: bool, prepare: Callable[[str], str]
) -> Measurement:
    from rouge_score import rouge_scorer, tokenizers  # type: ignore[import-untyped]

    def any_words(text: str) -> list[str]:
        return [own.tokenize(x)[0] if stems and x.isascii() else x for x in words(text)]

    # Without a tokenizer the scorer logs a line, which configures the root logger.
    own = tokenizers.DefaultTokenizer(use_stemmer=stems)
    ascii_only = rouge_scorer.RougeScorer(kinds, tokenizer=own)
    any_script = rouge_scorer.RougeScorer(kinds, tokenizer=SimpleNamespace(tokenize=any_words))
    scores = [
        (ascii_only if english else any_script).score_multi(
            list(map(prepare, references)), prepare(prediction)
        )
        for references, prediction, english in attempts.texts()
    ]
    return {kind: mean([score[kind].fmeasure for score in scores]) for kind in kinds}


def edit_distance(attempts: Attempts) -> Measurement:
    """In words, ignoring case, to the nearest reference."""
    import editdistance  # type: ignore[import-untyped]

    distances: list[float] = []
    for references, prediction, english in attempts.texts():
        split = _english_words if english else words_and_gaps
        guess = split(prediction)
        distances.append(min(editdistance.distance(guess, split(text)) for text in references))
    spread: dict[str, Callable[..., float]]
    spread = {"median": statistics.median, "min": min, "max": max, "sum": sum}
    others = {f"{name}_edit": Score(float(of(distances))) for name, of in spread.items()}
    return {"mean_edit": mean(distances, scale=1), **others}


def _sentence_lines(text: str) -> str:
    return text.replace(" . ", " .\n")


def _english_words(text: str) -> list[str]:
    return re.split(r"\W", text.lower())
