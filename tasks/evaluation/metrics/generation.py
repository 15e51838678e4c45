"""Metrics of free text, with t5's settings."""

import re
import statistics
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from .measurement import Attempts, Measurement, means
from .words import spaced, words, words_and_gaps

_ROUGE_TYPES = ("rouge1", "rouge2", "rougeLsum")
_WORD_BREAK = re.compile(r"\W")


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

    (value,) = resampler(np.ones((1, len(table))))
    return Measurement({"bleu": value}, resamplers={"bleu": resampler})


def rouge(attempts: Attempts) -> Measurement:
    from rouge_score import rouge_scorer, tokenizers  # type: ignore[import-untyped]

    # Pass the default tokenizer: otherwise the scorer logs a line, which configures the root
    # logger.
    ascii_only = rouge_scorer.RougeScorer(_ROUGE_TYPES, tokenizer=tokenizers.DefaultTokenizer())
    any_script = rouge_scorer.RougeScorer(_ROUGE_TYPES, tokenizer=SimpleNamespace(tokenize=words))
    scores = [
        (ascii_only if english else any_script).score_multi(
            list(map(_sentence_lines, references)), _sentence_lines(prediction)
        )
        for references, prediction, english in attempts.texts()
    ]
    return means({key.lower(): [score[key].fmeasure for score in scores] for key in _ROUGE_TYPES})


def rouge_l(attempts: Attempts) -> Measurement:
    """Super-NaturalInstructions' rule: the text is one sequence, and words are stemmed."""
    from rouge_score import rouge_scorer, tokenizers

    stems = tokenizers.DefaultTokenizer(use_stemmer=True)

    def any_stems(text: str) -> list[str]:
        return [stems.tokenize(word)[0] if word.isascii() else word for word in words(text)]

    ascii_only = rouge_scorer.RougeScorer(["rougeL"], tokenizer=stems)
    any_script = rouge_scorer.RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=any_stems))
    scores = [
        (ascii_only if english else any_script).score_multi(references, prediction)["rougeL"]
        for references, prediction, english in attempts.texts()
    ]
    return means({"rougeL": [score.fmeasure for score in scores]})


def edit_distance(attempts: Attempts) -> Measurement:
    """In words, ignoring case, to the nearest reference."""
    import editdistance  # type: ignore[import-untyped]

    distances: list[float] = []
    for references, prediction, english in attempts.texts():
        split = _english_words if english else words_and_gaps
        guess = split(prediction)
        distances.append(min(editdistance.distance(guess, split(text)) for text in references))
    mean = means({"mean_edit": distances}, scale=1)
    spread = {
        "median_edit": statistics.median(distances),
        "min_edit": min(distances),
        "max_edit": max(distances),
        "sum_edit": sum(distances),
    }
    return replace(mean, values=mean.values | spread)


def _sentence_lines(text: str) -> str:
    return text.replace(" . ", " .\n")


def _english_words(text: str) -> list[str]:
    return _WORD_BREAK.split(text.lower())
