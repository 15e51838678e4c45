import shutil

import numpy as np
import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import promptmix
from promptmix.examples import row_batches as batches
from promptmix.examples.lazy import LazySplit
from promptmix.sources import Rows
from promptmix.store.stored_split import find_stored

ROWS = [{"text": f"pet {number}", "label": number % 2} for number in range(10)]
SAY = {"name": "say", "jinja": "Say it ||| {{ text }}"}
ASK = {"name": "ask", "jinja": "{{ text }}? ||| {{ label }}"}
TWO = {"rows": {"cats": ROWS, "dogs": ROWS}, "templates": {"cats": [SAY, ASK], "dogs": [SAY]}}
ALL = {"cats_say", "cats_ask", "dogs_say"}


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(batches, "BYTES_AT_ONCE", 100)  # Shards of up to 4 rows.


def all_prepared(outcome):
    assert not outcome.failures + outcome.skipped
    return outcome.splits


def run(sheet, split=None):
    return promptmix.prepare(list(promptmix.load(sheet).tasks), sheet, split=split, workers=1)


def redone(sheet):
    return {item.task.name for item in all_prepared(run(sheet)) if not item.reused}


def stored(write_experiment, jinja, rows=ROWS):
    templates = {"pets": [{"name": "it", "jinja": jinja}]}
    (item,) = all_prepared(run(write_experiment(templates=templates, rows={"pets": rows})))
    return find_stored(LazySplit(item.task, item.split))


@pytest.mark.parametrize(
    ("change", "touched"),
    [
        ({}, set()),
        ({"templates": {"cats": [ASK, SAY | {"metrics": ["BLEU"]}], "dogs": [SAY]}}, set()),
        ({"templates": {"cats": [SAY, ASK | {"jinja": "a ||| b"}], "dogs": [SAY]}}, {"cats_ask"}),
        ({"rows": {"cats": ROWS, "dogs": ROWS[::-1]}}, {"dogs_say"}),
        ({"toml": "seed = 1"}, ALL),
        ({"toml": "field_limit = 500"}, ALL),
        ({"toml": '[datasets.dogs]\nreferences = "{{ text }}"'}, {"dogs_say"}),
    ],
)
def test_a_change_redoes_exactly_the_tasks_it_touches(write_experiment, change, touched):
    assert redone(write_experiment(**TWO)) == ALL
    assert redone(write_experiment(**TWO | change)) == touched


def test_a_vocabulary_counts_by_content(write_experiment, sample_vocabulary, tmp_path):
    shutil.copy(sample_vocabulary, tmp_path / "moved.model")
    model = ModelProto.FromString(sample_vocabulary.read_bytes())
    model.pieces[-1].score -= 1
    (tmp_path / "other.model").write_bytes(model.SerializeToString())

    assert redone(write_experiment(**TWO)) == ALL
    assert redone(write_experiment(**TWO, toml='vocabulary = "moved.model"')) == set()
    assert redone(write_experiment(**TWO, toml='vocabulary = "other.model"')) == ALL


def test_a_dataset_is_read_once_for_all_its_templates(write_experiment, monkeypatch):
    reads, read = [], Rows.read
    monkeypatch.setattr(Rows, "read", lambda *args: reads.append(args[1:3]) or read(*args))

    assert len(run(write_experiment(toml="gate = false")).splits) >= 2
    assert sorted(reads) == [(0, 3), (3, 6), (6, 10)]


def test_a_twin_shares_the_entry_of_its_task(write_experiment):
    text, twin = all_prepared(promptmix.prepare("pets_kind*", write_experiment(), workers=1))

    assert text.fingerprint == twin.fingerprint
    assert (text.counts.examples, twin.counts.examples) == (10, 20)


def test_take_finds_examples_by_index_across_shards_and_drops(write_experiment):
    split = stored(write_experiment, "{% if text[-1] not in '1345' %}{{ text }} ||| a{% endif %}")

    assert [shard.counts.examples for shard in split.manifest.shards.values()] == [2, 0, 4]
    assert split.take(np.array([5, 0, 2, 0, 1]), ["row"]).to_pydict() == {"row": [9, 0, 6, 0, 2]}
    assert split.take(np.arange(0)).schema == next(split.tables())[1].schema
    for index in (-1, 6):
        with pytest.raises(IndexError):
            split.take(np.array([index]))


def test_take_gives_any_run_of_examples(write_experiment):
    split = stored(write_experiment, "{% if text[-1] not in '1345' %}{{ text }} ||| a{% endif %}")

    for start in range(6):
        for stop in range(start, 7):
            taken = split.take(np.arange(start, stop))
            assert taken["row"].to_pylist() == [0, 2, 6, 7, 8, 9][start:stop]


def test_a_task_that_drops_every_row_is_whole_and_empty(write_experiment):
    split = stored(write_experiment, "{{ text }}")

    assert (len(split), split.counts.dropped) == (0, {"no_separator": 10})
    assert len(split.take(np.arange(0))) == 0
    assert stored(write_experiment, "{{ text }}") == split


def test_a_split_without_rows_is_whole_and_empty(write_experiment, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    sheet = write_experiment()
    pq.write_table(pa.Table.from_pylist(ROWS)[:0], tmp_path / "pets/test.parquet")

    assert {item.counts.examples for item in all_prepared(run(sheet, "test"))} == {0}
    assert all(item.reused for item in all_prepared(run(sheet, "test")))


def test_splits_with_the_same_rows_share_an_entry(write_experiment):
    sheet = write_experiment(rows={"a": {"train": ROWS, "test": ROWS}}, templates={"a": [SAY]})
    first, second = all_prepared(run(sheet))

    assert {first.split, second.split} == {"train", "test"}
    assert first.fingerprint == second.fingerprint


def test_a_broken_template_stops_only_its_task_and_names_the_first_row(write_experiment):
    broken = [{"name": "late", "jinja": "{{ (1 // (1 - label)) }} ||| b"}, SAY]
    outcome = run(write_experiment(templates={"pets": broken}))

    assert [item.task.name for item in outcome.splits] == ["pets_say"]
    (failure,) = outcome.failures
    assert "fails on row 1 " in failure.message


def test_a_value_that_cannot_be_read_stops_only_its_dataset(write_experiment):
    toml = '[datasets.dogs]\nclasses = { text = ["no", "yes"] }'
    outcome = run(write_experiment(**TWO, toml=toml))

    assert {item.task.name for item in outcome.splits} == {"cats_say", "cats_ask"}
    assert [item.task.name for item in outcome.failures] == ["dogs_say"]


def test_a_dataset_without_the_split_is_skipped_unless_all_are(write_experiment, cli):
    rows = {"cats": ROWS, "dogs": {"train": ROWS, "test": ROWS[:3]}}
    sheet = write_experiment(**TWO | {"rows": rows})

    result = cli("prepare", "train", "-e", sheet, "--split", "test")
    assert result.status == 0
    assert "Skipped 2 tasks: cats has no split 'test', only train." in result.out
    result = cli("prepare", "train", "-e", sheet, "--split", "test", "--json")
    assert [(task["name"], task["examples"]) for task in result.json["tasks"]] == [("dogs_say", 3)]
    assert {task["name"] for task in result.json["skipped"]} == {"cats_say", "cats_ask"}

    result = cli("prepare", "train", "-e", sheet, "--split", "tset")
    assert (result.status, result.err.count("has no split 'tset'")) == (1, 2)


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_truncated_shard_is_rebuilt_alone(write_experiment, kept):
    split = stored(write_experiment, SAY["jinja"])
    first, cut, _ = split.paths
    whole, untouched = cut.read_bytes(), first.stat().st_ino
    cut.write_bytes(whole[: int(len(whole) * kept)])

    assert stored(write_experiment, SAY["jinja"]) == split
    assert (cut.read_bytes(), first.stat().st_ino) == (whole, untouched)


@pytest.mark.parametrize(("count", "size", "lengths"), [(9, 20, [3, 3, 3]), (2, 200, [1, 1])])
def test_shards_are_even_and_shorter_for_large_rows(write_experiment, count, size, lengths):
    split = stored(write_experiment, SAY["jinja"], [{"text": "a" * size}] * count)

    assert [len(table) for _, table in split.tables()] == lengths
