import json

import pytest

import promptmix

FEW_SHOT = '[mixtures.train]\ngroups = ["train"]\nshots = 1'
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(**arguments):
    return [{"type": "function", "function": {"name": "add", "arguments": arguments}}]


CHATS = [
    {"messages": [turn("user", "Née?"), turn("assistant", "2020-01-02")], "tools": None},
    {
        "messages": [
            turn("system", "Use tools."),
            turn("user", "Add."),
            turn("assistant", "", reasoning_content="Hm.", tool_calls=call(a=1, b=[2.5, None])),
            turn("tool", "3.5"),
            turn("assistant", "Again.", tool_calls=call(a="one")),
        ],
        "tools": TOOLS,
    },
]


@pytest.fixture
def chats(write_experiment):
    return write_experiment(
        rows={"chats": CHATS}, templates={}, toml='[datasets.chats]\nshape = "messages"'
    )


@pytest.fixture
def export(cli, tmp_path):
    def run(name, *flags):
        sheet, out = tmp_path / "mine.csv", tmp_path / "export"
        return cli("export", name, "-e", sheet, "--out", out, "--json", "--workers", 1, *flags)

    return run


@pytest.fixture
def load(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    cache = str(tmp_path / "datasets")
    return lambda *names, **more: datasets.load_dataset(*names, cache_dir=cache, **more)["train"]


@pytest.fixture(params=["export parquet", "export jsonl", "stream parquet", "stream jsonl"])
def written(request, cli, export, load, tmp_path):
    """A task's examples in the source's order, as `datasets` reads them from each kind of file."""
    command, suffix = request.param.split()

    def run(name, *flags):
        if command == "export":
            result = export(name, "--format", suffix, *flags)
            assert result.status == 0, result.err
            return load(str(tmp_path / "export"), name).to_list(), result.err
        out = tmp_path / f"{name}.{suffix}"
        options = ("-e", tmp_path / "mine.csv", "--examples", 99, "--epochs", 1, "--out", out)
        result = cli("stream", name, *options, *flags)
        assert result.status == 0, result.err
        rows = list(load(suffix.replace("jsonl", "json"), data_files=str(out)))
        rows.sort(key=lambda row: (row.pop("row"), row.get("idx")))
        assert {row.pop("task") for row in rows} == {name}
        return rows, result.err

    return run


def test_conversations_come_back_as_written(chats, written):
    assert written("chats_messages", "--schema", "messages") == (CHATS, "")


def test_parquet_keeps_the_decimals_of_a_tool_call(write_experiment, export, load, tmp_path):
    calls = call(a=[n / 100 for n in range(-999, 999)], b='"0.3" \\')
    chat = {"messages": [turn("user", "0.3"), turn("assistant", "", tool_calls=calls)]}
    toml = '[datasets.chats]\nshape = "messages"'
    write_experiment(rows={"chats": [chat]}, templates={}, toml=toml)
    export("chats_messages", "--schema", "messages")
    assert load(str(tmp_path / "export"), "chats_messages")[0]["messages"] == chat["messages"]


def test_the_completion_is_the_last_answer(chats, written):
    rows, warned = written("chats_messages", "--schema", "prompt-completion")
    assert rows == [
        {"prompt": x["messages"][:-1], "completion": x["messages"][-1:], "tools": x["tools"]}
        for x in CHATS
    ]
    assert "no loss on earlier ones" in " ".join(warned.split())


def test_text_needs_no_model_vocabulary_or_store(write_experiment, written, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.model").write_text("no")
    settings = f'vocabulary = "broken.model"\nmodel = "{tmp_path / "empty"}"\nsystem = "Hi."'
    write_experiment(toml=f"{settings}\n{FEW_SHOT}")

    rows, warned = written("pets_kind_1shot", "--schema", "messages")

    system, question, answer, *own = rows[1]["messages"]
    assert (system, own) == (
        turn("system", "Hi."),
        [turn("user", "pet 1?"), turn("assistant", "dog")],
    )
    assert answer == turn("assistant", ["cat", "dog"][int(question["content"][4]) % 2])
    assert "demonstrations" in warned
    assert not (tmp_path / "home/store").exists()


def test_a_twin_says_which_answers_are_wrong(write_experiment, written):
    write_experiment()
    flags = ("--schema", "prompt-completion", "--prompt-format", "completion")
    rows, warned = written("pets_kind_score_eval", *flags)
    assert rows[2:4] == [
        {"prompt": "pet 1?", "completion": " cat", "idx": [1, 0], "is_correct": False},
        {"prompt": "pet 1?", "completion": " dog", "idx": [1, 1], "is_correct": True},
    ]
    assert "is_correct" in warned


@pytest.mark.parametrize("name", ["pets_say", "pets_kind_score_eval"])
def test_tokens_are_the_streams(write_experiment, written, tiny_chat, name):
    sheet = write_experiment(rows={"pets": [{"text": f"<|im_end|>{n}", "label": 1} for n in "ab"]})
    stream = promptmix.stream(name, sheet, epochs=1, model=tiny_chat)
    expected = sorted(stream, key=lambda x: (x.pop("task"), x.pop("row"), x.get("idx")))

    rows, warned = written(name, "--model", tiny_chat)

    assert rows == [x | {"attention_mask": [1] * len(x["labels"])} for x in expected]
    assert f"characters: {len(rows)}." in " ".join(warned.split())


def test_p3_has_a_models_context_and_answer(write_experiment, written, tiny_chat):
    first = min(
        promptmix.stream("pets_say", write_experiment(), epochs=1, model=tiny_chat),
        key=lambda x: x["row"],
    )
    row = written("pets_say", "--model", tiny_chat, "--schema", "p3")[0][0]
    assert row["inputs"] + row["targets"] == first["input_ids"][:-1]
    assert row["targets"] == [label for label in first["labels"] if label != -100]


def test_one_file_mixes_conversations_and_templates(write_experiment, cli, load, tmp_path):
    pets = [{"text": "purr", "label": 0}]
    kind = {"name": "k", "jinja": "{{ text }} ||| a"}
    toml = '[datasets.chats]\nshape = "messages"'
    sheet = write_experiment(
        rows={"chats": CHATS, "pets": pets}, templates={"pets": [kind]}, toml=toml
    )
    out = tmp_path / "all.parquet"
    flags = ("--examples", 9, "--epochs", 1, "--schema", "messages", "--out", out)
    assert cli("stream", "*", "-e", sheet, *flags).status == 0
    found = [
        (x["messages"][-1]["content"], x["tools"]) for x in load("parquet", data_files=str(out))
    ]
    assert sorted(found) == [("2020-01-02", None), ("Again.", TOOLS), ("a", None)]


def test_only_the_same_export_is_reused(write_experiment, export, load, tiny_chat, tmp_path):
    write_experiment()
    model = ("--model", tiny_chat)
    for flags, column in [
        ((), "inputs"),
        (("--schema", "messages"), "messages"),
        (("--schema", "prompt-completion"), "prompt"),
        (("--schema", "prompt-completion", "--prompt-format", "completion"), "prompt"),
        (model, "labels"),
        ((*model, "--prompt-format", "completion"), "labels"),
        ((*model, "--prompt-format", "completion", "--schema", "p3"), "inputs"),
    ]:
        [first], [second] = (export("pets_say", *flags).json["tasks"] for _ in range(2))
        assert (first["reused"], first["examples"]) == (False, 10)
        assert second == first | {"reused": True}
        assert column in load(str(tmp_path / "export"), "pets_say").column_names
    manifest = json.loads((tmp_path / "export/promptmix.json").read_text())
    assert manifest["tasks"]["pets_say"]["model"] == str(tiny_chat)


def test_a_new_system_turn_leaves_no_stale_split(write_experiment, export, tmp_path):
    rows = {"pets": {"train": [{"text": "a"}], "test": [{"text": "b"}]}}
    flags = ("--schema", "messages", "--split")
    write_experiment(rows=rows)
    assert [export("pets_say", *flags, split).err for split in rows["pets"]] == ["", ""]
    write_experiment(rows=rows, toml='system = "Hi."')

    result = export("pets_say", *flags, "train")

    assert not result.json["tasks"][0]["reused"]
    assert [path.name for path in (tmp_path / "export/pets_say").iterdir()] == ["train.parquet"]


def test_a_failing_template_stops_only_its_own_text(write_experiment, export, tmp_path):
    templates = [
        {"name": "bad", "jinja": "{{ 1 // label }} ||| x"},
        {"name": "odd", "jinja": "{% if label %}{{ text }} ||| x{% endif %}"},
    ]
    write_experiment(templates={"pets": templates})
    result = export("pets_*", "--schema", "messages")

    [odd] = result.json["tasks"]
    assert (odd["rows"], odd["examples"], sum(odd["dropped"].values())) == (10, 5, 5)
    assert (result.status, [x["name"] for x in result.json["failures"]]) == (1, ["pets_bad"])
    assert not list((tmp_path / "export").glob("pets_bad/*"))


def test_what_a_schema_cannot_hold_is_refused(write_speech, export, cli, tmp_path):
    flags = ("-e", write_speech(), "--examples", 1, "--out", tmp_path / "x.parquet", "--schema")
    assert "speech task" in cli("stream", "train", *flags, "messages").err
    assert "--text-only" in cli("stream", "pets_say", *flags, "tokens", "--text-only").err
    assert "decoder-only" in export("pets_say", "--schema", "tokens").err
