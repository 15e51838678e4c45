import json


def test_a_glob_trains_on_no_twin(cli, arguments, tmp_path):
    words = arguments("run", 1, "--eval-every", 0)
    assert cli(words[0], "pets_*", *words[2:]).status == 0
    record = json.loads((tmp_path / "run/step-000001/training.json").read_text())
    assert list(record["stream"]["tasks"]) == ["pets_kind", "pets_say"]


def test_no_run_starts_on_a_twin(cli, arguments):
    words = arguments("run", 1)
    for name in ("pets_kind_score_eval", "*_score_eval"):
        result = cli(words[0], name, *words[2:])
        assert result.status == 1
        assert "the wrong ones too: pets_kind_score_eval" in result.err


def test_truncation_is_told_early_and_once(train, caplog):
    train("run", 12, "--inputs-length", 2, "--eval-every", 0)
    (message,) = (message for message in caplog.messages if "truncated" in message)
    assert "40 of the 40 examples so far have inputs that are truncated to 2 tokens" in message
