import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import promptmix
from promptmix.vocabulary import load_encoder

KIND = {
    "name": "kind",
    "jinja": "{{ text }} ||| {{ answer_choices[label] }}",
    "answer_choices": "cat ||| dog",
}
SAY = {"name": "say", "jinja": "{% if label %}{{ text }} ||| 1.50{% endif %}"}
TRAIN = [{"text": 'née\u2028"x"', "label": 1}, {"text": "purr", "label": 0}]
# `say` drops the only row of the second split.
SPLITS = {"train": TRAIN, "dev-a": TRAIN[1:]}


@pytest.fixture
def write(write_experiment):
    def write(kind=KIND, toml=""):
        return write_experiment(templates={"pets": [kind, SAY]}, rows={"pets": SPLITS}, toml=toml)

    write()
    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def export(cli, write, tmp_path, out):
    def run(*arguments):
        sheet = tmp_path / "mine.csv"
        return cli("export", *arguments, "-e", sheet, "--out", out, "--json", "--workers", 1)

    return run


@pytest.fixture
def load(out, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return lambda name: datasets.load_dataset(str(out), name, cache_dir=str(tmp_path / "datasets"))


def header(out):
    return yaml.safe_load((out / "README.md").read_text().split("---\n")[1])


def manifest(out):
    return json.loads((out / "promptmix.json").read_text())


@pytest.mark.parametrize("file_format", ["parquet", "jsonl"])
def test_datasets_opens_each_task_with_p3s_columns(export, write, load, file_format):
    encode = load_encoder(promptmix.load(write()).vocabulary).encode
    assert export("pets_*", "--format", file_format).status == 0

    def example(inputs, targets, **more):
        texts = {"inputs_pretokenized": inputs, "targets_pretokenized": targets}
        return {"inputs": encode(inputs), "targets": [*encode(targets), 1], **texts, **more}

    kind, twin, say = map(load, ["pets_kind", "pets_kind_score_eval", "pets_say"])
    assert kind["train"].to_list() == [
        example(TRAIN[0]["text"], "dog", answer_choices=["cat", "dog"]),
        example("purr", "cat", answer_choices=["cat", "dog"]),
    ]
    assert twin["dev_a"].to_list() == [
        example("purr", "cat", idx=[0, 0], is_correct=True, weight=1.0),
        example("purr", "dog", idx=[0, 1], is_correct=False, weight=1.0),
    ]
    assert twin["train"].features["idx"].feature.dtype == "int32"
    assert list(say) == ["train"]
    assert say["train"].to_list() == [example(TRAIN[0]["text"], "1.50")]


def test_datasets_gives_the_new_examples_after_a_new_export(export, write, load):
    export("pets_kind")
    assert load("pets_kind")["train"][0]["targets_pretokenized"] == "dog"

    write(KIND | {"answer_choices": "cow ||| pig"})
    export("pets_kind")
    assert load("pets_kind")["train"][0]["targets_pretokenized"] == "pig"


def test_datasets_opens_splits_whose_names_it_would_refuse(export, write_experiment, load):
    names = {"all_": "all", "dev_a": "dev_a", "dev_a_": "dev-a", "train": "train", "x_1_": "x[1]"}
    write_experiment(rows={"pets": {name: [{"text": name}] for name in names.values()}})
    export("pets_say")

    found = {name: split[0]["targets_pretokenized"] for name, split in load("pets_say").items()}
    assert found == names


def test_runs_add_up_and_reuse_whole_files(export, out):
    export("pets_kind", "--split", "train")
    export("pets_say")
    export("pets_kind", "--split", "dev-a")
    assert [config["config_name"] for config in header(out)["configs"]] == ["pets_kind", "pets_say"]
    entry = manifest(out)["tasks"]["pets_say"]["splits"]["dev-a"]["counts"]
    assert (entry["examples"], sum(entry["dropped"].values())) == (0, 1)
    whole = (out / "pets_kind/train.parquet").read_bytes()
    os.truncate(out / "pets_kind/train.parquet", 10)

    tasks = export("pets_kind", "pets_say").json["tasks"]

    assert [(t["name"], t["split"]) for t in tasks if not t["reused"]] == [("pets_kind", "train")]
    assert (out / "pets_kind/train.parquet").read_bytes() == whole


def test_a_changed_template_leaves_no_stale_split(export, write, out):
    export("pets_kind", "--format", "jsonl")
    write(KIND | {"answer_choices": "cow ||| pig"})

    result = export("pets_kind", "--format", "jsonl", "--split", "train")

    assert "removed the split dev-a" in result.err
    assert [path.name for path in (out / "pets_kind").iterdir()] == ["train.jsonl"]
    assert "cow" in (out / "pets_kind/train.jsonl").read_text()
    assert [file["split"] for file in header(out)["configs"][0]["data_files"]] == ["train"]


def test_an_edited_readme_is_kept(export, out):
    export("pets_kind")
    edited = (out / "README.md").read_text().replace("Prompted tasks", "My tasks")
    (out / "README.md").write_text(edited)

    assert "README.promptmix.md" in export("pets_say").err
    assert (out / "README.md").read_text() == edited
    assert "pets_say" in (out / "README.promptmix.md").read_text()


def test_someone_elses_files_are_kept(export, out):
    out.mkdir()
    (out / "README.md").write_text("Mine")
    (out / "promptmix.json").write_text("[]")

    assert "promptmix.json is damaged" in export("pets_kind").err
    (out / "promptmix.json").unlink()
    assert export("pets_kind").status == 0
    assert (out / "README.md").read_text() == "Mine"


def test_a_folder_holds_one_format(export):
    export("pets_kind")
    result = export("pets_say", "--format", "jsonl")

    assert result.status == 1
    assert "holds an export in parquet" in result.err


def test_a_vocabularys_name_stays_text(export, write, out, tmp_path, sample_vocabulary):
    shutil.copy(sample_vocabulary, tmp_path / "<b>|[x].model")
    write(toml='vocabulary = "<b>|[x].model"')
    export("pets_kind")

    assert " &#60;b&#62;&#124;&#91;x&#93;.model." in (out / "README.md").read_text()
    assert manifest(out)["tasks"]["pets_kind"]["vocabulary"] == "<b>|[x].model"


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_a_smaller_file_of_the_users_is_refused_and_a_cut_one_is_mended(export, out, format):
    export("pets_kind", "--format", format)
    path = out / f"pets_kind/train.{format}"
    whole = path.read_bytes()
    pq.write_table(pa.table({"mine": [1]}), path)
    first_line = whole.partition(b"\n")[0]
    edited = [first_line + b"\n", first_line + b"\n\n", first_line] if format == "jsonl" else []

    for mine in (path.read_bytes()[: len(whole) - 1], b"mine", b'{"mine": 1}\n', *edited):
        path.write_bytes(mine)
        assert "not a file that this command wrote" in export("pets_kind", "--format", format).err
        assert path.read_bytes() == mine
    for size in (0, 2, 4, len(whole) - 3):
        path.write_bytes(whole[:size])
        assert "written again" in export("pets_kind", "--format", format).err
        assert path.read_bytes() == whole
