import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import promptmix
from promptmix.evaluation.metrics import Truth, score_predictions
from promptmix.evaluation.metrics.scoring import Scoring
from promptmix.evaluation.results import Answer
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


@pytest.mark.parametrize(
    ("reference", "text", "score"),
    [
        ("18", "Answer: Janet has 16 eggs. She sells 9. So she makes $18.", 100),
        ("18", "Answer: 16 - 7 = 9.\n9 * 2 = 18", 100),
        ("16", "Answer: Janet has 16 eggs. She sells 9. So she makes $18.", 0),
        ("18", "Answer: 18\nShe sells 9 eggs at $2.", 100),
        ("18", "**Final Answer:** She sells 9 eggs for **$18** in 1 day.", 100),
        ("18", "**Step 1:** Add.\nSo she makes **18 dollars** in 5 days.", 100),
        ("18", "**Step 2:** 9 * 2 is 18", 100),
        ("18", "18\n\nShe sells 9 eggs at $2.", 100),
        ("18", "<answer>\n18\n</answer> in 2 steps", 100),
        ("18", '{"answer": 18, "steps": 2}', 100),
        ("18", "The answer is 18 (9 * 2 = 18, and 18 / 2 = 9).", 100),
        ("18", "The answer is 18. Check: 18 / 2 = 9, so the answer is right.", 100),
        ("18", "The answer is 7. Wait, no. The answer is 18.", 100),
        ("18", "The answer is 18.\n\nQ: 3 + 4?\nA: The answer is 7.", 100),
        ("18", r"\boxed{18}, as I had to use \boxed{}", 100),
        ("18", "Answer:\n- 18", 100),
        ("18", "**Answer:**\n\\[\n18\n\\]\nfor 2 days", 100),
        ("18", "To find the answer:\n1. Add 9 and 9.\n2. That gives 18.", 100),
        ("18", "Answer: She makes $18.\nExplanation: she sells 9.", 100),
        ("18", "The answer is 18, since 36 / 18 = 2", 100),
        ("18", r"The answer is 18\sqrt{2} cm", 0),
        (r"\boxed{\text{Evelyn}}", "The answer is Evelyn.", 100),
        ("18", "The area is 18 cm^2.", 100),
        ("2", "The area is 18 cm^{2}.", 0),
        ("18", "The answer is not 18.", None),
        ("18", "She makes 20, not 18.", 0),
        ("18", "The answer is 18 or 19 eggs.", None),
        ("18", "It is either 17 or 18.", None),
        ("18", "It is between 17 and 18.", None),
        ("-5", "It falls to \u20135 degrees.", 100),
        ("-5", "It is negative 5.", 100),
        ("5", "It is negative 5.", 0),
        ("-5", "She has -$5 left.", 100),
        ("0.5", r"So half, \frac{1}{2}, is left.", 100),
        ("2", r"So half, \frac{1}{2}, is left.", 0),
        ("2.5", "The answer is 2 1/2 cups.", 100),
        ("2", "The answer is 2 1/2 cups.", 0),
        ("0.5", "It is 1/0", 0),
        ("25", "It is 25%.", 100),
        ("0.25", "It is 25 percent.", 100),
        ("25%", "It is 0.25.", 100),
        ("25%", "It is 0.25%.", 0),
        ("1500000", "It costs $1.5 million.", 100),
        ("1500000", "It costs 1\u202f500\u202f000 euros.", 100),
        ("1500", "It weighs 1.5 \u00d7 10^3 kg.", 100),
        ("1500", "It weighs 1.5e3 kg.", 100),
        ("30", "It starts at 3:30.", 0),
        ("There are 3.\n#### yes", "There are 4. The answer is Yes.", 100),
        ("There are 3.\n#### yes", "There are 3.\n#### no", 0),
    ],
)
def test_numbers_as_models_write_them(judge, reference, text, score):
    assert judge(reference, text) == score


def test_working_that_was_cut_off_has_no_answer():
    texts = ["It is 2 * 9 = 18. Now we divide the", "The answer is 18. It is", "18", "So, 18"]
    answers = [Answer(0, text, unfinished=text != texts[-1]) for text in texts]
    attempts = Scoring([], [], "math").attempts((Truth(("18",)), each) for each in answers)

    assert (attempts.predictions, attempts.unparsable) == (["", "18", "18", "18"], {0})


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
        ("B\n\nParis is in France, and Rome in Italy.", 100),
        ("(B) New York. It is larger than Paris.", 100),
        ("The correct option is B. Rome is smaller.", 100),
        ("The answer is B. Any other answer is wrong, even Rome.", 100),
        ('{"answer": "B", "why": "Rome is small"}', 100),
        ("A New York street", 100),
        ("A is wrong, and it isn't (C). So B.", 100),
        ("It is in the U.S.A., so B", 100),
        ("option b", 100),
        ("Paris is small. Rome is old. Therefore, B.", 100),
        ("B. Hmm, wait. It is C.", None),
        ("Option A seems best", 0),
        ("The answer is A since it is large.", 0),
        ("B is incorrect.", None),
        ("It cannot be B.", None),
        ("B, C or D", None),
        ("A. Paris\nB. New York\nC. York", None),
        ("A Berlin street", None),
        ("York", 0),
        ("A is right", 0),
        *((text, None) for text in ("A or B", "B. Rome", "Paris, New York", "Berlin", "E", "")),
    ],
)
def test_a_choice_by_its_mark_or_its_text(judge, choices, text, score):
    truth = Truth((choices[1],), choices, frozenset({1}), None, CITIES, tuple("ABCD"))

    assert judge(truth, text) == score


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("No, though some say yes to it.", 100),
        ("I would say no because it is late.", 100),
        ("Yes, there is no doubt.", 0),
        ("There is no way to tell.", None),
        ("No one knows.", None),
        ("Yes and no.", None),
    ],
)
def test_no_is_a_word_too(judge, text, score):
    assert judge(Truth(("No",), ("Yes", "No"), frozenset({1})), text) == score


@pytest.mark.parametrize("choices", [("dog", "cat"), ("B", "A")])
@pytest.mark.parametrize(
    "inputs",
    ["Who barks?\nA. cat\nB. dog", "(A) dog (B) ox\nA: ox\n\nWho barks? (A) cat, (B) dog\nA:"],
)
def test_options_that_a_template_lists_by_hand_have_marks_too(judge, choices, inputs):
    example = {"inputs_pretokenized": inputs, "targets_pretokenized": choices[0]}
    truth = Truth.from_example(example | {"answer_choices": choices})

    assert [judge(truth, text) for text in ("(B)", "Dog.", "A", "C")] == [100, 100, 0, None]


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
