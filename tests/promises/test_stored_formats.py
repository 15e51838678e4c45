"""Files as a release wrote them (see `write_stored.py`). Every later release has to open them."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import promptmix

RELEASES = sorted(path.name for path in Path(__file__).with_name("stored").iterdir())
OLD_STORES = ["0.2.0", "0.3.0"]
TASK = "claims_follows"


@pytest.fixture(params=RELEASES)
def experiment(request, enter_release):
    enter_release(request.param)
    return "tiny.csv"


@pytest.fixture
def run(cli, experiment):
    def succeed(*arguments):
        done = cli(*arguments, "-e", experiment, "--json")
        assert done.status == 0, done.err
        return done.json

    return succeed


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.arrow")}


def test_the_store_holds_what_the_export_holds(experiment, run, request):
    (prepared,) = run("prepare", TASK, "--split", "validation")["tasks"]
    assert prepared["reused"] == (request.node.callspec.id not in OLD_STORES)
    examples = promptmix.stream(TASK, experiment, "validation", epochs=1)
    assert sorted(examples, key=lambda x: x["row"]) == [
        {"task": TASK, "row": n, **line}
        for n, line in enumerate(lines(f"export/{TASK}/validation.jsonl"))
    ]


@pytest.mark.parametrize("experiment", OLD_STORES, indirect=True)
def test_the_old_entries_of_the_store_can_be_pruned(run):
    old = {path.parent.resolve() for path in contents("home/store")}
    run("prepare", "train")

    removed = run("store", "--prune", "--stale", "--unfinished")["entries"]
    assert {Path(entry["path"]).resolve() for entry in removed} == old
    assert all(task["reused"] for task in run("prepare", "train")["tasks"])


def test_the_copies_of_rows_give_the_same_examples_again(experiment, request):
    copies = contents("home/rows")
    stored = list(promptmix.stream("train", experiment, epochs=1))
    shutil.rmtree("home/store")

    assert list(promptmix.stream("train", experiment, epochs=1)) == stored
    # 0.2.0's copies of JSON Lines may hold other values, so they are made again.
    made_again = 2 if request.node.callspec.id == "0.2.0" else 0
    assert contents("home/rows").items() >= copies.items()
    assert len(contents("home/rows")) == len(copies) + made_again == 2 + made_again


def test_the_left_out_rows_are_left_out(experiment, monkeypatch, tmp_path):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "empty"))
    rows = [example["row"] for example in promptmix.stream(TASK, experiment, epochs=1)]
    assert sorted(rows) == [0, 1, 2, 3, 4, 5, 6]


def test_the_cache_is_current_and_seqio_reads_it(experiment, run, seqio):
    assert run("cache", TASK, "--split", "validation", "--out", "cache")["tasks"][0]["reused"]
    promptmix.register(experiment)
    seqio.set_global_cache_dirs([str(Path("cache").resolve())])
    task = seqio.TaskRegistry.get(TASK)
    cached, fresh = (
        [x["inputs"].numpy().tolist() for x in task.get_dataset(None, "validation", use, False)]
        for use in (True, False)
    )
    assert cached == fresh != []


def test_the_export_is_current(run):
    exported = run("export", TASK, "--split", "validation", "--out", "export", "--format", "jsonl")
    assert [task["reused"] for task in exported["tasks"]] == [True]


@pytest.mark.parametrize(
    ("name", "read"),
    [("stream.jsonl", lines), ("stream.parquet", lambda name: pq.read_table(name).to_pylist())],
)
def test_a_stream_file_is_written_again_alike(run, name, read):
    run("stream", "train", "--examples", 6, "--start", 1000, "--out", f"new-{name}")
    for released, again in zip(read(name), read(f"new-{name}"), strict=True):
        assert again.items() >= released.items()


def test_results_are_scored_again_alike_and_reported(run, cli):
    (saved,) = json.loads(Path("results/results.json").read_text())["tasks"]
    scored = run("eval", saved["name"], "--predictions", "results")
    assert scored["tasks"][0]["metrics"]["accuracy"] == saved["metrics"]["accuracy"]
    assert cli("report", "results", "--out", "report.html").status == 0


def test_results_are_compared_with_new_ones(run, cli):
    run("eval", f"{TASK}_score_eval", "--predictions", "results", "--out", "again")
    done = cli("compare", "--arm", "released=results", "--arm", "now=again", "--json")
    (found,) = done.json["datasets"]
    accuracy = json.loads(Path("results/results.json").read_text())["tasks"][0]["metrics"][
        "accuracy"
    ]

    assert (found["examples"], found["baseline_score"], found["difference"]) == (4, accuracy, 0)
    counts = cli("verify", "results", "--json").json["counts"]
    assert (
        counts["ok" if "checksum" in Path("results/results.json").read_text() else "unverified"]
        == 2
    )


def test_saved_answers_are_reused(run):
    answers = Path(f"results/{TASK}_score_eval/validation.jsonl")
    # A mark that the model would not make again.
    marked = [line | {"scores": [-1.0, -2.0], "picked": 0} for line in lines(answers)]
    for line in marked:
        line.pop("checksum", None)  # Or the mark would be taken for damage.
    answers.write_text("".join(json.dumps(line) + "\n" for line in marked))

    run("eval", f"{TASK}_score_eval", "--model", "run", "--out", "results")
    assert lines(answers) == marked


def test_a_checkpoint_gives_the_same_scores_with_its_recorded_vocabulary(run):
    for path in Path("run").glob("tokenizer*"):
        path.unlink()
    run("eval", f"{TASK}_score_eval", "--model", "run", "--out", "again")

    released, again = (
        [score for x in lines(f"{out}/{TASK}_score_eval/validation.jsonl") for score in x["scores"]]
        for out in ("results", "again")
    )
    assert again == pytest.approx(released, abs=1e-3)
