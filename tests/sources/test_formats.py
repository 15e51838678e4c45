import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from promptmix.sources.formats import batching
from promptmix.sources.json_columns import python_values
from promptmix.system.errors import SourceError


def everything(rows):
    table = rows.read(0, len(rows))
    return {name: python_values(table[name], str) for name in table.column_names}


def test_csv_is_text_but_for_columns_of_plain_integers(rows_of):
    rows = rows_of("a.csv", "id,word,day,price,label\n007,NA,2024-01-02,1.50,-1\n8,null,,2, \n")
    assert everything(rows) == {
        "id": ["007", "8"],
        "word": ["NA", "null"],
        "day": ["2024-01-02", ""],
        "price": ["1.50", "2"],
        "label": [-1, None],
    }


def test_csv_as_pandas_writes_it(rows_of):
    assert everything(rows_of("a.csv", ",label,\n0,1.0,\n1,,\n")) == {
        "index": [0, 1],
        "label": [1, None],
    }


def test_a_header_alone_is_an_empty_split(rows_of):
    assert everything(rows_of("a.csv", "text,label\n")) == {"text": [], "label": []}


def test_types_come_from_the_whole_file(rows_of, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_ROWS", 1)
    assert everything(rows_of("a.csv", "a,b\n1,1\n2,x\n")) == {"a": [1, 2], "b": ["1", "x"]}

    lines = '{"a": [], "b": 1}\n{"a": [{"x": true}], "b": 0.5, "c": "late"}\n'
    assert everything(rows_of("a.jsonl", lines)) == {
        "a": [[], [{"x": True}]],
        "b": [1, 0.5],
        "c": [None, "late"],
    }


def test_jsonl_text_stays_text(rows_of):
    line = '\ufeff{"day": "2024-01-02", "id": "007", "text": "a\u2028b"}\r\n\r\n'
    assert everything(rows_of("a.jsonl.gz", gzip.compress(line.encode()))) == {
        "day": ["2024-01-02"],
        "id": ["007"],
        "text": ["a\u2028b"],
    }


@pytest.mark.parametrize("name", ["a.parquet", "a.parquet.gz"])
def test_parquet_with_categories_and_class_names(rows_of, name):
    features = {"the-label": {"_type": "ClassLabel", "names": ["no", "yes"]}}
    table = pa.table(
        {"topic": pa.array(["x", "y", "x"]).dictionary_encode(), "the-label": [1, 0, 1]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pq.write_table(table, file := io.BytesIO(), row_group_size=2)

    rows = rows_of(name, gzip.compress(file.getvalue()) if ".gz" in name else file.getvalue())

    assert rows.take([2, 1]).to_pydict() == {"topic": ["x", "y"], "the_label": [1, 0]}
    assert rows.class_names == {"the_label": ("no", "yes")}


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ('{"a": 1', "not valid JSON"),
        ("[1]", "this is a list, not a row"),
        ('{"a": 1, "a": 2}', "the key 'a' is there twice"),
        (r'{"a": [{"\ud83d": 1}]}', ".* is half of a character"),
        (r'{"b": "\ud83d"}', ".* is half of a character"),
        pytest.param('{"b":' + "[" * 40 + "]" * 40 + "}", "values are nested", id="deep"),
        pytest.param('{"b":' + "[" * 100_000, "values are nested", id="very deep"),
        pytest.param(json.dumps(dict.fromkeys(range(2001))), ".* 2,000 different keys", id="wide"),
    ],
)
def test_jsonl_faults_name_the_line(rows_of, second_line, message):
    with pytest.raises(SourceError, match=f"a.jsonl:2: {message}"):
        rows_of("a.jsonl", '{"a": 1}\n' + second_line)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("good,1\nbad,0\n", "a.csv:1: this row has a number where a column's name should be"),
        ("Data,,More\nid,text,label\n1,a,0\n", "a.csv:1: column 2 has values but no name"),
        ("a,b\n1,2,3\n", "a.csv:2: the row has 3 cells"),
        ("a-b,a_b\n1,2\n", "'a-b' and 'a_b' would both be called 'a_b'"),
    ],
)
def test_csv_faults(rows_of, content, message):
    with pytest.raises(SourceError, match=message):
        rows_of("a.csv", content)


def test_text_that_parquet_stores_once_is_batched_by_its_real_size(rows_of):
    passage = "word " * 2000
    pq.write_table(pa.table({"passage": [passage] * 2000}), file := io.BytesIO())

    rows = rows_of("a.parquet", file.getvalue())

    chunks = rows.read(0, 2000)["passage"].chunks
    assert sum(map(len, chunks)) == 2000
    assert max(map(len, chunks)) * len(passage) <= batching.BATCH_BYTES
