import csv
import io
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import promptmix


@pytest.fixture
def start(cli, tmp_path, monkeypatch, sample_vocabulary):
    """Runs `init` on a file, and gives the first template's examples by row."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROMPTMIX_VOCABULARY", str(sample_vocabulary))

    def start(name, text, *options):
        if text is not None:
            (tmp_path / name).write_text(text, encoding="utf-8")
        result = cli("init", name, "--out", "mine", "--json", *options)
        if result.status:
            return result.err
        task = next(iter(promptmix.load(result.json["sheet"]).tasks))
        examples = promptmix.stream(task, result.json["sheet"], epochs=1, text_only=True)
        return sorted(examples, key=lambda example: example["row"])

    return start


def as_jsonl(labels):
    return "".join(json.dumps({"text": "t", "label": label}) + "\n" for label in labels)


def as_csv(labels):
    text = io.StringIO()
    csv.writer(text).writerows([("text", "label"), *(("t", label) for label in labels)])
    return text.getvalue()


def targets(task, split="train"):
    examples = promptmix.stream(task, "mine/experiment.csv", split, epochs=1, text_only=True)
    return {example["row"]: example["targets_pretokenized"] for example in examples}


def edit_templates(pattern, replacement):
    (path,) = Path("mine/templates").glob("*/templates.yaml")
    path.write_text(re.sub(pattern, replacement, path.read_text()))


@pytest.mark.parametrize(("name", "write"), [("a.csv", as_csv), ("a.jsonl", as_jsonl)])
@pytest.mark.parametrize("gap", [[], [None]], ids=["whole", "gap"])
@pytest.mark.parametrize(
    ("labels", "choices", "gold"),
    [
        (["good", "bad", "good"], ["bad", "good"], [1, 0, 1]),
        (["good ", "Bad", "GOOD", "good", "good", " Bad"], ["Bad", "good"], [1, 0, 1, 1, 1, 0]),
        (["Нет", 'да "x" \\', "Нет"], ["Нет", 'да "x" \\'], [0, 1, 0]),
        (["None", "some", "None"], ["None", "some"], [0, 1, 0]),
        ([1, 0, 1], ["0", "1"], [1, 0, 1]),
        ([2, 1, 3, 2], ["1", "2", "3"], [1, 0, 2, 1]),
        ([1, -1, 0, 1], ["-1", "0", "1"], [2, 0, 1, 2]),
        (["2", "10", "1", "2"], ["1", "2", "10"], [1, 2, 0, 1]),
        (["1", "many", "2", "1"], ["1", "2", "many"], [0, 2, 1, 0]),
        ([1.5, 0.5, 1.5], ["0.5", "1.5"], [1, 0, 1]),
        ([2.0, 1.0, 2.0], ["1", "2"], [1, 0, 1]),
        ([True, False, True], ["False", "True"], [1, 0, 1]),
    ],
)
def test_each_row_gets_its_own_label(start, name, write, gap, labels, choices, gold):
    examples = start(name, write(labels + gap))

    assert [x["targets_pretokenized"] for x in examples] == [choices[n] for n in gold]
    assert examples[0]["answer_choices"] == choices
    assert examples[0]["inputs_pretokenized"] == "Text: t\nWhat is the label?"
    twins = promptmix.stream(
        "a_question_score_eval", "mine/experiment.csv", epochs=1, text_only=True
    )
    assert sorted((x["row"], x["targets_pretokenized"]) for x in twins if x["is_correct"]) == [
        (row, choices[n]) for row, n in enumerate(gold)
    ]


def test_templates_see_the_labels_as_the_file_has_them(start):
    start("a.csv", as_csv(["world", "sports", "world"]))
    edit_templates(r"\{\{ answer_choices\[.*", '{{ label }}{% if label == "sports" %}!{% endif %}')
    assert targets("a_question") == {0: "world", 1: "sports!", 2: "world"}


@pytest.mark.parametrize("labels", [["good", "bad", "good"], [5, 1, 5], ["1", "0", "1"]])
def test_choices_can_be_reworded(start, labels):
    start("a.jsonl", as_jsonl(labels))
    edit_templates("answer_choices: .*", "answer_choices: awful ||| great")
    assert targets("a_question") == {0: "great", 1: "awful", 2: "great"}


def test_a_label_that_is_new_since_init_is_an_error(start):
    start("a.csv", as_csv(["good", "bad", "good"]))
    Path("a.csv").write_text(as_csv(["good", "so-so"]))
    with pytest.raises(promptmix.PromptmixError, match=r"row 1.*so-so"):
        targets("a_question")


def test_a_class_label_gives_its_names_and_minus_one_is_no_label(start):
    features = {"label": {"_type": "ClassLabel", "names": ["2", "1"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"text": [*"abc"], "label": [1, -1, 0]}, metadata=metadata)
    pq.write_table(table, "a.parquet")
    start("a.parquet", None)
    assert targets("a_question") == {0: "1", 2: "2"}


def test_a_categorical_column_is_read_by_its_values(start):
    labels = pa.array(["up", None, "down", "up"]).dictionary_encode()
    pq.write_table(pa.table({"text": [*"abcd"], "label": labels}), "a.parquet")
    start("a.parquet", None)
    assert targets("a_question") == {0: "up", 2: "down", 3: "up"}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0.5, float("nan"), None, 2.0, 2.0], {0: "0.5", 3: "2", 4: "2"}),
        (["Ann", " ", None, "Rome"], {0: "Ann", 3: "Rome"}),
    ],
)
def test_training_rows_without_a_target_are_skipped_and_counted(start, cli, labels, expected):
    pq.write_table(pa.table({"text": ["t"] * len(labels), "label": labels}), "a.parquet")
    assert "skip 2 training rows" in cli("init", "a.parquet", "--out", "mine").out
    assert targets(next(iter(promptmix.load("mine/experiment.csv").tasks))) == expected


@pytest.mark.parametrize(
    ("held_out", "expected"),
    [
        ("text,label\nt,2\nt,\n", {0: "2"}),
        ("text,label\nt,2\nt,many\n", {0: "2", 1: "many"}),
        ("text,notes\nt,n\n", {0: "<NO LABEL>"}),
    ],
)
def test_the_validation_file_may_hold_its_labels_otherwise(start, held_out, expected):
    Path("b.csv").write_text(held_out)
    start("a.jsonl", as_jsonl([2, 1, 2]), "--validation=b.csv")
    assert targets("a_question") == {0: "2", 1: "1", 2: "2"}
    assert targets("a_question", "validation") == expected


def test_long_fields_stay_whole(start):
    text = "word " * 1000 + "end"
    (example,) = start("a.csv", f"text,summary\n{text},{text}\n")
    assert example["inputs_pretokenized"] == f"Text: {text}\nSummary:"
    assert example["targets_pretokenized"] == text


def test_odd_headers_and_labels_stay_text(start):
    text = "Review (1st);Class\n007;{{ 7*7 }}\nNA;#2 {%\nnull;#2 {%\n"
    examples = start("a.csv", text)
    assert [
        (x["inputs_pretokenized"].split("\n")[0], x["targets_pretokenized"]) for x in examples
    ] == [
        ("Review 1st: 007", "{{ 7*7 }}"),
        ("Review 1st: NA", "#2 {%"),
        ("Review 1st: null", "#2 {%"),
    ]


def test_free_text_targets_have_no_choices(start):
    examples = start("a.csv", "q,notes,a\nwho?,x,Ann\nwhere?,y,Rome\n", "--target=a", "--input=q")
    assert [(x["inputs_pretokenized"], x["targets_pretokenized"]) for x in examples] == [
        ("Q: who?\nA:", "Ann"),
        ("Q: where?\nA:", "Rome"),
    ]
    assert "answer_choices" not in examples[0]


def test_an_unclear_target_is_asked_for_and_nothing_is_overwritten(start):
    assert "--target" in start("a.csv", "x,y\na,b\n")
    assert "Did you mean 'label'" in start("a.csv", "x,label\na,b\n", "--target=lable")
    start("a.csv", "x,label\na,b\n")
    assert "exists already" in start("a.csv", "x,label\na,b\n")


def test_missing_text_is_empty_and_whole_labels_have_no_point(start):
    text = '{"text": "a", "label": 0.0}\n{"label": 1.0}\n{"text": null, "label": 1.0}\n'
    examples = start("a.jsonl", text)
    assert [x["inputs_pretokenized"].split()[1] for x in examples] == ["a", "What", "What"]
    assert [x["targets_pretokenized"] for x in examples] == ["0", "1", "1"]


def test_the_answer_is_kept_out_of_the_input(start):
    text = "text,label,Label Text\na,0,bad\nb,1,good\nc,0,bad\n"
    assert "is the target" in start("a.csv", text, "--input", "label")
    assert start("a.csv", text)[0]["inputs_pretokenized"] == "Text: a\nWhat is the label?"


def test_alike_headers_stay_apart(start):
    examples = start("a.csv", "Text,text,#,%,m²,label\na,b,c,d,e,x\n")
    assert [line.split()[-1] for line in examples[0]["inputs_pretokenized"].splitlines()] == [
        *"abcde",
        "Label:",
    ]


def test_alike_targets_are_asked_for_and_the_other_is_no_input(start):
    text = "text,LABEL,Label\na,first,second\n"
    assert "'LABEL' or 'Label'" in start("a.csv", text)
    (example,) = start("a.csv", text, "--target=LABEL")
    assert example["inputs_pretokenized"] == "Text: a\nLabel:"
    assert example["targets_pretokenized"] == "first"


def test_conversations_get_a_shape_and_no_template(cli, start):
    turns = [{"from": "human", "value": "Name a bird."}, {"from": "gpt", "value": "A wren."}]
    rows = [{"id": 1, "Conversations": turns}, {"id": 2, "Conversations": turns[:1]}]

    [example] = start("chat.json", json.dumps(rows))
    said = cli("init", "chat.json", "--out", "again").out

    assert (example["task"], example["targets_pretokenized"]) == ("chat_messages", "A wren.")
    assert not Path("mine/templates").exists()
    assert 'shape = "messages"' in said
    assert "Columns left out: id." in said
    checked = cli("check", "-e", "mine/experiment.csv").out
    assert "No turn is the assistant's" in " ".join(checked.split())


def test_plain_text_in_a_column_called_messages_is_no_conversation(start):
    examples = start("sms.csv", "messages,label\nWin now,spam\nHi,ham\nHello,ham\n")
    assert [example["targets_pretokenized"] for example in examples] == ["spam", "ham", "ham"]


def test_a_target_may_mix_numbers_and_text(start):
    examples = start("a.jsonl", as_jsonl([2, 2.5, "n/a", 2]))
    assert [example["targets_pretokenized"] for example in examples] == ["2", "2.5", "n/a", "2"]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("glaive_toolcall_en_demo.json", 50),
        ("reason_tool_use_demo.jsonl", 40),
        ("v1_sft_demo.jsonl", 50),
    ],
)
def test_no_real_conversation_is_dropped(start, shared, name, count):
    assert len(start(shared / "data/files" / name, None)) == count
