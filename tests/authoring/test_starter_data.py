"""`init` on data as people have it. The rows written here are model-written."""

import json
import re
import tomllib
from pathlib import Path

import pytest

import promptmix

SHEET = "mine/experiment.csv"


@pytest.fixture
def init(cli, tmp_path, monkeypatch, sample_vocabulary):
    """Runs `init` on a path, or on a list of rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROMPTMIX_VOCABULARY", str(sample_vocabulary))

    def init(data, *options):
        if isinstance(data, list):
            Path("d.jsonl").write_text("".join(json.dumps(row) + "\n" for row in data))
            data = "d.jsonl"
        return cli("init", data, "--out", "mine", *options)

    return init


def examples(task=None, split="train"):
    task = task or next(iter(promptmix.load(SHEET).tasks))
    return sorted(promptmix.stream(task, SHEET, split, epochs=1), key=lambda each: each["row"])


def targets(task=None):
    return [example["targets_pretokenized"] for example in examples(task)]


def marked(task=None):
    """The option that has the target as its letter, in each input."""
    return [
        re.search(rf"(?m)^{x['targets_pretokenized']}\. (.*)", x["inputs_pretokenized"])[1]
        for x in examples(task)
    ]


def settings():
    (table,) = tomllib.loads(Path("mine/experiment.toml").read_text())["datasets"].values()
    return table


@pytest.mark.parametrize(
    "labels", [("B", "C"), ("(b)", "(c)"), ("dog", "ice"), (2, 3), ("2", "3")], ids=str
)
def test_a_label_may_name_an_option_by_letter_text_or_number(init, labels):
    options = (["cat", "dog"], ["fire", "{{ x }}", "ice"])
    rows = [{"q": "Which?", "options": o, "label": x} for o, x in zip(options, labels, strict=True)]

    said = init(rows).out

    assert marked("d_letter") == targets("d_option") == ["dog", "ice"]
    assert ". {{ x }}\n" in examples()[1]["inputs_pretokenized"]
    assert "count options from 0" not in said


def test_a_number_that_could_count_from_0_or_1_gets_a_note(init):
    said = init([{"q": "Which?", "choices": ["a", "b", "c"], "label": 1}]).out
    assert "count options from 0" in said
    assert targets("d_option") == ["b"]


def test_options_lose_their_own_letters_and_the_rationale_is_not_shown(init):
    row = {"q": "Barks?", "options": ["(A) cat", "(B) dog"], "rationale": "Dogs do.", "label": "B"}

    assert "Columns left out: rationale." in init([row]).out
    assert marked() == ["dog"]
    assert re.fullmatch(
        r"Q: Barks\?\nOptions:\nA\. (cat|dog)\nB\. (cat|dog)\nAnswer with the letter.*",
        examples()[0]["inputs_pretokenized"],
    )


@pytest.mark.parametrize(("last", "letters"), [("hen", "ABC"), ("None of the above", "A")])
def test_options_are_shuffled_unless_one_speaks_of_the_others(init, last, letters):
    init([{"q": f"Which {n}?", "choices": ["cat", "dog", last], "label": "A"} for n in range(30)])
    assert (set(targets()), set(marked())) == (set(letters), {"cat"})


def test_a_worked_answer_is_shown_only_on_request(init):
    said = init([{"question": "Half of ten?", "solution": "10 / 2 = 5", "answer": "5"}]).out

    assert "Columns left out: solution." in said
    assert examples()[0]["inputs_pretokenized"] == "Question: Half of ten?\nAnswer:"


def test_option_columns_may_end_early(init):
    Path("d.csv").write_text("question,A,B,C,answer\nBarks?,cat,dog,,B\nZero?,one,two,0,C\n")
    init("d.csv")
    assert targets("d_option") == ["dog", "0"]
    assert "C." not in examples()[0]["inputs_pretokenized"]


def test_an_empty_column_is_never_the_target(init):
    rows = [{"question": "Half of ten?", "label": None, "answer": "5"}]

    assert "'label' is empty in every row" in init(rows, "--target", "label").err
    assert "Input: question. Target: answer.\nColumns left out: label." in init(rows).out


@pytest.mark.parametrize(
    "answers",
    [
        (["red", "crimson"], []),
        ([{"text": "red"}, {"text": "crimson"}], []),
        ({"text": ["red", "crimson"]}, {"text": []}),
    ],
)
def test_each_of_a_list_of_answers_is_right(init, cli, answers):
    said = init([{"question": "Colour?", "answers": each} for each in answers]).out
    Path("guess.txt").write_text("crimson\n")

    options = ["-e", SHEET, "--split", "train", "--predictions", "guess.txt", "--json"]
    scored = cli("eval", "d_complete", *options)

    assert targets() == ["red"]
    assert "skip 1 training row" in said
    assert '"em": 100.0' in json.dumps(scored.json)


def test_a_list_of_labels_is_one_target(init):
    init([{"text": "t", "label": label} for label in ("AB", ["A", "C"], 0, None)])
    assert targets() == ["AB", "A, C", "0"]


def test_an_object_with_no_clear_answer_is_refused(init):
    assert "whose answer is not clear" in init([{"text": "t", "label": {"a": 1}}]).err


def test_a_file_with_no_header_asks_for_columns(init):
    Path("d.csv").write_text("Barks?,cat,dog,B\nMetal?,iron,wool,A\nCold?,fire,ice,B\nA?,b,c,B\n")

    refusal = init("d.csv", "--target", "B").err
    init("d.csv", "--columns", "question,A,B,answer")

    assert "line 1 looks like data" in refusal
    assert "--columns" in refusal
    assert targets("d_option") == ["dog", "iron", "ice", "c"]


def test_columns_can_confirm_a_header(init):
    Path("d.csv").write_text("text,2024\nGood,up\nBad,down\n")
    init("d.csv", "--columns", "text,2024", "--target", "2024")
    assert targets() == ["up", "down"]


def test_the_path_to_the_rows_is_found_or_asked_for(init):
    rows = [{"input": "Opposite of up?", "target": "down"}]
    Path("one.json").write_text(json.dumps({"name": "toy", "examples": rows}))
    Path("two.json").write_text(json.dumps({"a": rows, "b": rows}))

    assert "--rows-at" in init("two.json").err
    assert "Columns left out: name." in init("one.json").out
    assert targets() == ["down"]


def test_a_worksheet_is_written_down(init):
    import openpyxl

    book = openpyxl.Workbook()
    sheet = book.create_sheet("Rows")
    for row in (["text", "label"], ["Good soup.", "up"]):
        sheet.append(row)
    book.save("d.xlsx")

    init("d.xlsx", "--worksheet", "Rows")

    assert (settings(), targets()) == ({"worksheet": "Rows"}, ["up"])


def test_one_of_several_worksheets_must_be_named(init):
    import openpyxl

    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("More")):
        sheet.append(["text", "label"])
        sheet.append(["Rise", "up"])
    book.save("d.xlsx")

    assert "For init, --worksheet settles it" in init("d.xlsx").err
    assert init("d.xlsx", "--worksheet", "More").status == 0


def test_files_and_folders_that_no_split_reads_are_named(init):
    Path("d/more").mkdir(parents=True)
    for name in ("train.csv", "test.txt", "more/dev.csv", ".hidden"):
        Path("d", name).write_text("label,text\n1,Good.\n")

    assert "Files passed over: more, test.txt." in init("d").out
    assert init("d", "--out", "again", "--json").json["passed_over"] == ["more", "test.txt"]


def test_a_saved_dataset_passes_over_nothing(init):
    import datasets

    rows = datasets.Dataset.from_list([{"text": "Good.", "label": "yes"}])
    rows.save_to_disk("one")
    datasets.DatasetDict(train=rows).save_to_disk("splits")

    for name in ("one", "splits"):
        assert init(name, "--out", f"{name}-out", "--json").json["passed_over"] == []


def test_a_stray_file_gets_one_warning(init, caplog):
    Path("d").mkdir()
    for name, text in {"train.tsv": "label\ttext\n1\tGood.\n", "ids.tsv": "1\t2\n3\t4\n"}.items():
        Path("d", name).write_text(text)
    assert "Files passed over: ids.tsv." in init("d").out
    assert caplog.text.count("ids.tsv") == 1


@pytest.mark.parametrize(
    ("row", "shape"),
    [
        ({"instruction": "Greet.", "output": "Hi"}, "alpaca"),
        ({"prompt": "Greet.", "completion": "Hi"}, "pairs"),
        ({"inputs": [5], "inputs_pretokenized": "Greet.", "targets_pretokenized": "Hi"}, "pairs"),
    ],
)
def test_shapes_are_recognised(init, row, shape):
    init([row])
    assert (settings(), targets()) == ({"shape": shape}, ["Hi"])


COT = "--columns question,answer,rationale"


@pytest.mark.parametrize(
    ("name", "options", "count", "first", "last"),
    [
        ("alpaca_en_demo.json", "", 50, "Making crepes", "The data points"),
        ("aqua-rat.jsonl", "", 50, "A", "B"),
        ("aqua_test.json", "", 50, "A", "B"),
        ("gaokao-physics.jsonl", "", 50, "C", "B, D"),
        ("xquad.en.json", "", 97, "308", "Polish United"),
        ("mmlu_astronomy_it.csv", "--columns question,A,B,C,D,answer", 50, "A", "B"),
        ("qasc_train.tsv", COT, 50, "(D)", "(G)"),
        ("gsm8k_train.tsv", COT, 1500, "72", "66"),
        ("MRPC", "--target Quality", 50, "1", "0"),
        ("saved_cb/validation", "", 56, "contradiction", "entailment"),
    ],
)
def test_real_files(init, shared, name, options, count, first, last):
    expected = json.loads((shared / "expected/collections/files.json").read_text())
    expected = expected.get(name) or expected[f"{name}/train.tsv"]

    assert init(shared / "data/files" / name, *options.split()).status == 0

    # The files' labels and options are compared in the order in which they are written.
    for path in Path("mine/templates").glob("*/*.yaml"):
        path.write_text(path.read_text().replace("shuffle_choices: true", "shuffle_choices: false"))
    found = examples()
    assert len(found) == count == expected["rows"]
    for example, target, end in ((found[0], first, "first"), (found[-1], last, "last")):
        assert example["targets_pretokenized"].startswith(target)
        if expected["field"] != ["label"]:
            shown = expected[end] if isinstance(expected[end], list) else [expected[end]]
            if expected["field"] == ["options"]:
                shown = [re.sub(r"^\(?([A-E])\) *", r"\1. ", text) for text in shown]
            assert "\n".join(shown) in example["inputs_pretokenized"]


def test_a_checkout_gets_groups_and_a_short_test_split(init):
    for folder in ("ni/tasks", "ni/splits/default"):
        Path(folder).mkdir(parents=True)
    instances = [{"input": f"in {n}", "output": [f"out {n}"]} for n in range(101)]
    task = {"Categories": ["=Copy", "Other"], "Definition": ["Do"], "Instances": instances}
    for name in ("task1", "task2", "task3"):
        Path(f"ni/tasks/{name}.json").write_text(json.dumps(task))
    Path("ni/splits/default/train_tasks.txt").write_bytes(b"task1\r\ntask9\r\n")
    Path("ni/splits/default/test_tasks.txt").write_text("task2\n")

    said = init("ni").out

    experiment = promptmix.load(SHEET)
    members = {name: [t.name for t in each.tasks] for name, each in experiment.mixtures.items()}
    assert members == {
        "train": ["task1_definition_pos2"],
        "eval": ["task2_definition_pos2"],
        "other": ["task3_definition_pos2"],
    }
    assert (experiment.datasets[0].category, experiment.notices) == ("Copy", ())
    assert "lists 1 that tasks/ lacks, such as task9" in said
    assert len(examples("task2_definition")) == 101
    assert [each["row"] for each in examples("eval", "test")] == list(range(100))


@pytest.mark.usefixtures("settled_files")
def test_the_first_batch_of_a_checkout_hashes_and_parses_each_file_once(init, monkeypatch):
    for folder in ("ni/tasks", "ni/splits/default"):
        Path(folder).mkdir(parents=True)
    names = ["task1", "task2", "task3"]
    for name in names:
        task = {"Definition": [name], "Instances": [{"input": "in", "output": ["out"]}]}
        Path(f"ni/tasks/{name}.json").write_text(json.dumps(task))
    Path("ni/splits/default/train_tasks.txt").write_text("\n".join(names))
    Path("ni/splits/default/test_tasks.txt").touch()
    init("ni")
    opened, open_path = [], Path.open

    def counted_open(path, *arguments, **keywords):
        opened.append(path.stem)
        return open_path(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", counted_open)
    next(promptmix.batches("train", SHEET, batch_size=2))

    assert sorted(name for name in opened if name in names) == sorted(2 * names)


def test_copying_the_input_scores_as_in_tk_instruct(init, cli, shared):
    checkout = shared / "data/collections/natural-instructions"
    expected = json.loads((shared / "expected/collections/natural_instructions.json").read_text())
    # The expected scores are of the first 100 instances, so here every task is a test task.
    Path("ni/splits/default").mkdir(parents=True)
    Path("ni/tasks").symlink_to(checkout / "tasks")
    Path("ni/splits/default/train_tasks.txt").touch()
    Path("ni/splits/default/test_tasks.txt").write_text("\n".join(expected))
    init("ni")
    for name, facts in expected.items():
        if baseline := facts.get("copy_input"):
            instances = json.loads((checkout / f"tasks/{name}.json").read_text())["Instances"]
            lines = (json.dumps({"prediction": each["input"]}) for each in instances[:100])
            Path("copy.jsonl").write_text("\n".join(lines))
            options = ["-e", SHEET, "--predictions", "copy.jsonl", "--json"]

            scored = cli("eval", f"{name}_definition_pos2", *options)

            assert scored.json["failures"] == [], scored.err
            (task,) = scored.json["tasks"]
            assert task["examples"] == baseline.pop("count"), name
            assert task["metrics"] == pytest.approx(baseline, abs=1e-4), name


@pytest.mark.parametrize("nested", [False, True])
def test_options_with_labels_of_their_own(init, nested):
    rows = []
    for marks, key in (("12", "2"), ("AB", "A")):
        choices = {"text": ["cat", "dog"], "label": list(marks)}
        listed = [{"text": t, "label": m} for t, m in zip(*choices.values(), strict=True)]
        asked = {"stem": "Which?", "choices": listed} if nested else "Which?"
        rows.append(
            {"question": asked, "answerKey": key} | ({} if nested else {"choices": choices})
        )
    if nested:
        assert "--rows-at question" in init(rows).err

    init(rows, *["--rows-at", "question"] * nested)

    assert marked("d_letter") == targets("d_option") == ["dog", "cat"]


def test_a_label_that_is_both_a_text_and_a_place_gets_a_note(init):
    assert "answer | int" in init([{"q": "Which?", "choices": ["1", "0"], "answer": "0"}]).out


def test_an_instruction_is_answered_by_its_response_and_not_its_category(init):
    init([{"instruction": "Name a bird.", "response": "A wren.", "category": "qa"}])
    assert targets() == ["A wren."]


def test_a_text_that_was_saved_as_a_number_is_still_input(init):
    init([{"title": "Emma", "label": "old"}, {"title": 1984, "label": "new"}])
    assert "Title: 1984" in examples()[1]["inputs_pretokenized"]


def test_rows_that_do_not_fit_their_shape_say_why(init):
    assert "no list of turns" in init([{"messages": "[{'role': 'user'}]"}]).err


def test_doubtful_quotes_are_settled_by_an_option(init):
    Path("d.tsv").write_text('text\tlabel\n"Hello.\tyes\nFine.\tyes\t\nBye."\tno\n')
    assert "--no-quoting" in init("d.tsv").err

    init("d.tsv", "--no-quoting")

    assert (settings(), targets()) == ({"quoting": False}, ["yes", "yes", "no"])


def test_a_folder_without_a_train_split_gets_a_note(init):
    Path("d").mkdir()
    Path("d/dev.csv").write_text("text,label\nGood.,1\n")
    assert "No split is called train, only dev" in init("d").out


def test_the_tasks_folder_of_a_checkout_stands_for_the_checkout(init, shared):
    assert "train 5, eval 4" in init(shared / "data/collections/natural-instructions/tasks").out


def test_solutions_and_metadata_stay_out_of_the_prompt(init):
    about = {"cot_content": "So (B).", "Worked Solution": "2", "category": "sums", "src": "own"}
    init([{"question": f"Half of {n}?", **about, "answer": n / 2} for n in range(4)])
    assert examples()[0]["inputs_pretokenized"].startswith("Question: Half of 0?\n")


def test_a_column_with_a_name_of_metadata_may_be_the_text(init):
    init([{"src": text, "target": text.upper()} for text in ("un chat", "un chien")])
    assert examples()[0]["inputs_pretokenized"] == "Src: un chat\nTarget:"


def test_a_split_column_makes_the_splits(init):
    names = ["train", "Test", "training ", "dev", "train", "train"]
    rows = [{"text": f"t{n}", "label": "ab"[n % 2], "Split": x} for n, x in enumerate(names)]

    said = init(rows).out

    def texts(split):
        return [x["inputs_pretokenized"].split("\n")[0] for x in examples("d_question", split)]

    assert "left out" not in said
    assert texts("train") == ["Text: t0", "Text: t2", "Text: t4", "Text: t5"]
    assert (texts("dev"), texts("test")) == (["Text: t3"], ["Text: t1"])
    assert "Split" not in examples()[0]["inputs_pretokenized"]
    assert "eval" in promptmix.load(SHEET).mixtures


def test_rows_are_held_out_of_a_columns_train_split(init):
    init([{"text": f"t{n}", "label": n % 2, "split": ["test", "train"][n > 4]} for n in range(9)])
    Path("mine/experiment.toml").write_text(
        Path("mine/experiment.toml").read_text() + "holdout = 2"
    )

    train, held = (
        [x["inputs_pretokenized"][7] for x in examples(None, s)] for s in ("train", "validation")
    )

    assert (len(held), sorted(train + held)) == (2, [*"5678"])


@pytest.mark.parametrize("name", [None, "../up"])
def test_a_row_without_a_usable_split_is_refused(init, name):
    rows = [{"text": "t", "label": 1, "split": each} for each in ("train", "test", name)]
    assert "split_column is 'split', where row 2 has" in init(rows).err


def test_add_joins_a_source_to_an_experiment_and_keeps_its_text(init):
    init([{"prompt": "Greet.", "completion": "Hi"}])
    toml = Path("mine/experiment.toml")
    toml.write_text(mine := "# Mine.\n" + toml.read_text())
    for name in ("pets.csv", "dev.csv"):
        Path(name).write_text("text,label\npurr,cat\nwoof,dog\nhiss,cat\n")

    assert "--add" in init("pets.csv").err
    said = init("pets.csv", "--add", "--validation", "dev.csv").out

    mixtures = promptmix.load(SHEET).mixtures
    assert [task.name for task in mixtures["train"].tasks] == [
        *("d_pairs", "pets_question", "pets_with_choices")
    ]
    assert all(task.score_eval for task in mixtures["eval"].tasks)
    assert "have pets: train, eval." in said
    assert "show pets_question" in said
    assert set(mine.splitlines()) < set(toml.read_text().splitlines())
    assert targets("pets_question") == ["cat", "dog", "cat"]

    before = toml.read_text()
    assert "has a dataset 'pets' already" in init("pets.csv", "--add").err
    assert toml.read_text() == before
    assert init("pets.csv", "--add", "--name", "more").status == 0
    assert targets("more_question") == ["cat", "dog", "cat"]


def test_add_needs_an_experiment(init):
    assert "no mine/experiment.csv to add to" in init([{"text": "t", "label": 1}], "--add").err


@pytest.mark.parametrize(
    "row",
    [
        {"id": "t", "prompt": {"role": "prompter", "text": "Hi.", "replies": []}},
        {"message_id": "a", "parent_id": None, "role": "prompter", "text": "Hi."},
        {"text": "### Human: Hi.### Assistant: Hello."},
        {"text": "<s>[INST] Hi. [/INST] Hello.</s>"},
        {"system": "SYSTEM: Be kind.", "chat": "USER: Hi.\n\nASSISTANT: Hello."},
        dict.fromkeys(["chosen", "rejected"], "\n\nHuman: Hi.\n\nAssistant: Hello."),
    ],
)
def test_trees_and_transcripts_are_refused_with_a_way_on(init, row):
    assert '"Other forms" in docs/reference/conversations.md' in init([row]).err


def test_a_transcript_may_be_the_input_of_a_task(init):
    init([{"dialogue": "User: Hi.\nAssistant: Hello.", "summary": "Greetings."}])
    assert targets() == ["Greetings."]
