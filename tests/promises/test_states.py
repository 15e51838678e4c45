"""Streams go on from the states that releases saved (see `write_states.py`)."""

import json
import runpy
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import promptmix

HERE = Path(__file__).parent
SAVED = json.loads((HERE / "stored/0.3.0/states.json").read_text())
WRITER = runpy.run_path(str(HERE / "write_states.py"))
UNFINISHED = [case for case in SAVED if "ended" not in case]


@pytest.fixture(autouse=True)
def sheet(tmp_path, monkeypatch, sample_vocabulary):
    monkeypatch.chdir(tmp_path)
    WRITER["write_experiment"](sample_vocabulary)


def resumed(case, state=None):
    stream = WRITER["open_stream"](case)
    stream.load_state_dict(state or SAVED[case]["state"])
    return stream


def examples_in(stream):
    """The task and row of each example, of either kind of stream."""
    every = promptmix.stream("train", "states.csv", epochs=1)
    known = {tuple(each["inputs"]): (each["task"], each["row"]) for each in every}
    for item in stream:
        if "task" in item:
            yield item["task"], item["row"]
            continue
        rows = item["encoder_input_tokens"]
        for ids, segments in zip(rows, item.get("encoder_segment_ids", rows > 0), strict=True):
            yield from (known[tuple(ids[segments == n])] for n in range(1, segments.max() + 1))


def rows_of(task, examples):
    return [row for name, row in examples if name == task]


@pytest.mark.parametrize("case", UNFINISHED)
def test_an_unchanged_task_goes_on_and_a_changed_one_starts_an_epoch(case, caplog):
    examples = list(islice(examples_in(resumed(case)), 2_000))
    plain, gaps = rows_of("plain_say", examples), rows_of("gaps_say", examples)
    expected, labelled = SAVED[case]["next"], {row for row in range(300) if row % 5}

    if case.startswith("packed"):  # Packing moves an example by a few places.
        assert set(expected[:90]) <= set(plain[:120]) <= set(expected)
        assert len(set(gaps[:240])) > 225
        assert f"old window, at example {SAVED[case]['position']:,}," in caplog.text
    else:
        assert plain[:150] == expected
        assert set(gaps[:240]) == labelled
    assert set(gaps) <= labelled
    assert "start a new epoch, as a corrected default changes their examples: gaps_say." in (
        caplog.text
    )


@pytest.mark.parametrize("case", UNFINISHED)
def test_a_resumed_stream_is_saved_and_resumed_again(case, caplog):
    stream = resumed(case)
    place = stream.state_dict().get("step") or stream.position
    assert place == WRITER["CASES"][case][2]
    list(islice(stream, 3))
    caplog.clear()
    again = resumed(case, json.loads(json.dumps(stream.state_dict())))

    np.testing.assert_equal(list(islice(again, 5)), list(islice(stream, 5)))
    assert "earlier release" not in caplog.text


@pytest.mark.parametrize("case", SAVED)
def test_a_state_of_0_4_0_goes_on_with_the_same_examples(case):
    saved = json.loads((HERE / "stored/0.4.0/states.json").read_text())[case]
    assert WRITER["following"](resumed(case, saved["state"])) == saved["next"]


def test_the_rest_of_an_endless_stream_has_the_new_shares():
    tasks = Counter(task for task, _ in islice(examples_in(resumed("examples")), 9_400))
    expected = {"plain_say": 3_500, "plain_ask": 3_500, "gaps_say": 2_400}
    assert tasks == pytest.approx(expected, abs=100)


def test_a_stream_that_ends_gives_the_rest_of_its_epochs():
    before = promptmix.stream("train", with_old_settings(), epochs=2)
    seen = rows_of("plain_say", examples_in(islice(before, 2_000)))
    rest = rows_of("plain_say", examples_in(resumed("examples that end")))

    assert Counter(seen + rest) == dict.fromkeys(range(700), 2)
    assert list(resumed("packed that have ended")) == []


def with_old_settings():
    old = 'field_limit = 2048\nmissing = "print"\ncut = "end"\nrate = "t0"\ncount_rows = "all"\n'
    Path("old.toml").write_text(Path("states.toml").read_text() + old)
    Path("old.csv").write_text(Path("states.csv").read_text())
    return "old.csv"


def test_with_its_old_settings_written_out_a_stream_goes_on_unbroken(caplog):
    stream = promptmix.stream("train", with_old_settings())
    stream.load_state_dict(SAVED["examples"]["state"])
    unbroken = promptmix.stream("train", "old.csv", start=10_000)

    assert list(islice(stream, 5_000)) == list(islice(unbroken, 5_000))
    assert "earlier release" not in caplog.text


@pytest.mark.parametrize("case", ["examples", "packed"])
@pytest.mark.parametrize(
    ("file", "old", "new", "told"),
    [
        ("plain.jsonl", "p 699", "q 699", "the data of plain_ask, plain_say changed"),
        ("templates/gaps/templates.yaml", "}} |", "}}! |", "the template of gaps_say changed"),
        ("states.toml", "templates =", 'rate = "equal"\ntemplates =', "the share of gaps_say"),
        ("states.toml", "templates =", "field_limit = 9\ntemplates =", "the settings of gaps_say"),
        ("states.csv", "gaps,train", "gaps,other", "the mixture lost gaps_say"),
    ],
)
def test_any_other_change_is_refused(case, file, old, new, told):
    Path(file).write_text(Path(file).read_text().replace(old, new))

    with pytest.raises(promptmix.PromptmixError, match=told):
        resumed(case)
