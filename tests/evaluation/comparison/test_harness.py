"""`harness/` is what lm-evaluation-harness 0.4.13 wrote for two models on three small tasks.

Only its description of the machine was removed.
"""

import json
import shutil
from pathlib import Path

import pytest

import promptmix
from promptmix.system.errors import EvaluationError

LOGS = Path(__file__).parent / "harness"
ARMS = {"small": LOGS / "small", "chat": LOGS / "chat"}


def reported(arm, task, key):
    (path,) = ARMS[arm].glob("*/results_*.json")
    return 100 * json.loads(path.read_text())["results"][task][key]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(next(ARMS["chat"].iterdir()), tmp_path / "copy")


@pytest.mark.parametrize(
    ("metric", "keys"),
    [
        (None, {"pick": "acc,none", "sums": "exact_match,strict-match"}),
        ("acc_norm", {"pick": "acc_norm,none"}),
        ("exact_match,flexible-extract", {"sums": "exact_match,flexible-extract"}),
    ],
)
def test_the_scores_are_those_that_the_harness_reported(metric, keys):
    rows = promptmix.compare(ARMS, metric=metric).to_json()["datasets"]

    assert [row["dataset"] for row in rows] == list(keys)
    for row, key in zip(rows, keys.items(), strict=True):
        expected = reported("small", *key), reported("chat", *key)
        assert (row["baseline_score"], row["score"]) == pytest.approx(expected)
        assert (row["examples"], row["low"] <= row["difference"] <= row["high"]) == (6, True)


def test_what_is_no_mean_is_left_out_by_name():
    warnings = "\n".join(promptmix.compare(ARMS).warnings)

    assert "f1 of pick" in warnings and "word_perplexity of prose" in warnings


def test_the_report_has_the_harnesss_error(tmp_path):
    report = promptmix.write_report(out=tmp_path / "page.html", results=list(ARMS.values()))
    small, _ = report.to_json()["results"][0]["models"]

    assert small["model"] == "distilgpt2"
    assert small["standard_error"] == pytest.approx(reported("small", "pick", "acc_stderr,none"))


def test_another_document_is_not_paired(copy):
    (path,) = copy.glob("samples_pick_*")
    path.write_text(path.read_text().replace('"doc_hash": "', '"doc_hash": "0', 1))
    compared = promptmix.compare({"small": ARMS["small"], "copy": copy})

    assert [each.examples for each in compared.datasets] == [5, 6]


@pytest.mark.parametrize(
    ("content", "message"), [(None, "--log_samples"), ('{"doc_id": 0', "is not as lm-eval")]
)
def test_missing_or_broken_samples_are_named(copy, content, message):
    (path,) = copy.glob("samples_pick_*")
    path.write_text(content) if content else path.unlink()

    with pytest.raises(EvaluationError, match=message):
        promptmix.compare({"small": ARMS["small"], "copy": copy})


def test_a_folder_of_several_models_is_refused(copy):
    shutil.copytree(copy, copy.with_name("other"))

    with pytest.raises(EvaluationError, match="a model each"):
        promptmix.compare({"small": ARMS["small"], "both": copy.parent})
