"""Weights give what a metric gives for the examples repeated that often."""

import numpy as np
import pytest

from promptmix.evaluation.metrics import Truth
from promptmix.evaluation.metrics.catalogue import _METRICS
from promptmix.evaluation.metrics.scoring import measure_texts

WORDS = ["the", "a", "red", "cat", "sat", "down"]
GROUPS, SIZE = 6, 2
NOT_RESAMPLED = {"median_edit", "min_edit", "max_edit", "sum_edit"}
CASES = [(metric, 2) for metric in _METRICS]
CASES += [(m, 3) for m in _METRICS if m.name in ("Macro F1", "Matthews Correlation", "AUC")]


@pytest.mark.parametrize(("metric", "count"), CASES, ids=lambda x: getattr(x, "name", x))
def test_a_resampler_repeats_examples(metric, count):
    random = np.random.default_rng(0)
    if metric.reads == "text":
        classes = ()
        texts = [" ".join(random.choice(WORDS, random.integers(1, 8))) for _ in range(24)]
        targets, guesses = texts[:12], texts[:3] + texts[15:]
    else:
        classes = ("0", "1", "2")[:count] if metric.reads == "class" else ()
        labels = [*classes, "?"] if classes else ["0.1", "1", "2.5", "7"]
        targets, guesses = random.choice(labels, 12), random.choice([*labels, "?"], 12)
        # How wrong "no number" is depends on the range of the targets, which group 0 spans.
        if not classes:
            targets = ["-1", "9", *targets[2:]]

    def measure(groups):
        rows = [(SIZE * g + n, str(copy)) for copy, g in enumerate(groups) for n in range(SIZE)]
        gold = [frozenset(i for i, c in enumerate(classes) if c == text) for text in targets]
        truths = [Truth((str(targets[row]),), classes, gold[row], group) for row, group in rows]
        return next(measure_texts([metric], classes, truths, [guesses[row] for row, _ in rows]))

    draws = [
        list(range(GROUPS)),
        [0, 0, 0],
        *([0, *random.integers(GROUPS, size=5)] for _ in "abc"),
    ]
    weights = np.array([np.bincount(draw, minlength=GROUPS).repeat(SIZE) for draw in draws], float)
    whole, repeated = measure(range(GROUPS)), [measure(draw).values for draw in draws]

    assert whole.resamplers.keys() == whole.values.keys() - NOT_RESAMPLED
    for key, resampler in whole.resamplers.items():
        expected = [values.get(key, np.nan) for values in repeated]
        assert resampler(weights) == pytest.approx(expected, nan_ok=True, abs=1e-9)
