"""The protobuf library and TensorFlow's own writer are the oracles."""

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmix.outputs.tfrecords import encode_records

IDS = st.integers(0, 2**31 - 1) | st.integers(0, 300) | st.sampled_from([127, 128, 16383, 16384])
SCHEMA = pa.schema(
    {
        "text": pa.string(),
        "ids": pa.list_(pa.int32()),
        "words": pa.list_(pa.string()),
        "pair": pa.list_(pa.int32(), 2),
        "flag": pa.bool_(),
        "share": pa.float32(),
    }
)
ROWS = st.fixed_dictionaries(
    {
        "text": st.text(),
        "ids": st.lists(IDS),
        "words": st.lists(st.text()),
        "pair": st.tuples(IDS, IDS),
        "flag": st.booleans(),
        "share": st.floats(width=32, allow_nan=False),
    }
)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    import tensorflow as tf

    path = tmp_path_factory.mktemp("records") / "file"

    def write(rows):
        with tf.io.TFRecordWriter(str(path)) as writer:
            for row in rows:
                features = {
                    "text": {"bytes_list": {"value": [row["text"].encode()]}},
                    "ids": {"int64_list": {"value": row["ids"]}},
                    "words": {"bytes_list": {"value": [word.encode() for word in row["words"]]}},
                    "pair": {"int64_list": {"value": row["pair"]}},
                    "flag": {"int64_list": {"value": [int(row["flag"])]}},
                    "share": {"float_list": {"value": [row["share"]]}},
                }
                example = tf.train.Example(features={"feature": features})
                writer.write(example.SerializeToString(deterministic=True))
        return path.read_bytes()

    return write


@settings(max_examples=50)
@given(rows=st.lists(ROWS, max_size=6), skip=st.integers(0, 2))
def test_records_are_tensorflows_byte_for_byte(expected, rows, skip):
    table = pa.Table.from_pylist(rows, SCHEMA)[skip:]

    assert encode_records(table).to_pybytes() == expected(rows[skip:])


def test_lengths_at_which_a_header_grows(expected):
    rest = {"pair": [0, 1], "flag": True, "share": 1.0}
    rows = [
        {"text": "a" * size, "ids": [5] * size, "words": ["b" * size], **rest}
        for size in [*range(140), *range(16_360, 16_390), 2**21]
    ]

    assert encode_records(pa.Table.from_pylist(rows, SCHEMA)).to_pybytes() == expected(rows)
