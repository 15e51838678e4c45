"""Results of earlier releases stay current only if a model would give the same answers now."""

import json
import shutil
from pathlib import Path

import pytest

import promptmix
from promptmix.models.torch_backend import TorchBackend
from promptmix.system.checksums import unseal
from promptmix.system.errors import EvaluationError

OLD = 'field_limit = 2048\nmissing = "print"\ninteger_labels = "positions"\ncut = "end"\n'
TEMPLATES = {"d": [{"name": "ask", "jinja": "{{ q }} ||| {{ a }}"}]}
ROW = {"q": "pet", "a": "cat"}


@pytest.fixture
def again(write_experiment, tmp_path, monkeypatch):
    """Scores with the old defaults, saves as 0.3.0 did, and scores into that folder again."""
    out = tmp_path / "out"

    def run(model, row=ROW, *, old=None, new=None, answer=None, setup=None, toml=""):
        def evaluate(toml, options):
            sheet = write_experiment(toml=toml, templates=TEMPLATES, rows={"d": {"test": [row]}})
            return promptmix.evaluate("d_ask", sheet, model=model, out=out, **(options or {}))

        evaluate(OLD, {"input_eos": False, "max_new_tokens": 2} | (old or {}))
        saved = unseal((out / "results.json").read_bytes())
        del saved["data"]["d_ask/test"]["cut"]
        saved["setup"] |= {"max_new_tokens": 256}
        saved["setup"] = {key: value for key, value in saved["setup"].items() if key != setup}
        (out / "results.json").write_text(json.dumps(saved | {"format": 1}))
        line = json.loads((out / "d_ask/test.jsonl").read_text())
        del line["checksum"]
        line |= {"truncated": False, "unfinished": False} | (answer or {})
        (out / "d_ask/test.jsonl").write_text(json.dumps(line) + "\n")
        monkeypatch.setattr(TorchBackend, "generate", None)  # No answer may be made again.
        return evaluate(toml, {"input_eos": False} if new is None else new)

    return run


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"new": {"input_eos": False, "max_new_tokens": 256}},
        {"answer": {"unfinished": True}},
        {"answer": {"truncated": True}, "toml": 'cut = "end"'},
        {"row": {"q": "pet", "a": "cat\ndog"}},
    ],
)
def test_answers_that_would_be_the_same_are_kept(again, tiny_t5, tmp_path, case):
    results = again(tiny_t5, **case)

    assert (results.failures, results.tasks[0].examples) == ({}, 1)
    saved = json.loads((tmp_path / "out/results.json").read_text())
    assert (saved["format"], "release" in saved["data"]["d_ask/test"]) == (2, False)


@pytest.mark.parametrize(
    ("case", "default"),
    [
        ({"row": {"q": "pet " * 600, "a": "cat"}}, "default of field_limit"),
        ({"row": {"q": "pet", "a": None}}, "default of missing"),
        ({"answer": {"truncated": True}}, "default for long inputs"),
        (
            {"row": {"q": "pet", "a": "cat " * 300}, "answer": {"unfinished": True}},
            "default of max_new_tokens",
        ),
    ],
)
def test_other_answers_are_stale_and_the_default_is_named(again, tiny_t5, case, default):
    assert default in again(tiny_t5, **case).failures["d_ask"]


def test_answers_that_a_line_feed_cut_short_are_stale(again, tiny_chat):
    plain = {"prompt_format": "completion"}
    results = again(tiny_chat, {"q": "pet", "a": "cat\ndog"}, old=plain, new=plain)

    assert "default end of an answer" in results.failures["d_ask"]


def test_answers_without_eos_are_stale(again, tiny_t5):
    with pytest.raises(EvaluationError, match=r"default of input_eos .* input_eos=False"):
        again(tiny_t5, new={})


def test_an_instruct_models_answers_to_plain_text_are_stale_and_still_open(
    again, tiny_chat, cli, tmp_path
):
    with pytest.raises(EvaluationError, match="now the model's chat template"):
        again(tiny_chat, setup="prompt format")
    assert cli("report", tmp_path / "out", "--out", tmp_path / "page.html").status == 0


def test_a_changed_score_of_0_3_0_is_damage(cli, tmp_path):
    released = Path(__file__).parents[1] / "promises/stored/0.3.0/results"
    path = shutil.copytree(released, tmp_path / "results") / "results.json"
    path.write_text(path.read_text().replace('"accuracy": 25.0', '"accuracy": 75.0'))

    assert "the results are damaged" in cli("report", path, "--out", tmp_path / "page.html").err


def test_doubtful_scores_of_0_2_0_are_named_and_kept_apart(cli, tmp_path):
    counts = dict.fromkeys(("unlabelled", "no_gold", "truncated", "unparsable", "unfinished"), 0)
    task = {"dataset": "d", "split": "test", "method": "generate", "examples": 9, "dropped": {}}
    task |= counts | {"standard_error": 1, "chance": None, "majority": None}
    scores = {"d_a": "accuracy", "d_a_2shot": "accuracy", "d_b": "rouge1"}
    tasks = [task | {"name": name, "metrics": {key: 50}} for name, key in scores.items()]
    saved = {"format": 1, "model": "m", "setup": {}, "data": {}, "tasks": tasks}
    (tmp_path / "results.json").write_text(json.dumps(saved))
    report = cli("report", tmp_path, "--out", tmp_path / "page.html", "--json")

    assert [spread["shots"] for spread in report.json["results"]] == [0, 2, 0]
    page = (tmp_path / "page.html").read_text()
    assert page.count("is wrong if the model is decoder-only") == 1
    assert page.count("is wrong if the answers are not in English") == 1
