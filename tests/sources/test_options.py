"""The keys that say how a file is read, and what happens without them."""

import json
import pickle

import pyarrow as pa
import pytest

from promptmix.prompts.rows import RowBatch
from promptmix.sources import AmbiguousFileError
from promptmix.sources.copies import content_hash, kept_copy
from promptmix.sources.facts import Repairs
from promptmix.system.errors import SourceError
from promptmix.system.home_cache import record_path, rows_digest

QUIZ = "Which animal barks?,cat,dog,B\nWhich is a metal?,iron,wool,A\nWhich swims?,nail,carp,B\n"
PAIRED = 'id\ttext\n1\t"We leave at dawn.\n2\tNo answer.\n3\tThen we stay."\n4\t"Fine"\n'
ONE_COLUMN = "text\nGood soup; cold tea\nStale cake; slow waiter\n"


def seen(rows):
    return RowBatch(rows.read(0, len(rows)), range(len(rows)), rows.columns).written


def test_rows_see_the_fields_above_them_and_the_innermost_wins(rows_of):
    parts = [{"id": "p", "qas": [{"q": 1}, {"q": 2, "id": "q"}]}, {"qas": []}, {"qas": [{"q": 3}]}]
    text = json.dumps({"id": "top", "v1.0": {"parts": [parts]}, "year": 2020})
    assert seen(rows_of("a.json", text, rows_at="v1.0.parts.qas")) == [
        {"id": name, "year": 2020, "q": number} for number, name in enumerate(["p", "q", "top"], 1)
    ]


def test_rows_at_applies_to_each_line(rows_of):
    text = '{"c": "x", "qas": [{"q": 1}, {"q": 2}]}\n{"c": "y", "qas": [{"q": 3}]}\n'
    assert [row["c"] for row in seen(rows_of("a.jsonl", text, rows_at="qas"))] == ["x", "x", "y"]
    with pytest.raises(SourceError, match=r"a.jsonl:3: rows_at is 'qas', but there is no 'qas'"):
        rows_of("a.jsonl", text + '{"c": "z"}', rows_at="qas")


@pytest.mark.parametrize(
    "whole",
    [
        {"name": "toy", "tags": ["a"], "examples": [{"q": 1}, {"q": 2}]},
        {"data": [{"paragraphs": [{"qas": [{"q": 1, "answers": [{"a": 0}]}, {"q": 2}]}]}]},
        {"Positive Examples": [{"q": 0}], "Instances": [{"q": 1}, {"q": 2}]},
    ],
)
def test_rows_that_are_beyond_doubt_need_no_key(rows_of, whole):
    assert [row["q"] for row in seen(rows_of("a.json", json.dumps(whole)))] == [1, 2]


def test_an_object_with_two_tables(rows_of, caplog):
    text = json.dumps({"train": [{"q": 1}], "test": [{"q": 2}] * 101})
    with pytest.raises(AmbiguousFileError, match="'train' or 'test'") as caught:
        rows_of("a.json", text)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.key == "rows_at"

    assert seen(rows_of("a.json", text, rows_at="train")) == [{"q": 1}]
    assert "left out 'test'" in caplog.text
    assert len(rows_of("a.json", text, rows_at="test")) == 101


@pytest.mark.parametrize(
    ("content", "key"),
    [
        (QUIZ, "columns"),
        ("good,pos\nbad,neg\nfine,pos\npoor,neg\n", "columns"),
        ("The soup was cold.,Die Suppe war kalt.\nWe left early.,Wir gingen.\n", "columns"),
        ("soup,1.5,hot\ntea,2.25,cold\n", "columns"),
        ("Is it hot?,Soup is often hot.\nTea is ___,Tea is made with water.\n", "columns"),
        ("Which animal barks?,dog\n", "columns"),
        (ONE_COLUMN, "separator"),
        ("text\nred;green\nblue;grey\n", "separator"),
        ("Review text\nHello, you\nBye, now\n", "separator"),
    ],
)
def test_a_doubtful_header_names_its_key(rows_of, content, key):
    with pytest.raises(AmbiguousFileError, match=f"a.csv:1: .* Set {key} ") as caught:
        rows_of("a.csv", content)
    assert caught.value.key == key


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("Reviews\ntext;label\nGood soup;1\n", ("text", "label")),
        ("word,tag\nword,noun\nrun,verb\n", ("word", "tag")),
        ("a,b\nx,y\na,b\nx,y\n", ("a", "b")),
        ("land,2020,note\nPeru,3,dry\n", ("land", "2020", "note")),
        ("Name,What did you like?\nAda,The soup\n", ("Name", "What did you like?")),
    ],
)
def test_ordinary_headers_need_no_key(rows_of, content, columns):
    assert rows_of("a.csv", content).columns == columns


@pytest.mark.parametrize(
    ("content", "keys", "first", "count"),
    [
        (QUIZ, {"columns": list("qaby")}, ["Which animal barks?", "cat", "dog", "B"], 3),
        (QUIZ, {"header_line": 1}, ["Which is a metal?", "iron", "wool", "A"], 2),
        ("a, b;1\nc;2\n", {"columns": ["x", "y"]}, ["a, b", 1], 2),
        ("Title\nold,names\na,1\n", {"columns": ["x", "y"], "header_line": 2}, ["a", 1], 1),
        ("x,y\n" * 300 + "p;q\na;1\n", {"header_line": 301}, ["a", 1], 1),
        (ONE_COLUMN, {"separator": ","}, ["Good soup; cold tea"], 2),
        (ONE_COLUMN, {"header_line": 1}, ["Good soup; cold tea"], 2),
        ("x:y\na,b:1\n", {"separator": ":"}, ["a,b", 1], 1),
        ('x,y\n"a",1\n', {"quoting": False}, ['"a"', 1], 1),
        (PAIRED, {}, [1, '"We leave at dawn.'], 4),
        (PAIRED, {"quoting": True}, [1, "We leave at dawn.\n2\tNo answer.\n3\tThen we stay."], 2),
    ],
    ids=range(11),
)
def test_keys_settle_a_table(rows_of, content, keys, first, count):
    rows = seen(rows_of("a.csv", content, **keys))
    assert (list(rows[0].values()), len(rows)) == (first, count)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"columns": ["a", "b"]}, "columns has 2 names, but the first row has 4 cells"),
        ({"columns": list("abcde")}, "columns has 5 names"),
        ({"header_line": 9}, "the file is empty from line 9 on"),
        ({"worksheet": "a"}, "worksheet has no effect on a .csv file"),
    ],
)
def test_wrong_keys(rows_of, keys, message):
    with pytest.raises(SourceError, match=message):
        rows_of("a.csv", QUIZ, **keys)


def test_columns_that_fit_two_separators(rows_of):
    with pytest.raises(SourceError, match="both ',' and ';' give 2 columns"):
        rows_of("a.csv", "a, b;1\nc, d;2\n", columns=["x", "y"])


def released_copy(path, content):
    """Puts a copy where 0.2.0 kept it, and gives the fingerprint that it had."""
    path.write_text(content)
    note = record_path("copies", path.suffix[1:], content_hash(path))
    kept_copy(note, [pa.record_batch({"old": [1]})], "")
    return rows_digest([note.stem], tuple(vars(Repairs()).values()))


@pytest.mark.parametrize(
    ("content", "was_right"),
    [
        ('a\tb\n"x\ny"\t1\n', True),
        ('a\tb\n"Hi" she said\t1\n', True),
        (PAIRED, False),
    ],
)
def test_only_a_misread_table_loses_its_fingerprint(rows_of, tmp_path, content, was_right):
    released = released_copy(tmp_path / "a.tsv", content)
    for _ in range(2):
        rows = rows_of("a.tsv", content)
        assert (rows.fingerprint == released) == was_right


def test_a_table_that_repeats_its_header_loses_its_fingerprint(rows_of, tmp_path):
    content = "a,b\nx,1\na,b\ny,2\n"
    assert rows_of("a.csv", content).fingerprint != released_copy(tmp_path / "a.csv", content)


def test_the_old_copy_of_a_headerless_file_is_not_served(rows_of, tmp_path):
    released = released_copy(tmp_path / "a.csv", QUIZ)
    with pytest.raises(AmbiguousFileError):
        rows_of("a.csv", QUIZ)
    named = [rows_of("a.csv", QUIZ, columns=list(names)).fingerprint for names in ("abcd", "wxyz")]
    assert len({released, *named}) == 3


def test_a_separator_that_only_a_few_rows_hold_is_not_taken_for_the_wrong_columns(rows_of):
    with pytest.raises(SourceError, match="columns has 2 names, but the first row has 3 cells"):
        rows_of("a.csv", "a; b,x,1\nc,x,2\nd,x,3\n", columns=["q", "a"])


@pytest.mark.parametrize("middle", ["Fine.\n", "Fine.\tyes\t\n"])
def test_stray_quotes_in_an_uneven_table_are_not_settled_in_silence(rows_of, middle):
    content = f'text\tlabel\n"Hello.\tyes\n{middle}He said bye."\tno\nLast.\tyes\n'
    with pytest.raises(SourceError, match=r"a\.tsv:2: a quote .* quoting = false"):
        rows_of("a.tsv", content)
    assert [len(rows_of("a.tsv", content, quoting=each)) for each in (False, True)] == [4, 2]


def test_quoted_code_with_tabs_needs_no_key(rows_of):
    content = 'label\tcode\n1\t"if x:\n\t\ty\n\tz"\n'
    assert seen(rows_of("a.tsv", content)) == [{"label": 1, "code": "if x:\n\t\ty\n\tz"}]


def test_the_shortest_sentences_are_no_header(rows_of):
    with pytest.raises(AmbiguousFileError, match="line 1 looks like data"):
        rows_of("a.tsv", "Go.\tVa !\nHi.\tSalut !\nWho?\tQui ?\n")
