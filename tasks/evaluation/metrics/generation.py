"""Metrics of free text, with t5's settings."""

import re
import statistics
from itertools import zip_longest

from .measurement import Attempts, Measurement, means

_ROUGE_TYPES = ("rouge1", "rouge2", "rougeLsum")
_WORD_BREAK = re.compile(r"\W")


def bleu(attempts: Attempts) -> Measurement:
    from sacrebleu.metrics.bleu import BLEU

    # One stream for each nth reference, with None where an example has fewer.
    streams = list(zip_longest(*(truth.references for truth in attempts.truths)))
    # `force` only silences a warning about text that looks tokenised, as gigaword's is.
    scorer = BLEU(tokenize="intl", smooth_method="exp", force=True)
    # Rounding in the logarithms takes a perfect score just past 100.
    return Measurement({"bleu": min(scorer.corpus_score(attempts.predictions, streams).score, 100)})


def rouge(attempts: Attempts) -> Measurement:
    from rouge_score import rouge_scorer, tokenizers  # type: ignore[import-untyped]

    # Left to pick this same tokenizer, the scorer logs, which sets up the root logger.
    scorer = rouge_scorer.RougeScorer(_ROUGE_TYPES, tokenizer=tokenizers.DefaultTokenizer())
    scores = [
        scorer.score_multi(list(map(_sentence_lines, truth.references)), _sentence_lines(text))
        for truth, text in attempts.pairs()
    ]
    return means({key.lower(): [score[key].fmeasure for score in scores] for key in _ROUGE_TYPES})


def edit_distance(attempts: Attempts) -> Measurement:
    """In words, ignoring case, to the nearest reference."""
    import editdistance  # type: ignore[import-untyped]

    distances: list[float] = [
        min(editdistance.distance(_words(prediction), _words(text)) for text in truth.references)
        for truth, prediction in attempts.pairs()
    ]
    mean = means({"mean_edit": distances}, scale=1)
    spread = {
        "median_edit": statistics.median(distances),
        "min_edit": min(distances),
        "max_edit": max(distances),
        "sum_edit": sum(distances),
    }
    return Measurement(mean.values | spread, mean.standard_error)


def _sentence_lines(text: str) -> str:
    return text.replace(" . ", " .\n")


def _words(text: str) -> list[str]:
    return _WORD_BREAK.split(text.lower())
