import csv
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptmix.sources.formats.tables import read_table
from promptmix.system import text_files
from promptmix.system.errors import PromptmixError


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = read_table(path, **options)
        return table.header, [cells for _, cells in table]

    return read


@pytest.mark.parametrize("expected", [(), {"text"}])
@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"a, b",1\nc;d,0\n',
        '\ufefftext,label\r\n"a, b",1\r\nc;d,0',
        'text,label\r"a, b",1\rc;d,0\r',
        'text;label\na, b;1\n"c;d";0\n',
        'text, label\n"a, b", 1\nc;d, "0"\n',
        "text\tlabel\na, b\t1\nc;d\t0\n",
        'sep=;\ntext;label\na, b;1\n"c;d";0\n',
        'Reviews\n\n text , label \n"a, b",1\n,\n\nc;d,0,,\n',
        'Reviews, March;\n;\ntext;label\na, b;1\n"c;d";0\n',
        '"The 5" screens\ntext,label\n"a, b",1\nc;d,0\n',
    ],
)
def test_ways_of_saving_give_the_same_table(read, content, expected):
    assert read(content, expected=expected) == (("text", "label"), [["a, b", "1"], ["c;d", "0"]])


def test_rows_carry_their_first_line_and_are_padded(tmp_path):
    path = tmp_path / "t.csv.gz"
    path.write_bytes(gzip.compress(b'Title\nDataset,size\n"a\r\nb",1\n\nc\n'))

    table = read_table(path, expected={"dataset"})

    assert (table.header, table.header_line) == (("Dataset", "size"), 2)
    assert list(table) == list(table) == [(3, ["a\nb", "1"]), (6, ["c", ""])]


def test_a_title_that_is_an_expected_word_is_not_the_header(read):
    header, _ = read("Dataset\ndataset,subset\na,b\n", expected={"dataset", "subset"})
    assert header == ("dataset", "subset")


def test_a_single_column_keeps_other_separators_as_text(read):
    assert read("text\na;b\nc|d\ne\nf\n") == (("text",), [["a;b"], ["c|d"], ["e"], ["f"]])


def test_quotes_are_text_in_a_tsv_file_that_never_quotes(read):
    assert read('a\tb\n"Hi" she said\t1\n', "t.tsv")[1] == [['"Hi" she said', "1"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", r"t.csv: the file is empty"),
        ("a,b\n1,2\nx,y,z\n", r"t.csv:3: the row has 3 cells"),
        ("a,b\nx,y,z\nu,v,w\n", r"t.csv:2: the row has 3 cells"),
        ("text\nHello, you\nBye\nYes\n", r"t.csv:2: the row has 2 cells"),
        ('a,b\n1,2\n"open,3\n4,5\n', r"t.csv:3: a quoted cell does not end"),
        (b"a,b\n1,caf\xe9\n", r"t.csv:2: this is not UTF-8"),
        ("a,b\n".encode("utf-16-le"), r"t.csv:1: this is not UTF-8"),
        ("a," * 2001, r"t.csv:1: the header has more than 2,000"),
    ],
)
def test_faults_name_the_line(read, content, message):
    with pytest.raises(PromptmixError, match=message):
        read(content)


def test_long_cells_are_read_up_to_the_limit(read, monkeypatch):
    content = "a,b\n1," + "x" * 200_000
    assert len(read(content)[1][0][1]) == 200_000

    monkeypatch.setattr(text_files, "MAX_LINE_CHARACTERS", 1000)
    with pytest.raises(PromptmixError, match=r"t\.csv:2: the line reaches the limit of 1,000"):
        read(content)


cells = st.text(' ab1,;|\t"\né', max_size=6)


@given(st.lists(st.lists(cells, min_size=2, max_size=2), max_size=6), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["x", "y"], *rows])

    # Quoted tabs and line ends can make every line look like a full row.
    table = read_table(path, quoting=True if "\\t" in repr(rows) else None)
    assert [row for _, row in table] == [row for row in rows if "".join(row).strip()]
