import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import promptmix
from promptmix.evaluation.metrics import Truth, score_predictions, score_rankings
from promptmix.examples.features import task_features
from promptmix.examples.lazy import LazySplit
from promptmix.system.errors import ExperimentError

ROWS = [
    {"label": 0, "answers": ["good", "very good"], "stars": "1", "question": 1},
    {"label": 1, "answers": ["the food was very good"], "stars": "2", "question": 1},
    {"label": 1, "answers": ["late", "slow"], "stars": "10", "question": 2},
    {"label": -1, "answers": [], "stars": "", "question": 3},
]
# As in t0, the row without a label is an example, so the metrics have to leave it out.
FACTS = """
missing = "print"
extract = "none"
[datasets.quiz]
references = "{{ answers | join('|||') }}"
group = "{{ question }}"
"""
CLASSES = {"jinja": "Is it? ||| {{ answer_choices[label] }}", "answer_choices": "no ||| yes"}
ANSWERS = {"jinja": "How? ||| {{ answers[0] }}"}
NUMBERS = {"jinja": "How many? ||| {{ stars }}"}
TEMPLATES = [
    {"name": "classes", "metrics": ["Accuracy", "F1", "MultiRC"], **CLASSES},
    {"name": "words", "metrics": ["Squad"], **CLASSES},
    {"name": "answers", "metrics": ["Squad", "COQA F1", "ROUGE"], **ANSWERS},
    {"name": "numbers", "metrics": ["Spearman Correlation"], **NUMBERS},
    {"name": "misspelt", "metrics": ["Sqad"], **ANSWERS},
]


@pytest.fixture
def quiz(seqio, write_experiment):
    rows, templates = {"quiz": {"validation": ROWS}}, {"quiz": TEMPLATES}
    promptmix.register(write_experiment(toml=FACTS, templates=templates, rows=rows))


@pytest.fixture
def evaluate(seqio, tmp_path):
    """Runs `seqio.Evaluator`, with its JSON logger, on a model that gives these outputs."""

    def run(name, *attempts, split="validation", limit=None):
        vocabulary = seqio.get_mixture_or_task(name).output_features["targets"].vocabulary
        evaluator = seqio.Evaluator(
            name,
            seqio.EncDecFeatureConverter(pack=False),
            eval_split=split,
            num_examples=limit,
            logger_cls=[seqio.JSONLogger],
            log_dir=str(tmp_path),
        )
        results = []
        for outputs in attempts:
            if not name.endswith("_score_eval"):
                ids = [vocabulary.encode(text) for text in outputs]
                outputs = [row + [0] * (1 + max(map(len, ids)) - len(row)) for row in ids]
            numbered = list(enumerate(outputs))[::-1]

            def model(*args, numbered=numbered, **kwargs):
                return numbered

            future, _ = evaluator.evaluate(
                compute_metrics=True, step=0, predict_fn=model, score_fn=model
            )
            results.append(future.result()[name])
        return results

    return run


@pytest.mark.parametrize(
    ("name", "outputs", "expected"),
    [
        (
            "classes",
            ["no", "yes", "good", "no"],
            {"accuracy": 200 / 3, "f1": 200 / 3, "f1a": 200 / 3, "em": 50},
        ),
        ("words", ["no", "yes yes", "", ""], {"em": 100 / 3, "f1": 500 / 9}),
        (
            "answers",
            ["very good", "", "slow", ""],
            dict.fromkeys(["em", "f1", "coqa_f1", "rouge1", "rougelsum"], 200 / 3)
            | {"rouge2": 100 / 3},
        ),
        ("numbers", ["2", "1", "3", "1"], {"spearman_corrcoef": 50}),
        ("classes_score_eval", [-1, -2, -2, -1, -1, -1, -1, -2], {"accuracy": 200 / 3}),
    ],
)
def test_the_evaluator_scores_and_logs(quiz, evaluate, tmp_path, name, outputs, expected):
    assert evaluate(f"quiz_{name}", outputs) == [approx(expected)]

    logged = (tmp_path / f"quiz_{name}-000000.jsonl").read_text().splitlines()
    assert ["target" in json.loads(line) for line in logged] == [True] * len(outputs)


def test_t5s_own_loop(quiz, caplog):
    import t5

    # `t5.models` imports Mesh TensorFlow, which needs TensorFlow 2.15; this file alone does not.
    run_eval = runpy.run_path(Path(t5.__file__).parent / "models/utils.py")["run_eval"]

    with caplog.at_level("INFO", logger="absl"):
        for name, outputs in {
            "quiz_classes": ["no", " yes ", "yes", "no"],
            "quiz_classes_score_eval": [-1.0, -2.0] * 4,
        }.items():
            run_eval(
                name,
                lambda outputs=outputs, **unused: outputs,
                [7],
                lambda task, **options: task.get_dataset(shuffle=False, **options),
            )

    assert "eval/quiz_classes/accuracy at step 7: 100.000" in caplog.messages
    assert "eval/quiz_classes_score_eval/accuracy at step 7: 33.333" in caplog.messages


def test_fixed_choices_become_class_numbers_after_pickling(quiz, seqio):
    task = seqio.TaskRegistry.get("quiz_classes")
    postprocess, (metric,) = pickle.loads(pickle.dumps((task.postprocessor, task.metric_fns)))

    assert [postprocess(text) for text in ("no", " yes\n", "Yes")] == [0, 1, -1]
    assert metric([postprocess("maybe", is_target=True)], [postprocess("maybe")])["accuracy"] == 0


def test_other_scripts_are_scored(quiz, seqio):
    task = seqio.TaskRegistry.get("quiz_answers")
    examples = [{"targets_pretokenized": text.encode()} for text in ("поезд пришёл", "我想买")]
    metrics = through_seqio(task, examples, ["Поезд пришёл", "我想卖。"])

    assert [metrics[key] for key in ("rouge1", "f1", "em")] == approx([250 / 3, 250 / 3, 50])


def test_choices_may_come_in_any_order(quiz, seqio):
    task = seqio.TaskRegistry.get("quiz_classes_score_eval")
    examples = list(task.get_dataset(None, "validation", shuffle=False).as_numpy_iterator())
    examples = [examples[i] for i in (5, 0, 7, 3, 1, 4, 6, 2)]
    scores = [float(example["is_correct"]) for example in examples]

    assert through_seqio(task, examples, scores) == {"accuracy": 100}


def test_an_unknown_metric_fails_only_when_it_is_used(quiz, seqio):
    (metric,) = seqio.TaskRegistry.get("quiz_misspelt").metric_fns

    with pytest.raises(ExperimentError, match=r"templates.yaml:\d+.*Did you mean 'squad'"):
        metric([], [])


def through_seqio(task, examples, outputs):
    """What `seqio.Evaluator` does with decoded outputs."""
    targets = [
        task.postprocess_fn(
            example["targets_pretokenized"].decode(), example=example, is_target=True
        )
        for example in examples
    ]
    values = [task.postprocess_fn(o, example=e) for o, e in zip(outputs, examples, strict=True)]
    (metric,) = task.metric_fns
    return metric(json.loads(json.dumps(targets)), values)


def seqio_examples(task, table):
    def encode(value):
        if isinstance(value, list):
            return list(map(encode, value))
        return value.encode() if isinstance(value, str) else value

    features = task_features(task, table, np.arange(len(table))).drop_columns(["inputs", "targets"])
    return [{key: encode(value) for key, value in row.items()} for row in features.to_pylist()]


def first_examples(task, rows=40):
    split = LazySplit(task, task.dataset.source.eval_split())
    table = split.of_rows(range(min(rows, len(split.rows)))).table
    truths = [Truth.from_example(row) for row in table.to_pylist()]
    # ROUGE-L is quadratic, and takes minutes on DuoRC's whole film plots.
    lengths = [max(map(len, truth.references), default=0) for truth in truths]
    kept = np.flatnonzero(np.array(lengths) <= max(2500, min(lengths, default=0)))
    return table.take(kept), [truths[i] for i in kept]


def right_texts(truths):
    """The last reference, so as to differ from the target where there are several."""
    return [truth.references[-1] if truth.references else "" for truth in truths]


def right_scores(truths):
    return [[float(i in truth.gold) for i in range(len(truth.choices))] for truth in truths]


def best_values(task, truths):
    """The best attainable values that need not be 100. None is for one that is not checked."""
    labelled = [truth for truth in truths if truth.references]
    needs_gold = task.score_eval or task.prompt.fixed_choices
    answers = [truth.references[-1] for truth in labelled]
    best = {
        "accuracy": 100 * np.mean([bool(truth.gold) or not needs_gold for truth in labelled]),
        # These need a run of four words, two words, and a word.
        "bleu": 100 if max(len(text.split()) for text in answers) > 3 else None,
        "rouge2": None,
        "rouge1": 100 * np.mean([any(map(str.isalnum, t)) for t in answers]),
    }
    best["rougelsum"] = best["rouge1"]
    if task.prompt.fixed_choices and not any(1 in truth.gold for truth in labelled):
        best |= {"f1": 0, "f1a": 0}
    if len(set(answers)) == 1:
        best |= dict.fromkeys(["matthews_corrcoef", "spearman_corrcoef"], 0)
    return best | {f"{kind}_edit": 0 for kind in ("mean", "median", "min", "max", "sum")}


@pytest.fixture
def d4(real, seqio):
    promptmix.register(real("d4"))
    return real("d4")


@pytest.mark.slow
def test_every_task_tells_right_from_wrong_in_both_ways_of_scoring(d4, seqio, shared):
    checked, faults = set(), []
    for task in d4.tasks.values():
        if not (shared / "data/datasets" / task.dataset.name).exists():
            continue
        table, truths = first_examples(task)
        if not any(truth.references for truth in truths):
            continue
        if task.score_eval:
            right = right_scores(truths)
            attempts = [right, [[-s for s in row] for row in right], [[0] * len(r) for r in right]]
            ours = [score_rankings(truths, scores).metrics for scores in attempts]
            attempts = [[score for row in scores for score in row] for scores in attempts]
        else:
            attempts = [right_texts(truths), ["zqx jkv"] * len(truths), [""] * len(truths)]
            ours = [score_predictions(task, truths, texts).metrics for texts in attempts]
        registered, examples = seqio.TaskRegistry.get(task.name), seqio_examples(task, table)
        assert [through_seqio(registered, examples, a) for a in attempts] == ours, task.name

        perfect, *poor = ours
        best = best_values(task, truths)
        for key, value in perfect.items():
            if (expected := best.get(key, 100)) is not None and value != approx(expected):
                faults.append((task.name, key, value, expected))
            for metrics in poor:
                if metrics[key] < 1 if "edit" in key else metrics[key] > 0:
                    faults.append((task.name, key, metrics[key], "poor"))
        checked.add(task.name)
    assert faults == []
    # The rest: multi_news, story_cloze, and 10 tasks that keep none of the first rows.
    assert len(checked) == 1097


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "glue_cola_editing",
        "glue_mrpc_same_thing",
        "super_glue_cb_GPT_3_style",
        "super_glue_multirc_confirm",
        "super_glue_record_exercise",
        "ropes_prompt_mix",
        "app_reviews_convert_to_rating",
        "common_gen_Put_together",
    ],
)
def test_real_tasks_through_the_evaluator(d4, evaluate, name):
    task = d4.tasks[name]
    _, truths = first_examples(task)
    attempts = right_texts(truths), [""] * len(truths)
    perfect, empty = evaluate(name, *attempts, split=task.dataset.source.eval_split(), limit=40)

    assert list(perfect.values()) == approx([100] * len(perfect))
    assert max(empty.values()) <= 0


def test_drop_takes_one_persons_answer_as_well_as_the_joined_target(real):
    _, truths = first_examples(real("d4").tasks["drop_DROP_GPT3"])

    assert truths[1].references == ("2, 3, 3, 3, 3", "2", "3")


def test_quoref_takes_each_part_of_an_answer_and_the_whole(write_experiment):
    rows = {"quoref": [{"answers": {"text": ["Ada", "Bo"]}}]}
    templates = {"quoref": [{"name": "who", "jinja": "Who? ||| {{ answers.text | choice }}"}]}
    experiment = promptmix.load(write_experiment(templates=templates, rows=rows))
    examples = LazySplit(experiment.tasks["quoref_who"], "train").of_rows(range(1))

    assert examples.table["references"].to_pylist() == [["Ada", "Bo", "Ada, Bo"]]
