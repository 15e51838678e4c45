"""Weights give what a metric gives for the examples repeated that often."""

import numpy as np
import pytest

from promptmix.evaluation.metrics import Truth
from promptmix.evaluation.metrics.catalogue import METRICS
from promptmix.evaluation.metrics.scoring import Scoring
from promptmix.evaluation.results import Answer

WORDS = ["the", "a", "red", "cat", "sat", "down"]
GROUPS, SIZE = 6, 2
NOT_RESAMPLED = {"median_edit", "min_edit", "max_edit", "sum_edit"}
CASES = [(metric, 2) for metric in METRICS]
CASES += [(m, 3) for m in METRICS if m.name in ("Macro F1", "Matthews Correlation", "AUC")]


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
        scoring, answers = Scoring([metric.name], classes), [Answer(0, guesses[n]) for n, _ in rows]
        return next(scoring.measure(scoring.attempts(zip(truths, answers, strict=True))))

    draws = [
        list(range(GROUPS)),
        [0, 0, 0],
        *([0, *random.integers(GROUPS, size=5)] for _ in "abc"),
    ]
    weights = np.array([np.bincount(draw, minlength=GROUPS).repeat(SIZE) for draw in draws], float)
    whole, repeated = measure(range(GROUPS)), [measure(draw) for draw in draws]

    assert {key for key in whole if whole[key].resample} == whole.keys() - NOT_RESAMPLED
    for key in whole.keys() - NOT_RESAMPLED:
        expected = [scores[key].value if key in scores else np.nan for scores in repeated]
        assert whole[key].resample(weights) == pytest.approx(expected, nan_ok=True, abs=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_scores_are_those_of_scikit_learn_and_scipy(score, seed):
    from scipy import stats
    from sklearn import metrics

    random = np.random.default_rng(seed)
    count, size = 2 + seed % 3, int(random.integers(3, 60))
    # Every class occurs, so that each score is defined.
    actual, predicted = (
        random.permutation([*range(count), *random.integers(count, size=size)]) for _ in "ab"
    )
    names = "Macro F1, Matthews Correlation, AUC, Pearson Correlation, Spearman Correlation"
    texts = [list(map(str, labels)) for labels in (actual, predicted)]
    found = score(names + ", F1" * (count == 2), *texts, " ||| ".join(map(str, range(count))))

    pairs = [(actual == n, predicted == n) for n in ([1] if count == 2 else range(count))]
    expected = {
        f"mean_{count}class_f1": metrics.f1_score(actual, predicted, average="macro"),
        "matthews_corrcoef": metrics.matthews_corrcoef(actual, predicted),
        "auc-roc": np.mean([metrics.roc_auc_score(*pair) for pair in pairs]),
        "auc-pr": np.mean([metrics.average_precision_score(*pair) for pair in pairs]),
        "pearson_corrcoef": stats.pearsonr(actual, predicted)[0],
        "spearman_corrcoef": stats.spearmanr(actual, predicted)[0],
        **({"f1": metrics.f1_score(actual, predicted)} if count == 2 else {}),
    }
    assert found.metrics == pytest.approx({k: 100 * v for k, v in expected.items()}, abs=1e-9)
