"""Zstandard, Arrow, workbooks and folders."""

import datetime
import io
import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from promptmix.prompts.rows import RowBatch
from promptmix.sources import AmbiguousFileError, describe_source
from promptmix.sources.formats import binary, workbook
from promptmix.system import text_files
from promptmix.system.errors import SourceError

ROWS = [{"text": "é", "label": 1}, {"text": "b", "label": 0}]


def seen(rows):
    return RowBatch(rows.read(0, len(rows)), range(len(rows)), rows.columns).written


def zst(content):
    return pa.compress(content, "zstd", asbytes=True)


def xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def arrow(table, new=pa.ipc.new_stream):
    with new(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


def saved_as(suffix):
    table = pa.Table.from_pylist(ROWS)
    pq.write_table(table, parquet := io.BytesIO())
    return {
        "csv": "\ufefftext,label\r\né,1\r\nb,0\r\n".encode(),
        "jsonl": "\n".join(map(json.dumps, ROWS)).encode(),
        "json": json.dumps(ROWS).encode(),
        "parquet": parquet.getvalue(),
        "arrow": arrow(table),
        "xlsx": xlsx(a=[["text", "label"], ["é", 1], ["b", 0]]),
    }[suffix]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "arrow", "xlsx"])
def test_every_format_plain_and_packed(rows_of, suffix):
    content = saved_as(suffix)
    assert seen(rows_of(f"a.{suffix}", content)) == ROWS
    # Parallel compressors write several frames.
    assert seen(rows_of(f"a.{suffix}.ZST", zst(content[:9]) + zst(content[9:]))) == ROWS
    for damaged in (zst(content)[:-5], b"not packed"):
        with pytest.raises(SourceError, match="not a whole Zstandard file"):
            rows_of(f"b.{suffix}.zst", damaged)


@pytest.mark.parametrize("suffix", ["arrow", "xlsx"])
def test_a_damaged_file_is_named(rows_of, suffix):
    for content in (saved_as(suffix)[:-30], b"text,label\n"):
        with pytest.raises(SourceError, match=f"a.{suffix}: not a whole"):
            rows_of(f"a.{suffix}", content)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "arrow", "xlsx"])
def test_an_empty_file_is_called_empty(rows_of, suffix):
    for name, content in [(f"a.{suffix}", b""), (f"a.{suffix}.zst", zst(b""))]:
        with pytest.raises(SourceError, match=f"{name}: the file is empty"):
            rows_of(name, content)


def test_a_long_zstandard_window_is_named(rows_of):
    # A frame whose window is 2 GiB, with one raw block.
    frame = bytes.fromhex("28b52ffd00a8") + bytes([8 * 8 + 1, 0, 0]) + b'{"a": 1}'
    with pytest.raises(SourceError, match="zstd -d --long=31"):
        rows_of("a.jsonl.zst", frame)


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (0.2, "0%", "20%"),
        (0.125, "0%", "13%"),
        (-0.0725, "0.0%", "-7.3%"),
        (2108, "00000", "02108"),
        (21081234, "00000\\-0000", "02108-1234"),
        (1234.5, '"$"#,##0.00', "$1,234.50"),
        (4, "#,##0.00\\ [$€-407];[Red]-0", "4.00 €"),
        (3.14159, "0.00", "3.14159"),
        (1e-7, "0.00E+00", "1e-07"),
        ("#N/A", "General", ""),
        (20, '0"%"', "20%"),
        (20.5, r"0.0\%", "20.5%"),
        (1234567, '#,##0,"K"', "1234567"),
        ("a_x000B_b_x005F_x000B_", "General", "a\vb_x000B_"),
    ],
)
def test_a_cell_reads_as_it_shows(rows_of, value, number_format, shown):
    book = openpyxl.load_workbook(io.BytesIO(xlsx(a=[["name", "value"], ["x", value], ["y", "z"]])))
    book.active["B2"].number_format = number_format
    assert seen(rows_of("a.xlsx", saved(book)))[0]["value"] == shown


def test_a_merged_cell_fills_its_range_but_a_title_stays_a_title(rows_of):
    cells = [["My questions"], ["topic", "a", "b"], ["x", "p", "q"], [None, "r"], ["y", None, "s"]]
    book = openpyxl.load_workbook(io.BytesIO(xlsx(a=cells)))
    for merged in ("A1:C1", "A3:A4", "B4:C4"):
        book.active.merge_cells(merged)
    assert [tuple(row.values()) for row in seen(rows_of("a.xlsx", saved(book)))] == [
        ("x", "p", "q"),
        ("x", "r", "r"),
        ("y", "", "s"),
    ]


def test_worksheets_named_as_splits_are_splits(tmp_path):
    sheets = {"Cover": [["Our data"]], "Test": [["x"], ["a"]], "train": [["x"], ["b"]]}
    (tmp_path / "a.xlsx").write_bytes(xlsx(**sheets))
    source = describe_source("d", None, "a.xlsx", tmp_path)
    rows = {split: seen(source.open(split)) for split in source.splits()}
    assert rows == {"train": [{"x": "b"}], "test": [{"x": "a"}]}
    assert source.address("train") != source.address("test")
    named = describe_source("d", None, "a.xlsx", tmp_path, {"worksheet": "Test"})
    assert (named.splits(), seen(named.open("train"))) == (("train",), [{"x": "a"}])


@pytest.mark.parametrize("again", ["text,label", '\ufeff"text","label"'])
def test_a_repeated_header_is_skipped_and_counted(rows_of, caplog, again):
    assert seen(rows_of("a.csv", f"text,label\né,1\n{again}\nb,0\n")) == ROWS
    assert "a.csv:3: skipped 1 repeat of the header" in caplog.text


def test_shards_may_differ_in_optional_keys_and_true_conflicts_are_named(tmp_path):
    def opened(suffix, *shards):
        (folder := tmp_path / suffix).mkdir()
        for number, shard in enumerate(shards):
            (folder / f"train-{number}-of-2.{suffix}").write_text(shard)
        return describe_source("d", None, suffix, tmp_path).open("train")

    rows = opened("jsonl", '{"a": 1}', '{"note": "x", "a": 2}')
    assert seen(rows) == [{"a": 1, "note": None}, {"a": 2, "note": "x"}]
    with pytest.raises(
        SourceError, match=r"1-of-2.csv has 'c' \(int64\) where .*0-of-2.csv has 'b'"
    ):
        opened("csv", "a,b\n1,2\n", "a,c\n1,2\n")


def test_limits_apply_to_what_a_file_expands_to(rows_of, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_CHARACTERS", 1000)
    monkeypatch.setattr(binary, "MAX_UNPACKED_BYTES", 1000)
    deep = reduce(lambda inner, _: [inner], range(40), 1)
    for name, content, message in [
        ("a.jsonl.zst", zst(b" " * 10**6), "the line reaches the limit"),
        ("a.json.zst", zst(json.dumps([{"a": deep}]).encode()), "nested more than 32"),
        ("a.parquet.zst", zst(bytes(10**6)), "it expands to more than"),
        ("a.arrow", arrow(pa.table({"a": [deep]})), "nested more than 32"),
        ("a.xlsx", xlsx(a=[["a"], *[["x" * 30_000]] * 300]), "it expands to more than"),
        ("a.xlsx", xlsx(a=[["a"] * 2001]), "2,000 columns"),
    ]:
        with pytest.raises(SourceError, match=message):
            rows_of(name, content)
    monkeypatch.setattr(workbook, "MAX_PART_BYTES", 100)
    with pytest.raises(SourceError, match=r"its part .* expands"):
        rows_of("a.xlsx", saved_as("xlsx"))


def test_an_arrow_file_with_a_footer_and_categories(rows_of):
    table = pa.table({"a": pa.array(["x", "y", "x"]).dictionary_encode()})
    rows = rows_of("a.arrow", arrow(table, pa.ipc.new_file))
    assert rows.take([2, 1]).to_pydict() == {"a": ["x", "y"]}


def test_a_worksheet_as_people_keep_it(rows_of):
    cells = [
        ["Reviews, March"],
        [],
        [None, "id", " day ", "price", "ok", "stars"],
        [None, "007", datetime.date(2024, 1, 2), 0.1 + 0.2, True, 5.0],
        [],
        [None, "a_x000D_\nb", datetime.datetime(2024, 1, 2, 3, 4), 2, False],
    ]
    assert seen(rows_of("a.xlsx", xlsx(a=cells))) == [
        {"id": "007", "day": "2024-01-02", "price": "0.3", "ok": "TRUE", "stars": 5},
        {"id": "a\nb", "day": "2024-01-02 03:04:00", "price": "2", "ok": "FALSE", "stars": None},
    ]


def test_the_keys_of_a_workbook(rows_of):
    content = xlsx(first=[["a"], ["x"]], bare=[["é", 1], ["b", 0]], sums=[["a"], ["=1+1"]])
    assert seen(rows_of("a.xlsx", content, worksheet="first")) == [{"a": "x"}]
    with pytest.raises(AmbiguousFileError, match=r"the worksheets first, bare.* hold tables"):
        rows_of("a.xlsx", content)
    assert seen(rows_of("a.xlsx", content, worksheet="bare", columns=["text", "label"])) == ROWS
    with pytest.raises(AmbiguousFileError, match="line 1 looks like data"):
        rows_of("a.xlsx", content, worksheet="bare")
    with pytest.raises(SourceError, match="Did you mean 'bare'"):
        rows_of("a.xlsx", content, worksheet="Bare")
    with pytest.raises(SourceError, match="the formula in A2 has no saved value"):
        rows_of("a.xlsx", content, worksheet="sums")


def test_a_folder_from_save_to_disk(tmp_path):
    import datasets

    rows = datasets.Dataset.from_list(ROWS)
    rows = rows.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    both = datasets.DatasetDict(test=rows.select([1]), train=rows)
    both.save_to_disk(tmp_path / "saved", num_shards={"train": 2, "test": 1})
    (tmp_path / "saved/train/cache-1f.arrow").touch()

    source = describe_source("mine", None, "saved", tmp_path)

    assert {split: source.size(split) for split in source.splits()} == {"train": 2, "test": 1}
    assert source.open("train").class_names == {"label": ("no", "yes")}
    assert seen(describe_source("mine", None, "saved/train", tmp_path).open("train")) == ROWS


def test_stray_files_are_passed_over_with_one_note_each(tmp_path, caplog):
    for name in ("train.tsv", "dev.tsv", "train.tsv.zst", "train.xlsx"):
        (tmp_path / name).write_text("label\ttext\n1\tGood soup.\n")
    (tmp_path / "test_hard.tsv").write_text("text\nCold tea.\n")
    (tmp_path / "dev_ids.tsv").write_text("101\t102\n103\t104\n")
    source = describe_source("mine", None, "./", tmp_path)

    assert source.splits() == source.splits() == ("train", "dev", "test_hard")
    for name in ("dev_ids.tsv", "train.tsv.zst", "train.xlsx"):
        assert caplog.text.count(f"passed over {tmp_path / name},") == 1


def test_real_files(tmp_path, shared):
    results = json.loads(Path(shared, "expected/collections/files.json").read_text())
    for name, expected in results.items():
        path = Path(shared, "data/files", name)
        if path.suffix == ".txt":
            path = shutil.copy(path, tmp_path / f"{path.stem}.tsv")
        keys = {}
        if "columns" in expected:
            with pytest.raises(AmbiguousFileError, match="looks like data"):
                describe_source("mine", None, str(path), tmp_path).open("train")
            keys["columns"] = [f"c{number}" for number in range(expected["columns"])]
            expected["field"] = ["c0"]

        rows = seen(describe_source("mine", None, str(path), tmp_path, keys).open("train"))

        ends = [str(reduce(getitem, expected["field"], row)) for row in (rows[0], rows[-1])]
        assert ends == [str(expected["first"]), str(expected["last"])], name
        assert len(rows) == expected["rows"], name


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_files_of_labels_are_no_splits_and_push_none_aside(tmp_path, caplog, suffix):
    stray = {"labels.csv": "id,name\n0,no\n", "ids.json": '{"no": 0}', "names.json": '["no"]'}
    data = {f"{split}.{suffix}": '{"text": "a"}\n' for split in ("train", "hard")}
    for name, content in (stray | data).items():
        (tmp_path / name).write_text(content)

    assert describe_source("mine", None, "./", tmp_path).splits() == ("train", "hard")
    assert all(f"passed over {tmp_path / name}," in caplog.text for name in stray)


def test_a_hidden_worksheet_is_not_the_first(rows_of):
    book = openpyxl.load_workbook(io.BytesIO(xlsx(Old=[["x"], ["a"]], Rows=[["x"], ["b"]])))
    book.active, book["Old"].sheet_state = 1, "hidden"
    book.save(saved := io.BytesIO())
    assert seen(rows_of("a.xlsx", saved.getvalue())) == [{"x": "b"}]


def test_an_array_under_the_name_of_json_lines_is_told_apart(rows_of):
    with pytest.raises(SourceError, match=r"a\.jsonl:1: .* change \.jsonl to \.json"):
        rows_of("a.jsonl", '[\n{"x": 1}\n]\n')
