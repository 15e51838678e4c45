import os
import subprocess
import sys

import numpy as np
import pytest

from promptmix.segmenter import Segmenter, SegmenterError
from promptmix.segmenter.features import encode
from promptmix.segmenter.model import Model, open_session
from promptmix.segmenter.segmenter import DEFAULT_MODEL


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"config": None}, "'config' is missing or empty"),
        ({"config": {}}, "'config' is missing or empty"),
        ({"config": [1]}, "'config' is wrong .Expected `object`, got `array`"),
        ({"config": b"{'a': 1}"}, "'config' is wrong .Expecting property name"),
        ({"config": {"max_seqlen": "long"}}, "'config' is wrong .Expected `int.*max_seqlen"),
        ({"config": {"feat_funcs": ["capitalised"]}}, "Did you mean 'capitalized'"),
        ({"config": {"use_dictionary": True, "num_dict_feat": 2}}, "'lexicon' is missing"),
        ({"config": {"use_dictionary": True, "num_dict_feat": 10**9}}, "<= 100.*num_dict_feat"),
        ({"vocab": None}, "'vocab' is missing"),
        ({"vocab": {"_unit2id": {"a": "2"}}}, "Expected `int`, got `str`.*_unit2id"),
        ({"vocab": {"_unit2id": {"a": 99}}}, "does not run"),
        ({"feature_count": 3}, "does not run on 'units' and the 0 'features'"),
        ({"scores": 7}, r"shape \[1, 7, 7\], not \[1, 7, 5\]"),
    ],
)
def test_a_wrong_model_is_refused_at_once(write_model, model, message):
    with pytest.raises(SegmenterError, match=rf"toy\.onnx: .*{message}"):
        Segmenter(write_model(**model))


def test_a_file_that_is_no_model_is_refused(tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(SegmenterError, match=r"model\.onnx: No such file"):
        Segmenter(path)
    path.write_text("not a model")
    with pytest.raises(SegmenterError, match=r"model\.onnx: ONNX Runtime cannot load"):
        Segmenter(path)


@pytest.mark.parametrize(
    ("text", "max_seqlen", "lengths"),
    [
        ("a" * 999, 100, [1000]),  # With its pad.
        ("a" * 1000, 100, [1000]),
        ("a" * 2100, 100, [1000, 1000, 100]),
        ("a" * 2100, 1500, [1500, 600]),
        ("a" * 99 + "." + "a" * 99 + "!" + "a," * 450 + ".a", 100, [1000, 902]),
    ],
)
def test_windows_restart_after_their_last_sentence(
    write_model, monkeypatch, text, max_seqlen, lengths
):
    model = Model(write_model(config={"max_seqlen": max_seqlen}))
    from onnxruntime import InferenceSession  # After `Model`, which turns its telemetry off.

    run, seen = InferenceSession.run, []

    def watched(session, outputs, feed):
        seen.append(feed["features"].shape[1])
        return run(session, outputs, feed)

    monkeypatch.setattr(InferenceSession, "run", watched)

    assert len(model.label(text)) == len(text)
    assert seen == lengths


@pytest.mark.parametrize(("text", "last"), [("a", 2), (",", 2), (".", 2), ("+", 4), ("!", 4)])
def test_a_paragraph_ends_a_sentence(write_model, text, last):
    assert Model(write_model()).label("," + text).tolist() == [1, last]


def test_the_english_file_also_takes_padded_batches():
    metadata = Model(DEFAULT_MODEL).metadata
    session = open_session(DEFAULT_MODEL.read_bytes())

    def run(*texts):
        units = np.zeros((len(texts), max(map(len, texts)) + 1), np.int64)
        features = np.zeros((*units.shape, 1), np.float32)
        for row, text in enumerate(texts):
            units[row, : len(text) + 1], features[row, : len(text) + 1] = encode(text, metadata)
        return session.run(["output"], {"units": units, "features": features})[0]

    together = run("Go. Now!", "A longer paragraph, with more words in it.")

    np.testing.assert_allclose(together[0, :9], run("Go. Now!")[0], atol=1e-4)


def test_telemetry_is_off_before_the_runtime_loads():
    program = """
import os, sys
from promptmix.segmenter import Segmenter

def stop_at_the_runtime(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(stop_at_the_runtime)
Segmenter().sentences("Hi.")
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"1\n"
