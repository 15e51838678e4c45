import json

import pytest

import promptmix
from promptmix.models.torch_backend import TorchBackend
from promptmix.system.checksums import unseal

# Sorted by label, with an unlabelled row at the end.
ROWS = [{"text": f"pet {n}", "label": n // 10 if n < 20 else -1} for n in range(21)]
TWIN = "pets_kind_score_eval"


@pytest.fixture
def run(cli, write_experiment, tiny_t5):
    sheet = write_experiment(rows={"pets": {"train": ROWS[:1], "test": ROWS}})
    return lambda *more: cli("eval", "-e", sheet, "--model", tiny_t5, "--json", *more)


@pytest.fixture
def ranked(monkeypatch):
    """The inputs that reach the model."""
    seen, score = [], TorchBackend.score

    def spy(self, requests, advance):
        seen.extend(self.tokenizer.decode(request.context) for request in requests)
        return score(self, requests, advance)

    monkeypatch.setattr(TorchBackend, "score", spy)
    return seen


def records(folder):
    return [json.loads(line) for line in (folder / TWIN / "test.jsonl").read_text().splitlines()]


def test_the_score_follows_from_the_saved_answers(run, tmp_path):
    result = run(TWIN, "pets_say", "--max-new-tokens", 2, "--out", tmp_path / "out").json
    twin, text = result["tasks"]
    right = [record["picked"] in record["gold"] for record in records(tmp_path / "out")]

    assert (twin["split"], twin["examples"], twin["unlabelled"]) == ("test", 20, 1)
    assert twin["metrics"]["accuracy"] == pytest.approx(5 * sum(right))
    assert (twin["chance"], twin["majority"]) == (50, 50)
    assert (text["method"], text["examples"]) == ("generate", 21)
    saved = json.loads((tmp_path / "out/results.json").read_text())
    assert (saved["tasks"], saved["datasets"]) == (result["tasks"], result["datasets"])


def test_an_interrupted_run_scores_only_what_is_missing(run, tmp_path, ranked):
    whole = run(TWIN, "--out", tmp_path / "out").json
    path = tmp_path / "out" / TWIN / "test.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:15]) + lines[15][:30])
    ranked.clear()

    assert run(TWIN, "--out", tmp_path / "out").json == whole
    assert ranked == [f"pet {n}?" for n in range(15, 20)]
    assert [record["row"] for record in records(tmp_path / "out")] == list(range(20))


def test_saved_answers_of_another_setup_or_data_are_refused_and_kept(run, tmp_path):
    run(TWIN, "--out", tmp_path / "out")
    before = records(tmp_path / "out")

    assert "another input_eos" in run(TWIN, "--out", tmp_path / "out", "--no-input-eos").err
    (tmp_path / "pets/test.jsonl").write_text(json.dumps(ROWS[0]))
    changed = run(TWIN, "--out", tmp_path / "out")
    assert (changed.status, "another data" in changed.err) == (1, True)
    assert records(tmp_path / "out") == before


def test_a_limit_samples_the_whole_split(run, ranked):
    task = run(TWIN, "--limit", 8).json["tasks"][0]
    assert task["examples"] + task["unlabelled"] == 8
    assert {int(text[4:-1]) // 10 for text in ranked} == {0, 1}


def test_truncated_inputs_are_counted(run):
    assert run(TWIN, "--max-input-tokens", 3).json["tasks"][0]["truncated"] == 20


def test_saved_answers_can_be_scored_again(run, cli, tmp_path):
    first = run(TWIN, "--out", tmp_path / "out").json["tasks"][0]
    arguments = ["-e", tmp_path / "mine.csv", "--predictions", tmp_path / "out", "--json"]
    again = cli("eval", TWIN, *arguments).json["tasks"][0]
    assert again["metrics"]["accuracy"] == first["metrics"]["accuracy"]


def test_a_file_that_eval_did_not_write_is_not_replaced(run, cli, tmp_path):
    out = tmp_path / "out"
    cli(
        "export",
        TWIN,
        "-e",
        tmp_path / "mine.csv",
        "--out",
        out,
        "--format",
        "jsonl",
        "--workers",
        1,
    )
    before = records(out)

    assert "test.jsonl is not a file that this command wrote" in run(TWIN, "--out", out).err
    assert records(out) == before


def test_answers_without_their_results_file_are_made_again(run, tmp_path, ranked):
    run(TWIN, "--out", tmp_path / "out")
    (tmp_path / "out/results.json").unlink()

    assert run(TWIN, "--out", tmp_path / "out").status == 0
    assert (len(ranked), len(records(tmp_path / "out"))) == (40, 20)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks": [{"name": TWIN}]}, "damaged"),
        ({"setup": []}, "damaged"),
        ({"format": 3, "tasks": None}, "a newer promptmix wrote format 3"),
    ],
)
def test_a_results_file_that_cannot_be_read_is_named(run, tmp_path, changes, message):
    run(TWIN, "--out", tmp_path / "out")
    path = tmp_path / "out/results.json"
    path.write_text(json.dumps(unseal(path.read_bytes()) | changes))

    assert message in run(TWIN, "--out", tmp_path / "out").err


def test_the_experiments_vocabulary_is_never_loaded(cli, run, tmp_path, monkeypatch):
    expected = run(TWIN).json["tasks"]
    (tmp_path / "broken.model").write_text("not a model")
    monkeypatch.setenv("PROMPTMIX_VOCABULARY", str(tmp_path / "broken.model"))
    sheet = next(tmp_path.glob("*.csv"))

    assert "not a whole SentencePiece model" in str(cli("prepare", "-e", sheet, TWIN))
    assert run(TWIN).json["tasks"] == expected
    assert run(TWIN, "--out", tmp_path / "out").json["tasks"] == expected
    again = cli("eval", "-e", sheet, TWIN, "--predictions", tmp_path / "out", "--json").json
    assert again["tasks"][0]["metrics"]["accuracy"] == expected[0]["metrics"]["accuracy"]


def test_the_function_gives_what_the_command_prints(run, tiny_t5, tmp_path):
    printed = run(TWIN).json
    results = promptmix.evaluate(TWIN, tmp_path / "mine.csv", model=tiny_t5)

    assert results.to_json() == printed
    assert (printed["prompt_format"], printed["input_eos"]) == ("seq2seq", True)
    assert results.to_pandas()["accuracy"].tolist() == [printed["tasks"][0]["metrics"]["accuracy"]]
    assert len(repr(results)) < 100
    with pytest.raises(promptmix.PromptmixError, match="Give one of model= and predictions="):
        promptmix.evaluate(TWIN, tmp_path / "mine.csv")


def test_a_split_without_labels_is_answered_and_not_scored(run, tmp_path):
    (tmp_path / "pets/test.jsonl").write_text('{"text": "pet", "label": null}\n' * 2)
    (task,) = run(TWIN, "--out", tmp_path / "out").json["tasks"]

    assert (task["examples"], task["unlabelled"], task["metrics"]) == (0, 2, {})
    assert [len(record["scores"]) for record in records(tmp_path / "out")] == [2, 2]
