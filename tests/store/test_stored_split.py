import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptmix.store.counts import SplitCounts
from promptmix.store.entry import EntryManifest, write_shard
from promptmix.store.stored_split import StoredSplit
from promptmix.system.errors import StoreError

IDS = pa.list_(pa.int32())
SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "text": pa.string(),
        "ids": IDS,
        "nothing": IDS,
        "choices": pa.list_(pa.string()),
        "choice_ids": pa.list_(IDS),
    }
)
ROWS = [
    {
        "row": n,
        "text": "né" * (n % 4),
        "ids": list(range(n % 5)),
        "nothing": [],
        "choices": ["", f"ü{n}", "b"][: n % 4],
        "choice_ids": [[n, 1], [], [2]][: n % 4],
    }
    for n in range(300)
]


def write_split(folder):
    manifest = EntryManifest("store")
    for number, rows in enumerate([[], ROWS[:1], ROWS[1:200], [], ROWS[200:]]):
        table, counts = pa.Table.from_pylist(rows, SCHEMA), SplitCounts(examples=len(rows))
        manifest.add(write_shard(folder / f"{number}.arrow", table, counts))
    return StoredSplit(folder, manifest)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return write_split(tmp_path_factory.mktemp("split"))


@given(
    runs=st.lists(st.tuples(st.integers(0, 299), st.integers(1, 5)), max_size=12),
    columns=st.none() | st.lists(st.sampled_from(SCHEMA.names), min_size=1, unique=True),
)
def test_a_few_examples_come_back_as_they_were_written(split, runs, columns):
    indices = [index for start, length in runs for index in range(start, min(300, start + length))]
    names = columns or SCHEMA.names

    table = split.take(np.array(indices, np.int64), columns)

    table.validate(full=True)
    assert table.schema == pa.schema(map(SCHEMA.field, names))
    assert table.to_pylist() == [{name: ROWS[index][name] for name in names} for index in indices]


def test_many_examples_come_back_as_they_were_written(split):
    assert split.take(np.arange(299, 0, -2)).to_pylist() == ROWS[299:0:-2]


def test_a_split_that_has_been_read_still_pickles(split):
    split.take(np.array([7]))

    assert pickle.loads(pickle.dumps(split)).take(np.array([7, 250])).to_pylist() == [
        ROWS[7],
        ROWS[250],
    ]


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("")])
@pytest.mark.parametrize("read_before", [False, True])
def test_a_shard_that_is_lost_during_a_run_is_named(tmp_path, damage, read_before):
    split = write_split(tmp_path)
    if read_before:
        split.take(np.array([250]))
    damage(tmp_path / "4.arrow")

    with pytest.raises(StoreError, match=r"4\.arrow: this part of the store is gone or damaged"):
        split.take(np.array([250]))
