import multiprocessing
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptmix.sources import contents, describe_source
from promptmix.sources.arrow.reader import take_rows
from promptmix.system.errors import SourceError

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


def random_value(kind, rng):
    if pa.types.is_null(kind) or rng.random() < 0.04:
        return None
    if pa.types.is_struct(kind):
        return {field.name: random_value(field.type, rng) for field in kind}
    if pa.types.is_map(kind):
        return [("key", 1)] * rng.randrange(2)
    if pa.types.is_nested(kind):
        return [random_value(kind.value_type, rng) for _ in range(rng.choice([0, 0, 1, 11]))]
    if pa.types.is_boolean(kind):
        return rng.random() < 0.5
    return rng.randrange(100) if pa.types.is_primitive(kind) else "é" * rng.choice([0, 0, 1, 9])


INNER = pa.struct({"flags": pa.list_(pa.bool_()), "none": pa.null(), "text": pa.large_string()})
USUAL = [pa.string(), pa.null(), pa.int8(), pa.bool_(), pa.float64(), pa.binary(), pa.date32()]
USUAL += [INNER, pa.large_list(INNER), pa.list_(pa.list_(pa.string()))]


@pytest.mark.parametrize("kinds", [USUAL, [pa.map_(pa.string(), pa.int8()), *USUAL]])
def test_scattered_rows_of_any_type_are_those_that_were_written(tmp_path, kinds):
    rng = random.Random(0)
    columns = [pa.array([random_value(kind, rng) for _ in range(400)], kind) for kind in kinds]
    table = pa.table(columns, names=[f"c{n}" for n in range(len(kinds))])
    for shard, (part, size) in enumerate([(table[:60], 1), (table[60:], 19)]):
        pq.write_table(part, tmp_path / f"train-{shard}-of-2.parquet", row_group_size=size)
    rows = describe_source("mine", None, ".", tmp_path).open("train")

    for _ in range(60):
        indices = rng.choices(range(400), k=rng.choice([1, 9, 40, 900]))
        names = sorted(rng.sample(table.column_names, 4), key=table.column_names.index)
        taken = rows.take(indices, names)
        taken.validate(full=True)
        assert taken.to_pylist() == table.select(names).take(indices).to_pylist()


@pytest.mark.parametrize("damage", [lambda old: old[: len(old) // 2], lambda old: bytes(len(old))])
@pytest.mark.parametrize("indices", [[299], range(0, 300, 20)])
def test_a_copy_that_is_damaged_while_in_use_is_made_again(tmp_path, empty_home, damage, indices):
    pq.write_table(TABLE, tmp_path / "a.parquet", row_group_size=7)
    rows = describe_source("mine", None, "a.parquet", tmp_path).open("train")
    [file] = empty_home.rglob("*.arrow")
    whole, expected = file.read_bytes(), rows.take(indices).to_pylist()
    file.write_bytes(damage(whole))
    os.utime(file, (1, 1))  # This may still be the tick in which it was written.

    assert rows.take(indices).to_pylist() == expected
    assert file.read_bytes() == whole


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


def fingerprint_of(source):
    return source.open("train").fingerprint


def test_a_large_file_is_read_again_only_after_it_changes(tmp_path, monkeypatch, settled_files):
    (tmp_path / "a.csv").write_text("text\n" + "a" * 2**21)
    source = describe_source("mine", None, "a.csv", tmp_path)
    # In another process, so that only the home can remember the file.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        first = pool.apply(fingerprint_of, [source])
    with monkeypatch.context() as patch:
        patch.delattr(contents, "hash_file")
        patch.delattr(pa.ipc, "new_stream")
        assert source.open("train").fingerprint == first

    stat = (tmp_path / "a.csv").stat()
    (tmp_path / "a.csv").write_text("text\n" + "b" * 2**21)
    os.utime(tmp_path / "a.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert source.open("train").fingerprint != first


def test_a_small_file_that_changed_is_hashed_again(rows_of, tmp_path, settled_files):
    first = rows_of("a.csv", "text\na\n").fingerprint
    (tmp_path / "a.csv").write_text("text\nbb\n")

    assert describe_source("mine", None, "a.csv", tmp_path).open("train").fingerprint != first


@pytest.mark.parametrize("pattern", ["*.arrow", "*.json"])
def test_a_truncated_copy_is_rebuilt(rows_of, empty_home, pattern):
    rows_of("a.csv", "text\na\n")
    [file] = empty_home.rglob(f"copies/{pattern}")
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


@pytest.mark.parametrize("seed", range(24))
def test_taking_lists_of_ids_from_any_chunks_equals_arrows_take(seed):
    rng, chunks = random.Random(seed), []
    for _ in range(rng.randint(1, 4)):
        longest = rng.choice([0, 4, 300])
        lists = [rng.choices(range(-100, 2**17), k=rng.randint(0, longest)) for _ in range(30)]
        lists[-1] = rng.choice([lists[-1]] * 8 + [None, [None]])
        chunks.append(pa.array(lists, pa.list_(pa.int32()))[rng.choice([0, 7]) :])
    table = pa.table({"ids": pa.chunked_array([*chunks, chunks[0][:0]])})
    places = np.array(rng.choices(range(len(table)), k=rng.choice([1, 200])))
    assert take_rows(table, places).equals(table.take(places))
