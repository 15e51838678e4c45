import datetime
import json
import pickle
import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptmix.sources import describe_source
from promptmix.sources.json_columns import python_values
from promptmix.system.errors import SourceError

ROWS = [{"text": f"pet {n}", "label": n % 2} for n in range(5000)]


def source(value, **keys):
    return describe_source("pets", None, value, Path("/data"), keys)


def values(rows):
    table = rows.read(0, len(rows))
    return {name: python_values(table[name], str) for name in table.column_names}


def test_equal_content_is_one_source_however_it_is_held():
    table = pa.Table.from_pylist(ROWS)
    padded = pa.Table.from_pylist([{"text": "other", "label": 9}, *ROWS])
    forms = [
        table,
        padded[1:],
        pa.concat_tables([table[:7], table[7:]]),
        pd.DataFrame(ROWS),
        pd.DataFrame(ROWS).astype({"text": "category"}),
        pd.DataFrame(ROWS).astype({"text": object}),
        datasets.Dataset.from_list(ROWS[::-1]).select(range(len(ROWS))[::-1]),
    ]
    for form in forms:
        assert source(form) == source(ROWS)
        assert source(form).open("train").read(0, len(ROWS)).to_pylist() == ROWS
    changed = source([*ROWS[:-1], {"text": "pet", "label": 1}])
    assert changed.open("train").fingerprint != source(ROWS).open("train").fingerprint


_TEXT = st.text(st.characters(codec="utf-8"), max_size=3)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.just(0.5) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(_VALUES, min_size=1, max_size=5))
def test_values_stay_as_they_were_given(cells):
    frame = pd.DataFrame({"a": pd.Series(cells, dtype=object)})
    for form in ([{"a": cell} for cell in cells], frame):
        assert json.dumps(values(source(form).open("train"))["a"]) == json.dumps(cells)


def test_a_frame_keeps_whole_numbers_and_a_named_index_and_may_be_edited_later():
    frame = pd.DataFrame({"label": [1, None], "score": [1.0, 2.0], 0: ["a", None]})
    pets = source(frame.set_axis(pd.Index(["x", "y"], name="id")))
    plain = source(frame)
    frame.iloc[0, 1] = 7.0
    expected = {"label": [1, None], "score": [1.0, 2.0], "0": ["a", None]}
    assert repr(values(plain.open("train"))) == repr(expected)
    assert values(pets.open("train")) == {"id": ["x", "y"], **expected}


def test_numpy_values_and_dates_in_dicts():
    row = {"n": np.int64(2), "list": np.arange(2), "day": datetime.date(2020, 1, 2)}
    assert values(source([row]).open("train")) == {
        "n": [2],
        "list": [[0, 1]],
        "day": ["2020-01-02"],
    }


def test_splits_and_class_names():
    labelled = datasets.Dataset.from_list(ROWS[:4]).cast_column(
        "label", datasets.ClassLabel(names=["cat", "dog"])
    )
    pets = source(datasets.DatasetDict(train=labelled, test=labelled.select([0])))
    assert (pets.splits(), pets.eval_split(), pets.size("test")) == (("train", "test"), "test", 1)
    assert pets.open("test").class_names == {"label": ("cat", "dog")}
    assert source({"train": "a.csv", "test": Path("b.csv")}) == source("train=a.csv;test=b.csv")


def test_a_datasets_transform_is_not_ignored():
    shouting = datasets.Dataset.from_list(ROWS).with_transform(
        lambda rows: rows | {"text": [text.upper() for text in rows["text"]]}
    )
    with pytest.raises(SourceError, match=r"has a transform.*map"):
        source(shouting)


def test_another_process_gets_the_rows_through_the_home(empty_home):
    sent = pickle.dumps(source(ROWS))
    assert len(sent) < 2000
    assert pickle.loads(sent).open("train").take([4999]).to_pylist() == ROWS[-1:]
    shutil.rmtree(empty_home / "rows")
    with pytest.raises(SourceError, match="Load the experiment again"):
        pickle.loads(sent).open("train")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "has no data"),
        (7, "of type int. Give a path, a DataFrame"),
        (pd.Series([1]), "of type Series"),
        ([{"a": 1}, "b"], "row 1: this is of type str"),
        ({"text": ["a", "b"]}, "a dict of columns"),
        ([{"a": {1}}], "row 0: a value of type set"),
        ({"train": ROWS, "test": "b.csv"}, "all as files or all as rows"),
    ],
)
def test_what_is_not_rows_is_refused(value, message):
    with pytest.raises(SourceError, match=message):
        source(value)
