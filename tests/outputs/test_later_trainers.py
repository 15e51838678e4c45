"""The schemas `preference` and `prompt-only`, and `keep_columns`. The rows are model-written."""

import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import promptmix


def user(text):
    return {"role": "user", "content": text}


def answer(text, **more):
    return {"role": "assistant", "content": text, **more}


EARLIER = [user("Name a nut."), answer("Hazel."), user("Another?")]
LIKES = [
    {"prompt": EARLIER, "chosen": [answer("Pecan.")], "rejected": [answer("Hazel.")], "n": 5},
    {"prompt": "Name a grain.", "chosen": "Barley.", "rejected": "Granite.", "n": 6},
    {"prompt": "Name a gas.", "chosen": "Argon.", "rejected": "Argon.", "n": 7},
]
QUIZ = [{"q": f"Which {n}?", "label": n % 3, "tests": [{"in": n, "out": 0.5}]} for n in range(30)]
PICK = {
    "name": "pick",
    "jinja": "{{ q }} ||| {{ answer_choices[label] }}",
    "answer_choices": "cat ||| dog ||| hen",
}
ANIMALS = ["cat", "dog", "hen"]
TOML = """
[mixtures.both]
groups = ["train"]
[datasets.likes]
shape = "preference"
keep_columns = ["n"]
[datasets.quiz]
keep_columns = ["tests", "label"]
"""


@pytest.fixture
def write(write_experiment):
    def write(toml=TOML, templates=(PICK,)):
        return write_experiment(None, toml, {"quiz": [*templates]}, {"likes": LIKES, "quiz": QUIZ})

    return write


@pytest.fixture
def out(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    return tmp_path / "export"


def exported(sheet, out, task, schema, **options):
    import datasets

    outcome = promptmix.export(task, sheet, out=out, schema=schema, workers=1, **options)
    return outcome, datasets.load_dataset(str(out), task, split="train")


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_preference_rows_keep_both_answers_and_a_tie_is_counted(write, out, format):
    outcome, rows = exported(write(), out, "likes_preference", "preference", format=format)

    context = [EARLIER[0], answer("Hazel.", weight=0), EARLIER[2]]
    assert [(x["prompt"], x["chosen"], x["rejected"], x["n"]) for x in rows] == [
        (context, [answer("Pecan.")], [answer("Hazel.")], 5),
        ([user("Name a grain.")], [answer("Barley.")], [answer("Granite.")], 6),
    ]
    assert outcome.records()[0]["examples"] == 2
    assert outcome.warnings == [
        "Examples left out, since they lack a better answer or a worse one: 1."
    ]


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_a_wrong_choice_is_rejected_and_each_gets_its_turn(write, out, format):
    _, rows = exported(write(), out, "quiz_pick", "preference", format=format)

    assert list(rows["chosen"]) == [[answer(ANIMALS[n % 3])] for n in range(30)]
    pairs = {(x["chosen"][0]["content"], x["rejected"][0]["content"]) for x in rows}
    assert pairs == {(one, other) for one in ANIMALS for other in ANIMALS if one != other}
    assert list(rows["tests"]) == [row["tests"] for row in QUIZ]


def test_the_format_completion_gives_strings(write, out):
    _, rows = exported(write(), out, "likes_preference", "preference", prompt_format="completion")
    assert rows[1] == {
        "prompt": "Name a grain.",
        "chosen": " Barley.",
        "rejected": " Granite.",
        "n": 6,
    }


def test_a_prompt_has_every_reference(write, out):
    sheet = write(TOML + 'references = "{{ answer_choices[label] }} ||| pet"')
    _, rows = exported(sheet, out, "quiz_pick", "prompt-only")
    assert rows[1] == {"prompt": [user("Which 1?")], "references": ["dog", "pet"]} | {
        key: QUIZ[1][key] for key in ("tests", "label")
    }


@pytest.mark.parametrize("schema", ["p3", "prompt-only", "preference"])
def test_a_stream_keeps_the_columns_of_each_examples_own_row(write, cli, tmp_path, schema):
    path, options = (
        tmp_path / "mixed.jsonl",
        ["--examples", 66, "--epochs", 2, "--schema", schema, "--json"],
    )
    result = cli("stream", "both", "-e", write(), "--out", path, *options)

    lines = list(map(json.loads, path.read_text().splitlines()))
    assert result.json["examples"] == len(lines) == (64 if schema == "preference" else 66)
    for line in lines:
        source = (QUIZ if line["task"] == "quiz_pick" else LIKES)[line["row"]]
        assert all(line.get(key) == source.get(key) for key in ("n", "tests", "label"))


def test_other_kept_columns_outdate_an_export(write, out):
    assert exported(write(), out, "quiz_pick", "messages")[1].column_names[-1] == "label"
    sheet = write(TOML.replace('"tests", "label"', '"q"'))
    assert exported(sheet, out, "quiz_pick", "messages")[1].column_names == ["messages", "q"]


def test_a_date_is_kept_in_json_as_its_text(tmp_path, out):
    day = datetime.date(2020, 1, 2)
    pq.write_table(
        pa.table({"prompt": ["a"], "completion": ["b"], "day": [day]}), tmp_path / "d.parquet"
    )
    dataset = {"source": tmp_path / "d.parquet", "shape": "pairs", "keep_columns": ["day"]}
    _, rows = exported({"datasets": {"d": dataset}}, out, "d_pairs", "messages", format="jsonl")
    assert rows[0]["day"] == day


@pytest.mark.parametrize(
    ("name", "toml", "message"),
    [
        (
            "quiz_pick",
            TOML.replace("tests", "test"),
            "'test' in keep_columns.*Did you mean 'tests'",
        ),
        ("likes_*", TOML.replace('"n"', '"prompt"'), "'prompt' in keep_columns, which clashes"),
        ("quiz_say", TOML, "needs answer choices.*quiz_say"),
        ("quiz_pick_score_eval", TOML, "Name quiz_pick in its place"),
    ],
)
def test_what_cannot_be_written_is_refused(write, out, name, toml, message):
    sheet = write(toml, [PICK, {"name": "say", "jinja": "Say ||| {{ q }}"}])
    with pytest.raises(promptmix.PromptmixError, match=message):
        promptmix.export(name, sheet, out=out, schema="preference", workers=1)


def test_exports_keep_marks_and_template_arguments(write_experiment, out):
    turns = [user("Legs?"), answer("Six.", loss=False), user("No."), answer("Eight.", weight=1)]
    rows = [{"messages": turns, "chat_template_kwargs": x} for x in ({"effort": "low"}, None)]
    sheet = write_experiment(
        None, '[datasets.d]\nshape = "messages"\nsystem = "Hm."', {}, {"d": rows}
    )

    _, found = exported(sheet, out, "d_messages", "messages")

    assert found[0]["messages"] == [
        {"role": "system", "content": "Hm."},
        *(user("Legs?"), answer("Six.", weight=0), user("No."), answer("Eight.")),
    ]
    assert list(found["chat_template_kwargs"]) == [{"effort": "low"}, {}]


@pytest.mark.parametrize("schema", ["messages", "prompt-completion", "prompt-only"])
def test_the_template_arguments_of_experiment_and_dataset_are_exported(write, out, schema):
    toml = "chat_template_kwargs = {a = 1, b = 1}\n[datasets.quiz]\nchat_template_kwargs = {b = 2}"

    _, found = exported(write(toml), out, "quiz_pick", schema)

    assert list(found["chat_template_kwargs"]) == [{"a": 1, "b": 2}] * len(QUIZ)


@pytest.mark.slow
def test_trl_runs_dpo_on_a_mixture(write, cli, out, tmp_path, tiny_chat):
    import datasets
    from trl import DPOConfig, DPOTrainer

    path, options = tmp_path / "mixed.parquet", ["--examples", 33, "--epochs", 1]
    cli("stream", "both", "-e", write(), "--out", path, "--schema", "preference", *options)
    rows = datasets.load_dataset("parquet", data_files=str(path), split="train")
    config = DPOConfig(out, max_steps=8, learning_rate=0.01, bf16=False, use_cpu=True)

    trainer = DPOTrainer(str(tiny_chat), args=config, train_dataset=rows)
    loss = trainer.train().training_loss

    decode, parts = trainer.processing_class.decode, ("prompt", "chosen", "rejected")
    seen = [[decode(row[f"{part}_ids"]) for part in parts] for row in trainer.train_dataset]
    prompt = "<|im_start|>user\nName a grain.<|im_end|>\n<|im_start|>assistant\n"
    assert [prompt, "Barley.<|im_end|>\n", "Granite.<|im_end|>\n"] in seen
    assert len(seen) == 32
    assert 0 < loss < 2


@pytest.mark.slow
def test_trl_runs_grpo_and_its_reward_gets_the_columns(write, out, tmp_path, tiny_chat):
    from trl import GRPOConfig, GRPOTrainer

    seen = []

    def reward(prompts, completions, references, tests, **_):
        seen.extend(zip(prompts, references, tests, strict=True))
        return [float(len(each[0]["content"])) for each in completions]

    _, rows = exported(write(), out, "quiz_pick", "prompt-only")
    sizes = {"num_generations": 2, "per_device_train_batch_size": 4, "max_completion_length": 4}
    config = GRPOConfig(tmp_path / "run", max_steps=2, bf16=False, use_cpu=True, **sizes)

    GRPOTrainer(str(tiny_chat), reward, config, train_dataset=rows).train()

    assert len(seen) == 8
    for prompt, references, [test] in seen:
        assert (prompt, references) == ([user(f"Which {test['in']}?")], [ANIMALS[test["in"] % 3]])
