import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptmix.errors import SourceError
from promptmix.sources import describe_source, local

TABLE = pa.table({"n": range(300), "words": [[str(n)] * (n % 3) for n in range(300)]})


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for shard, part in enumerate([TABLE[:250], TABLE[:0], TABLE[250:]]):
        pq.write_table(part, folder / f"train-{shard}-of-3.parquet", row_group_size=7)
    return describe_source("mine", None, ".", folder).open("train")


@given(start=st.integers(0, 310), stop=st.integers(0, 310))
def test_read_is_a_slice(rows, start, stop):
    assert rows.read(start, stop).to_pylist() == TABLE.to_pylist()[start:stop]


@given(indices=st.lists(st.integers(0, 299)) | st.permutations(range(300)))
def test_take_keeps_order_and_repeats(rows, indices):
    expected = TABLE.to_pylist()
    assert rows.take(indices).to_pylist() == [expected[index] for index in indices]


@pytest.mark.parametrize("index", [-1, 300])
def test_take_refuses_rows_that_are_not_there(rows, index):
    with pytest.raises(IndexError):
        rows.take([index])


def test_unknown_columns_are_ignored_and_rows_still_count(rows):
    assert rows.take([9], ["other", "n"]).to_pylist() == [{"n": 9}]
    assert rows.take([9, 1], ["other"]).shape == rows.read(6, 8, []).shape == (2, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_rows_hold_no_descriptor_and_no_mapping(rows_of, empty_home):
    def held():
        maps = Path("/proc/self/maps").read_text().count(str(empty_home))
        links = (path.resolve() for path in Path("/proc/self/fd").iterdir())
        return sum(path.is_relative_to(empty_home) for path in links), maps

    rows = rows_of("a.csv", "text\na\nb\n")
    table = rows.read(0, 2)
    assert held() == (0, 1)
    del table
    assert held() == (0, 0)


def test_the_fingerprint_follows_content_and_repairs_only(rows_of):
    first = rows_of("a.csv", "text\na\n").fingerprint
    assert rows_of("b.csv", "text\na\n").fingerprint == first
    assert rows_of("a.csv", "text\nb\n").fingerprint != first
    assert rows_of("a.csv", "text\na\n", rename={"text": "body"}).fingerprint != first


def test_a_large_file_is_read_again_only_after_it_changes(rows_of, tmp_path, monkeypatch):
    first = rows_of("a.csv", "text\n" + "a" * 2**21).fingerprint
    source = describe_source("mine", None, "a.csv", tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(local.hashlib, "file_digest")
        patch.delattr(local, "_convert")
        assert source.open("train").fingerprint == first

    stat = (tmp_path / "a.csv").stat()
    (tmp_path / "a.csv").write_text("text\n" + "b" * 2**21)
    os.utime(tmp_path / "a.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert source.open("train").fingerprint != first


@pytest.mark.parametrize("pattern", ["*.arrow", "*.json"])
def test_a_truncated_copy_is_rebuilt(rows_of, empty_home, pattern):
    rows_of("a.csv", "text\na\n")
    [file] = empty_home.rglob(pattern)
    file.write_bytes(file.read_bytes()[:-20])
    assert rows_of("a.csv", "text\na\n").read(0, 1).to_pylist() == [{"text": "a"}]


def test_a_home_that_cannot_be_written_is_named(rows_of, empty_home):
    empty_home.write_text("a file")
    with pytest.raises(SourceError, match="set PROMPTMIX_HOME"):
        rows_of("a.csv", "text\na\n")


def test_processes_share_one_copy_and_never_load_pandas(tmp_path, empty_home):
    pq.write_table(TABLE, tmp_path / "a.parquet", row_group_size=1)
    program = """
import pathlib, sys
from promptmix.sources import describe_source
rows = describe_source("mine", None, "a.parquet", pathlib.Path()).open("train")
print(rows.take([299, 0])["n"].to_pylist(), "pandas" in sys.modules)
"""
    command = [sys.executable, "-c", program]
    processes = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(3)]

    assert {process.communicate()[0].strip() for process in processes} == {b"[299, 0] False"}
    assert len(list(empty_home.rglob("*.arrow"))) == 1
