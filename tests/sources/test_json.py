import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from promptmix.prompts.rows import RowBatch
from promptmix.sources import describe_source
from promptmix.sources.copies import content_hash, kept_copy
from promptmix.sources.facts import Repairs
from promptmix.sources.formats import batching
from promptmix.sources.formats.json import reader as json_file
from promptmix.sources.json_columns import texts_within
from promptmix.system.errors import SourceError
from promptmix.system.home_cache import record_path, rows_digest


def seen(rows, numbers=None):
    numbers = range(len(rows)) if numbers is None else numbers
    return RowBatch(rows.take(numbers), numbers, rows.columns).written


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def random_value(rng, depth=0):
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return rng.choice([None, True, 2, 2.0, -1.5e-7, 2**70, float("-inf"), "", "2", '😀"\n|||'])
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if kind == 2 else dict(zip(rng.sample("abc", 2), items, strict=False))


@pytest.mark.parametrize("name", ["a.jsonl", "lines.json", "array.json"])
def test_values_are_read_as_written(rows_of, monkeypatch, name):
    monkeypatch.setattr(batching, "BATCH_ROWS", 1)
    for seed in range(60):
        rng = random.Random(seed)
        monkeypatch.setattr(json_file, "WINDOW_CHARACTERS", rng.randint(1, 40))
        pool = [random_value(rng) for _ in range(rng.randint(1, 3))]
        rows = [{"x": rng.choice(pool), "y": random_value(rng)} for _ in range(6)]
        text = json.dumps(rows, indent=seed % 2 or None) if name == "array.json" else lines(rows)
        order = rng.sample(range(6), 6)

        # repr tells 2 from 2.0, and one order of keys from another.
        assert repr(seen(rows_of(name, text), order)) == repr([rows[n] for n in order])


def test_an_array_as_windows_saves_it(rows_of):
    text = '\ufeff[\r\n {"a": "é"},\r\n {"b": 2}\r\n]\r\n'
    rows = rows_of("a.JSON.gz", gzip.compress(text.encode()))
    assert seen(rows) == [{"a": "é", "b": None}, {"a": None, "b": 2}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1},\n{"a": 2}', r":2: not valid JSON \(Expecting ',' or '\]' at the end"),
        ('[{"a": 1},\n{"a":\nyes}]', r":3: not valid JSON \(Expecting value at 'yes}\]'"),
        ('[{"a": 1},\n]', ":2: not valid JSON"),
        ('[{"a": 1}]\n[{"a": 1}]', ":2: not valid JSON .More text after the array"),
        ('[{"a": 1},\n"b"]', ":2: this is text, not a row"),
        ('[\n{"a": 1, "a": 2}]', ":2: the key 'a' is there twice"),
        ("[" * 100_000, ":1: values are nested"),
        (b'[\n{"a": "\xe9"}]', ":2: this is not UTF-8"),
        ("[]", ": the file is empty"),
        ('{"version": 1,\n"data": [1]}', ": the file is one JSON object, with no list of objects"),
    ],
    ids=range(10),
)
def test_faults_of_an_array_name_the_line(rows_of, content, message):
    with pytest.raises(SourceError, match=f"a.json{message}"):
        rows_of("a.json", content)


def test_the_limit_is_on_a_row_and_not_on_the_array(rows_of, monkeypatch):
    monkeypatch.setattr(json_file, "MAX_LINE_CHARACTERS", 100)
    assert len(rows_of("a.json", json.dumps([{"a": "x" * 50}] * 50))) == 50
    with pytest.raises(SourceError, match="the row or object reaches the limit of 100 characters"):
        rows_of("a.json", json.dumps([{"a": "x" * 100}]))


def test_a_copy_does_not_grow_with_the_number_of_keys(rows_of):
    maps = [{"m": {f"a{n}": {f"b{n}": n}}} for n in range(3000)]
    wide = [{"m": {f"a{n}": {"b": 1, "c": 2} for n in range(1500)}}] + [{"m": None}] * 3000
    assert rows_of("a.jsonl", lines(maps)).row_bytes < 50
    assert rows_of("a.jsonl", lines(wide)).row_bytes < 50


def test_json_columns_of_parquet_are_decoded_at_any_depth(rows_of):
    texts = pa.array(['{"topic": 2}', '"yes"'], pa.json_())
    inner = pa.StructArray.from_arrays([texts, pa.array(["1", "2"])], ["json", "text"])
    table = pa.table({"top": texts, "deep": pa.ListArray.from_arrays([0, 2, 2], inner)})
    pq.write_table(table, file := io.BytesIO())

    assert seen(rows_of("a.parquet", file.getvalue())) == [
        {
            "top": {"topic": 2},
            "deep": [{"json": {"topic": 2}, "text": "1"}, {"json": "yes", "text": "2"}],
        },
        {"top": "yes", "deep": []},
    ]


def test_a_json_column_that_is_not_json_names_the_row(rows_of):
    pq.write_table(pa.table({"a": pa.array(["1", "{"], pa.json_())}), file := io.BytesIO())
    with pytest.raises(SourceError, match="Row 1, column 'a': a value is marked as JSON"):
        seen(rows_of("a.parquet", file.getvalue()))


def test_the_texts_of_a_json_column_can_be_searched():
    values = pa.array([r'{"a": ["x\ny", 1, {"b": "z"}]}', None], pa.json_())
    assert texts_within(values).to_pylist() == [["x\ny", "z"], []]


def test_classes_may_be_names_and_numbers_in_one_column(rows_of):
    rows = rows_of("a.jsonl", lines([{"y": "no"}, {"y": 1}]), classes={"y": ["no", "yes"]})
    assert seen(rows) == [{"y": 0}, {"y": 1}]


def test_the_files_of_a_split_may_differ_in_their_objects(tmp_path):
    rows = [{"m": {"a": 1}}, {"m": {"b": 2}}, {"m": {"a": 1, "b": 2}}]
    (tmp_path / "train-0-of-2.jsonl").write_text(lines(rows[:2]))
    (tmp_path / "train-1-of-2.jsonl").write_text(lines(rows[2:]))
    assert seen(describe_source("mine", None, "./", tmp_path).open("train")) == rows


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("train.json test.json dataset_info.json", ("train", "test")),
        ("train.csv train.json labels.json", ("train",)),
    ],
)
def test_json_files_in_a_folder(tmp_path, names, splits):
    for name in names.split():
        (tmp_path / name).touch()
    assert describe_source("mine", None, "./", tmp_path).splits() == splits


@pytest.mark.parametrize("had_copy", [True, False])
@pytest.mark.parametrize(
    ("values", "was_right"),
    [
        (["a", None], True),
        ([{"a": 1.5}, None, {"a": 2.0}], True),
        ([{"a": 1}, {"b": 1}], False),
        ([{"a": 1, "b": 1}, {"b": 1, "a": 1}], False),
        ([[2], [2.5]], False),
    ],
)
def test_only_a_file_that_was_misread_gets_a_new_fingerprint(
    rows_of, tmp_path, values, was_right, had_copy
):
    rows = [{"x": value} for value in values]
    (tmp_path / "a.jsonl").write_text(lines(rows))
    # Where 0.2.0 kept its copy, and its fingerprint.
    note = record_path("copies", "jsonl", content_hash(tmp_path / "a.jsonl"))
    released = rows_digest([note.stem], tuple(vars(Repairs()).values()))
    if had_copy:
        merged = pa.RecordBatch.from_pylist(rows)
        kept_copy(note, [merged], "")

    read = rows_of("a.jsonl", lines(rows))

    assert repr(seen(read)) == repr(rows)
    assert (read.fingerprint == released) == was_right
