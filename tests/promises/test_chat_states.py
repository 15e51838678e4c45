"""Streams of conversations go on from the states that 0.3.0 saved (see `write_chat_states.py`)."""

import json
import runpy
from itertools import islice
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SAVED = json.loads((HERE / "stored/0.3.0/chat_states.json").read_text())
WRITER = runpy.run_path(str(HERE / "write_chat_states.py"))


@pytest.fixture(autouse=True)
def experiments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WRITER["write_experiments"]()


@pytest.mark.parametrize("case", WRITER["CASES"], ids=str)
def test_a_stream_goes_on_and_says_what_changed(case, caplog):
    (name, prompt_format, epochs), saved = case, SAVED[str(case)]
    stream = WRITER["open_stream"](*case)
    stream.load_state_dict(saved["state"])
    rows = [each["row"] for each in islice(stream, 18)]

    if (name, prompt_format) == ("reasoned", "chat") or (name == "odd" and epochs):
        assert "start a new epoch, as their conversations now give more examples" in caplog.text
        assert set(rows) == set(range(12))
    elif (name, prompt_format) == ("plain", "chat"):
        assert rows[:10] == saved["next"]
        assert "earlier release" not in caplog.text
    else:
        assert name == "odd" or rows[:10] == saved["next"]
        assert "may now keep other rows or give them other tokens" in caplog.text


def test_unchanged_conversations_keep_the_digests_that_exports_and_caches_hold():
    then = SAVED[str(case := ("plain", "chat", None))]["state"]["tasks"]["d_messages"]
    now = WRITER["open_stream"](*case).state_dict()["tasks"]["d_messages"]

    assert (now["prompt format"], now["data"]) == (then["prompt format"], then["data"])
