"""Scores as version 0.2.0 saved them."""

import json
from dataclasses import asdict

import pytest

from promptmix.evaluation.results import TaskResult
from promptmix.evaluation.saved_scores import read_scores


@pytest.fixture
def old(tmp_path):
    def read(name="t", metric="accuracy", inputs="q", right="a", guess="a", **counts):
        (tmp_path / name).mkdir()
        answer = {"row": 0, "prediction": guess, "references": [right], "inputs": inputs}
        (tmp_path / name / "test.jsonl").write_text(json.dumps(answer) + '\n{"row": 1, "pre')
        task = TaskResult(name, "d", "test", "generate", 1, {metric: 0}, *[0] * 8, {}, **counts)
        record = {key: value for key, value in asdict(task).items() if key != "shots"}
        return read_scores(tmp_path, [record], lambda: False)

    return read


@pytest.mark.parametrize(
    ("name", "inputs", "fitted", "shots"),
    [
        ("t_2shot", "q\na\n\nq\na\n\nq", 0, 2),
        ("t_2shot", "q", 1, 2),
        ("a_template_named_2shot", "q", 0, 0),
        ("t_2shot_v2", "q\na\n\nq\na\n\nq", 0, 0),
    ],
)
def test_shots_are_recovered(old, name, inputs, fitted, shots):
    (task,), warnings = old(name, inputs=inputs, fitted=fitted)

    assert (task.shots, warnings) == (shots, {})


@pytest.mark.parametrize(
    ("metric", "right", "guess", "kept"),
    [
        ("rouge1", "поезд пришёл", "поезд пришёл", False),
        ("bleu", "我今天想买", "我今天想卖", False),
        ("f1", "北京", "北京。", False),
        ("wer", "买", "卖", False),
        ("rouge1", "the naïve cat", "a cat", True),
        ("bleu", "поезд пришёл на час позже", "поезд пришёл на час раньше", True),
        ("accuracy", "北京", "北京。", True),
    ],
)
def test_only_scores_that_were_wrong_are_left_out(old, metric, right, guess, kept):
    tasks, warnings = old(metric=metric, right=right, guess=guess)

    assert (len(tasks), len(warnings)) == (kept, not kept)
