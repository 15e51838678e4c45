"""Files as a release wrote them, from the sample. Every later release has to open them."""

import json
import shutil
from pathlib import Path

import pytest

import promptmix
from promptmix.evaluation.saved_run import read_results
from promptmix.training.state import State

TASK = "claims_follows"
ARGUMENTS = (TASK, "-e", "sample", "--split", "validation", "--json")


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda p: p.name)
def stored(request, tmp_path, monkeypatch):
    folder = shutil.copytree(request.param, tmp_path / "stored")
    monkeypatch.setenv("PROMPTMIX_HOME", str(folder / "home"))
    return folder


def test_the_store_is_reused_and_holds_what_the_export_holds(stored, cli):
    assert [task["reused"] for task in cli("prepare", *ARGUMENTS).json["tasks"]] == [True]
    lines = (stored / "export" / TASK / "validation.jsonl").read_text().splitlines()
    examples = sorted(
        promptmix.stream(TASK, "sample", "validation", epochs=1), key=lambda x: x["row"]
    )
    assert [
        {"task": TASK, "row": n, **json.loads(line)} for n, line in enumerate(lines)
    ] == examples


def test_the_cache_is_current_and_seqio_reads_it(stored, cli, seqio):
    assert cli("cache", *ARGUMENTS, "--out", stored / "cache").json["tasks"][0]["reused"]
    promptmix.register("sample")
    seqio.set_global_cache_dirs([str(stored / "cache")])
    task = seqio.TaskRegistry.get(TASK)
    cached, fresh = (
        [x["inputs"].numpy().tolist() for x in task.get_dataset(None, "validation", use, False)]
        for use in (True, False)
    )
    assert cached == fresh != []


def test_a_checkpoint_record_still_describes_its_mixture(stored):
    state = State.read(stored / "checkpoint")
    assert state.step == 2
    assert state.origin.tasks == promptmix.stream("sample_train", "sample").order.identity()


def test_results_are_scored_again_alike_and_reported(stored, cli):
    (saved,) = read_results(stored / "results/results.json")["tasks"]
    scored = cli(
        "eval", saved["name"], "-e", "sample", "--predictions", stored / "results", "--json"
    )
    assert scored.json["tasks"][0]["metrics"]["accuracy"] == saved["metrics"]["accuracy"]
    assert cli("report", stored / "results", "--out", stored / "report.html").status == 0
