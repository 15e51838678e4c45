import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import promptmix
from promptmix.evaluation.metrics import Truth, score_predictions
from promptmix.prompts.prompt import Prompt, Template
from promptmix.registry.metrics import metric_fns, postprocess_fn
from promptmix.system.errors import ExperimentError

HERE = Path(__file__).parent
CITIES = ("Paris", "New York", "York", "Rome")


@pytest.fixture(scope="module")
def judge():
    """Gives 100, 0, or None for an unparsable answer."""
    base = next(iter(promptmix.load("sample").tasks.values())).base

    def run(truth, text, extract="", metrics=()):
        truth = Truth((truth,)) if isinstance(truth, str) else truth
        choices = "{{ x }}" if truth.choices else None
        template = Template("ask", "q ||| a", choices, metrics, extract=extract)
        scores = score_predictions(replace(base, prompt=Prompt(template)), [truth], [text])
        return None if scores.unparsable else next(iter(scores.metrics.values()))

    return run


@pytest.mark.parametrize(
    "reference", ["1000", "1,000", "10 * 100 = 1000\n#### 1000", r"\boxed{1000}"]
)
@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("the answer is 1000.", 100),
        ("$1,000", 100),
        ("She has $5 and earns $1,000.00 a day.", 100),
        (r"So $\boxed{\$1{,}000}$, in 2 steps.", 100),
        (r"\boxed{1000 \text{ pens}}", 100),
        (r"\boxed{10^3}", 100),
        ("**Final Answer:**\n\n**1,000** pens in 2 boxes", 100),
        ("The answer is 10 * 100 = 1000 pens. That took 2 steps.", 100),
        ("#### 1. Multiply\n10 times 100 makes 1000 pens.", 100),
        ("#### 1000\n\nQuestion: 1 + 1?\n#### 2", 100),
        ("<think>The answer is 7.</think>1000", 100),
        ("It is 7.<|end|><|channel|>final<|message|>1000", 100),
        ("答案是1000。", 100),
        ("10 * 100 = 1000\n#### 1001", 0),
        ("The answer is -1000", 0),
        ("1000.5", 0),
        ("100,0", 0),
        (r"First \boxed{1000}, no: \boxed{10}", 0),
        ("<think>It is 1000, or", None),
        ("I do not know.", None),
        ("", None),
    ],
)
def test_a_number_however_it_is_marked(judge, reference, text, score):
    assert judge(reference, text, metrics=("Squad", "ROUGE")) == score


@pytest.mark.parametrize(
    ("reference", "text", "score"),
    [
        (r"\frac{1}{2}", "The answer is 0.5.", 100),
        (r"\frac{1}{2}", "It is 1/2", 100),
        (r"\frac{\sqrt{2}}{2}", r"We get \(\frac{1}{\sqrt{2}}\) in the end.", 100),
        ("x^2+2x+1", "The answer is $(x+1)^2$.", 100),
        ("2", "The answer is $2x+1$.", 0),
        (r"\frac{1}{2}", r"\boxed{\frac{1}{3}}", 0),
        ("12345678901234567890123456789012", "12345678901234567890123456789013", 0),
    ],
)
def test_expressions_are_equal_by_algebra(judge, reference, text, score):
    assert judge(rf"Hence $\boxed{{{reference}}}$.", text) == score


def test_algebra_works_outside_the_main_thread(judge):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(judge, r"\boxed{\frac{3}{4}}", "0.75").result() == 100


@pytest.mark.parametrize("choices", [CITIES, tuple("ABCD")])
@pytest.mark.parametrize(
    ("text", "score"),
    [
        *((text, 100) for text in ("B", "b", "B.", "(B)", "**B**", "B. New York", "new york!")),
        ("A big city: New York", 100),
        ("I think it's B, not A.", 100),
        ("A is too small. The answer is (B). C is wrong too.", 100),
        (r"Paris or Rome? \boxed{\text{B}}", 100),
        ("<think>A? C?</think>\n\nB", 100),
        ("York", 0),
        ("A is right", 0),
        *((text, None) for text in ("A or B", "B. Rome", "Paris, New York", "Berlin", "E", "")),
    ],
)
def test_a_choice_by_its_mark_or_its_text(judge, choices, text, score):
    truth = Truth((choices[1],), choices, frozenset({1}), None, CITIES, tuple("ABCD"))

    assert judge(truth, text) == score


def test_an_option_that_is_a_number_is_not_taken_for_a_mark(judge):
    texts, marks = ("3", "1", "2"), ("1", "2", "3")

    assert judge(Truth(("3",), texts, frozenset({0}), None, texts, marks), "It is 3.") == 100
    assert judge(Truth(("1",), marks, frozenset({0}), None, texts, marks), "It is 1.") == 100


@pytest.mark.parametrize(
    ("extract", "reference", "text", "score"),
    [
        ("none", "18", "It is 18", 0),
        ("none", "18", "<think>17?</think> 18", 100),
        ("number", "So she has 18 eggs.", "3 * 6 is 18", 100),
        ("boxed", r"\frac12", r"\boxed{0.5}", 100),
        ("boxed", "18", "18", None),
        ("math", r"\frac12", "It is 0.5", 100),
        ("letter", "It barks, so the answer is (C).", "C) dog", 100),
        ("letter", "It barks, so the answer is (C).", "The answer is D", 0),
        (r"Verdict: (\w+)", "Hm. Verdict: guilty", "Verdict: no. Verdict: guilty", 100),
        (r"Verdict: (\w+)", "guilty", "guilty", None),
    ],
)
def test_extract_applies_to_references_too(judge, extract, reference, text, score):
    assert judge(reference, text, extract) == score


def test_a_target_may_reason_before_its_choice(judge):
    assert judge(Truth(("It barks. The answer is dog.",), ("cat", "dog")), "Dog") == 100


def test_the_nearness_of_a_number_stays_the_main_metric(judge):
    assert judge("3", "I rate it 5", metrics=("Mean Squared Error",)) == 4


@pytest.mark.parametrize(("extract", "message"), [("numbr", "'number'"), ("(", "no regular")])
def test_a_wrong_rule_is_refused(judge, extract, message):
    with pytest.raises(ExperimentError, match=message):
        judge("1", "1", extract)


def test_t0s_metrics_read_the_whole_answer():
    task = promptmix.load("t0").tasks["super_glue_rte_GPT_3_style"]
    truth = Truth(("True",), ("True", "False"), frozenset({0}))

    assert score_predictions(task, [truth] * 2, ["True", "True."]).metrics == {"accuracy": 50}


def test_right_final_answers_score_100_and_copied_working_0(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "final_answer", tmp_path / "case"))
    assert cli("init", "train.jsonl", "--validation", "test.jsonl", "--out", "e").status == 0
    experiment = promptmix.load("e/experiment.csv")
    task = next(iter(experiment.tasks))

    for name, score in (("right", 100), ("wrong", 0)):
        results = promptmix.evaluate(task, experiment, predictions=f"{name}.jsonl", out=name)
        assert next(iter(results.tasks[0].metrics.items())) == ("accuracy", score)
    saved = json.loads(next(Path("right", task).iterdir()).read_text().splitlines()[0])
    assert (saved["prediction"], saved["extracted"]) == ("Multiply them.\n#### 1,500", "1500")
    assert promptmix.compare({"a": "wrong", "b": "right"}).overall.differences[0].value == 100


def test_eval_and_seqios_metric_functions_read_the_same_forms():
    folder = HERE / "answer_forms"
    experiment = promptmix.load(folder / "e.csv")
    results = promptmix.evaluate("eval", experiment, predictions=folder / "p")
    assert [task.metrics for task in results.tasks] == [{"accuracy": 100}] * 2

    for name, targets in (("g_t", ["72", "10", "1000", "5"]), ("m_t", "ABCD")):
        after = postprocess_fn(task := experiment.tasks[name])
        lines = (folder / f"p/{name}.jsonl").read_text().splitlines()
        said = [after(json.loads(line)["prediction"]) for line in lines]
        right = [after(text, is_target=True) for text in targets]
        assert metric_fns(task)[0](right, said) == {"accuracy": 100}


@pytest.mark.parametrize(("of_template", "score"), [({}, 0), ({"extract": "number"}, 100)])
def test_a_templates_rule_wins_over_its_datasets(write_experiment, tmp_path, of_template, score):
    templates = {"d": [{"name": "ask", "jinja": "{{ q }} ||| 4", **of_template}]}
    toml, rows = '[datasets.d]\nextract = "none"', {"d": {"test": [{"q": "2 + 2"}]}}
    sheet = write_experiment(toml=toml, templates=templates, rows=rows)
    (tmp_path / "p.txt").write_text("It is 4")

    (task,) = promptmix.evaluate("d_ask", sheet, predictions=tmp_path / "p.txt").tasks
    assert task.metrics == {"accuracy": score}
