import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from promptmix.sources import describe_source
from promptmix.system.errors import SourceError


def save(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_text(f"file\n{name}\n")


def test_an_address_is_that_of_the_files_however_they_are_named(tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").write_text("text\na\n")

    def address(cell, split):
        return describe_source("mine", None, cell, tmp_path).address(split)

    assert address(".", "test") == address("test.csv", "train") == address("a=./test.csv", "a")
    assert address(".", "test") != address(".", "train")


def files_of(source, split):
    return source.open(split).read(0, 99)["file"].to_pylist()


def test_known_datasets_are_planned_without_heavy_imports():
    program = """
import pathlib, sys
from promptmix.sources import describe_source
source = describe_source("wiki_bio", None, "", pathlib.Path())
print(*source.splits(), source.eval_split(), source.size("val"), source.origin())
print({"pyarrow", "numpy", "datasets", "huggingface_hub"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines() == [
        "train val test val 72831 hub:michaelauli/wiki_bio",
        "set()",
    ]


def test_a_source_is_a_value_that_outlives_its_environment(tmp_path, monkeypatch):
    save(tmp_path / "trec", "test.csv")
    monkeypatch.setenv("PROMPTMIX_DATA", str(tmp_path))
    source = describe_source("trec", None, "", tmp_path)
    monkeypatch.delenv("PROMPTMIX_DATA")

    copy = pickle.loads(pickle.dumps(source))

    assert {copy, source} == {source}
    assert (copy.splits(), copy.size("test")) == (("test",), 1)
    assert copy.origin() == str(tmp_path / "trec")


def test_a_dataset_missing_from_the_data_folder_comes_from_the_hub(tmp_path, monkeypatch):
    save(tmp_path / "super_glue" / "cb", "train.csv")
    monkeypatch.setenv("PROMPTMIX_DATA", str(tmp_path))
    source = describe_source("super_glue", "rte", "", tmp_path)
    assert (source.origin(), source.size("train")) == ("hub:aps/super_glue", 2490)


@pytest.mark.parametrize(
    ("cell", "splits"),
    [
        ("d/extra.csv", ("train",)),
        ("d", ("train", "dev", "test", "extra")),
        (" test = d/extra.csv ; train=d/dev.csv;", ("test", "train")),
    ],
)
def test_forms_of_the_source_cell(tmp_path, cell, splits):
    save(tmp_path / "d", "extra.csv", "test.csv", "dev.csv", "Train.CSV", "notes.md", "._dev.csv")
    assert describe_source("mine", None, cell, tmp_path).splits() == splits


def test_shards_are_one_split(tmp_path):
    shards = ["train-00000-of-00002.csv", "train-00001-of-00002.csv"]
    save(tmp_path, *shards)
    assert files_of(describe_source("mine", None, ".", tmp_path), "train") == shards


@pytest.mark.parametrize(
    ("names", "keys", "split"),
    [
        ("train test dev validation", {}, "validation"),
        ("train test dev", {}, "dev"),
        ("train valid", {}, "valid"),
        ("train test Valid", {}, "valid"),
        ("train eval", {}, "eval"),
        ("train test", {}, "test"),
        ("other train", {}, "train"),
        ("train validation", {"eval_split": "train"}, "train"),
    ],
)
def test_the_split_to_evaluate_on(tmp_path, names, keys, split):
    save(tmp_path, *(f"{name}.csv" for name in names.split()))
    assert describe_source("mine", None, ".", tmp_path, keys).eval_split() == split


def test_a_named_file_is_for_evaluation_in_any_letter_case(tmp_path):
    assert describe_source("mine", None, "train=a.csv;Eval=b.csv", tmp_path).eval_split() == "Eval"


def test_splits_under_new_names(tmp_path):
    names = {"train": "train_r2", "validation": "dev_r2"}
    official = describe_source("anli", None, "", tmp_path).with_splits(names)
    assert (official.splits(), official.size("train")) == (("train", "validation"), 45_460)

    save(tmp_path, "dev_r1.csv", "dev_r2.csv")
    local = describe_source("anli", None, ".", tmp_path).with_splits(names)
    assert (local.splits(), files_of(local, "validation")) == (("validation",), ["dev_r2.csv"])


@pytest.mark.parametrize(
    ("names", "cell", "message"),
    [
        ([], "gone.csv", "gone.csv: no such file or folder"),
        ([], "train=gone.parquet", "gone.parquet: No such file"),
        ([], ".", "no data files here"),
        (["a.ods"], "a.ods", "a.ods: unknown file type"),
        (["dev.csv", "test.csv"], ".", "no split 'train'. Use one of dev, test"),
        (["train.csv", "train.tsv"], ".", r"here twice \(train.csv, train.tsv\)"),
        (["train-00000-of-00002.csv"], ".", "has 1 of its 2 files"),
        (["a.parquet"], "a.parquet", "a.parquet: not a whole Parquet file"),
        (["a.csv.gz"], "a.csv.gz", "a.csv.gz: not a whole gzip file"),
    ],
)
def test_a_broken_source_fails_only_when_it_is_read(tmp_path, names, cell, message):
    save(tmp_path, *names)
    source = describe_source("mine", None, cell, tmp_path)
    assert str(tmp_path) in source.origin()
    for ask in (source.size, source.open):
        with pytest.raises(SourceError, match=message):
            ask("train")


@pytest.mark.parametrize(
    ("cell", "keys", "message"),
    [
        ("hub:", {}, "not a Hub id"),
        ("train=a.csv;b.csv", {}, "'b.csv' in the source is not split=path"),
        ("train=a.csv;train=b.csv", {}, "'train' twice"),
        ("", {"relabel": {"label": {"P": "yes"}}}, "List it in classes.label"),
    ],
)
def test_a_wrong_description_is_refused(cell, keys, message):
    with pytest.raises(SourceError, match=message):
        describe_source("mine", None, cell, Path(), keys)


def test_a_manual_download_says_where_to_put_which_files(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_DATA", str(tmp_path))
    source = describe_source("story_cloze", "2016", "", tmp_path)
    assert source.size("validation") == 1871
    with pytest.raises(SourceError, match=f"validation.csv .* in {tmp_path}/story_cloze/2016,"):
        source.open("validation")


def test_the_catalogue_has_every_official_size(shared):
    facts = json.loads((shared / "data/dataset_facts.json").read_text())
    facts["samsum"]["official_split_sizes"]["train"] -= 1  # the repository that replaced it
    for name, known in facts.items():
        if sizes := known["official_split_sizes"]:
            dataset, _, subset = name.partition("/")
            source = describe_source(dataset, subset or None, "", shared)
            assert {split: source.size(split) for split in source.splits()} == sizes, name
