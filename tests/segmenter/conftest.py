import json

import numpy as np
import onnx.parser
import pytest
from onnx import helper, numpy_helper

from promptmix.segmenter import Segmenter

# In the toy model, each of these characters gives its own label, and any other gives 0.
MARKS = {",": 1, ".": 2, "+": 3, "!": 4}
LOOKUP = "output = Gather(table, units)"


@pytest.fixture(scope="session")
def english():
    return Segmenter()


@pytest.fixture
def write_model(tmp_path):
    """Writes a toy model. Metadata given as None is left out, and bytes are written as they are."""

    def write(body=LOOKUP, marks=MARKS, scores=5, feature_count="F", **metadata):
        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["": 18]>
            toy (int64[B, T] units, float[B, T, {feature_count}] features)
            => (float[B, T, S] output)
            {{ {body} }}
        """)
        table = np.eye(scores, dtype=np.float32)[[0, 0, *marks.values()]]
        model.graph.initializer.append(numpy_helper.from_array(table, "table"))
        units = {character: unit for unit, character in enumerate(["<PAD>", "<UNK>", *marks])}
        metadata = {"config": {"batch_size": 32}, "vocab": {"_unit2id": units}} | metadata
        helper.set_model_props(
            model,
            {
                key: value.decode() if isinstance(value, bytes) else json.dumps(value)
                for key, value in metadata.items()
                if value is not None
            },
        )
        path = tmp_path / "toy.onnx"
        path.write_bytes(model.SerializeToString())
        return path

    return write
