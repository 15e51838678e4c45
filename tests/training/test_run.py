import resource
import shutil

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.optimization import Adafactor

import promptmix
from promptmix.models.torch_backend import TorchBackend
from promptmix.system.errors import ModelError
from promptmix.training.folder import RunFolder
from promptmix.training.state import finished_run
from promptmix.training.trainer import Update


def listing(folder):
    shown = (path for path in folder.rglob("[!.]*") if ".promptmix.lock" not in str(path))
    return {path: path.stat().st_mtime_ns for path in shown if path.is_file()}


def test_a_run_learns_reports_and_leaves_models_that_open(train, cli, tmp_path, weights):
    options = ["--learning-rate", 0.02, "--save-every", 2, "--eval-every", 4]
    run = train("run", 6, *options, "--eval", "pets_kind_score_eval")

    assert (run.status, run.json["steps"]) == (0, 6)
    assert "Step 6 of 6: loss" in run.err
    first, middle, last = run.json["evaluations"]
    assert [first["step"], middle["step"], last["step"]] == [0, 4, 6]
    assert last["validation_loss"]["pets"] < first["validation_loss"]["pets"] - 1
    counts = run.json["counts"]
    assert counts["input_tokens"] + counts["input_padding"] == 6 * 4 * 24

    out = tmp_path / "run"
    assert sorted(path.name for path in out.glob("step-*")) == ["step-000004", "step-000006"]
    torch.testing.assert_close(weights("run"), weights("run/step-000006"), rtol=0, atol=0)
    for folder, evaluation in ((out, last), (out / "step-000004", middle)):
        model = AutoModelForSeq2SeqLM.from_pretrained(folder)
        assert len(AutoTokenizer.from_pretrained(folder)) == model.config.vocab_size
        sheet = tmp_path / "mine.csv"
        scored = cli("eval", "pets_kind_score_eval", "-e", sheet, "--model", folder, "--json")
        assert scored.json["datasets"] == evaluation["datasets"]


def test_more_steps_give_the_weights_of_an_unbroken_run(train, weights, tmp_path):
    unbroken = train("unbroken", 4, "--micro-batch-size", 2)
    train("resumed", 2, "--micro-batch-size", 2)
    resumed = train("resumed", 4, "--micro-batch-size", 2)

    torch.testing.assert_close(weights("resumed"), weights("unbroken"), rtol=0, atol=0)
    assert resumed.json["counts"] == unbroken.json["counts"]
    before = listing(tmp_path / "resumed")
    assert train("resumed", 4).json == resumed.json
    assert listing(tmp_path / "resumed") == before


def test_what_a_kill_leaves_of_a_checkpoint_is_finished_or_cleared(train, weights, tmp_path):
    train("run", 2, "--save-every", 1)
    out = tmp_path / "run"
    (out / "model.safetensors").unlink()
    shutil.copy(out / "step-000001/model.safetensors", out)
    shutil.copytree(out / "step-000002", out / ".step-000003.partial")

    assert train("run", 2).json["steps"] == 2
    torch.testing.assert_close(weights("run"), weights("run/step-000002"), rtol=0, atol=0)
    assert not list(out.glob(".*.partial"))


def test_accumulation_changes_neither_loss_nor_weights(train, weights):
    whole, parts = (train(f"by{n}", 2, "--dropout", 0, "--micro-batch-size", n) for n in (4, 3))

    assert parts.json["loss"] == pytest.approx(whole.json["loss"], abs=1e-5)
    torch.testing.assert_close(weights("by3"), weights("by4"), rtol=0, atol=1e-5)


def test_the_summary_of_an_unpacked_run_in_bfloat16(cli, arguments):
    options = ["--no-pack", "--mixed-precision", "bf16", "--inputs-length", 1]
    run = cli(*arguments("run", 2, *options))

    assert "Trained on 8 examples" in run.out
    assert "inputs 8 0.0% 8" in " ".join(run.out.split())


def test_a_changed_run_is_refused_with_what_changed(
    train, write_experiment, pets, tiny_t5, tmp_path
):
    def refusal(*options):
        run = train("run", 2, *options)
        assert run.status == 1
        return run.err.partition("Cannot resume ")[2].partition(": ")[2].partition(". Undo")[0]

    train("run", 1)
    assert refusal("--seed", 1, "--no-pack") == (
        "--pack was True and is now False; --seed was 0 and is now 1"
    )
    assert refusal("--model", tmp_path / "run") == (
        f"the starting model was {tiny_t5} and is now {tmp_path / 'run'}"
    )
    templates = tmp_path / "templates/pets/templates.yaml"
    templates.write_text(templates.read_text().replace("Say it", "Say"))
    assert refusal() == "the template of pets_say changed"
    write_experiment(rows={"pets": pets["pets"]["train"][::-1]})
    assert refusal() == "the data of pets_kind, pets_say changed"
    write_experiment(rows=pets, toml='exclude = ["pets_say"]')
    assert refusal() == "the mixture lost pets_say; the share of pets_kind changed"


@pytest.mark.parametrize("name", ["training.json", "optimizer.pt"])
def test_a_run_without_a_sound_checkpoint_stops_and_stays(train, tmp_path, name):
    train("run", 1)
    (tmp_path / "run/step-000001" / name).write_text("{")

    assert f"no sound checkpoint: {tmp_path}/run/step-000001/{name} is" in train("run", 2).err
    assert (tmp_path / "run/step-000001" / name).exists()


def test_a_folder_in_use_or_with_other_files_is_refused(train, tmp_path):
    with RunFolder(tmp_path / "run").claimed():
        assert "Another run is at work" in train("run", 1).err
    assert "holds other files, such as validation.jsonl" in train("pets", 1).err
    assert len(list((tmp_path / "pets").iterdir())) == 2


def test_a_loss_that_is_not_finite_stops_the_run(train, tmp_path):
    run = train("run", 5, "--learning-rate", 1e30)

    assert run.status == 1
    assert "is nan, so training stopped" in run.err
    assert not list((tmp_path / "run").glob("step-*"))


def test_a_dataset_without_held_out_rows_has_no_validation_loss(train, tmp_path, caplog):
    (tmp_path / "pets/validation.jsonl").unlink()

    assert train("run", 1).json["evaluations"][0]["validation_loss"] == {}
    assert "no validation loss for pets" in caplog.text


def test_a_run_resumes_without_its_starting_model_but_not_from_a_changed_one(
    train, tiny_t5, tmp_path
):
    start = shutil.copytree(tiny_t5, tmp_path / "start")
    train("run", 1, "--model", start)

    (start / "config.json").write_text((start / "config.json").read_text() + " ")
    assert (
        f"the files of the starting model {start} changed" in train("run", 2, "--model", start).err
    )
    shutil.rmtree(start)
    assert train("run", 2, "--model", start).json["steps"] == 2


def test_a_model_whose_checkpoints_were_deleted_is_not_trained_over(train, tmp_path):
    train("run", 1)
    shutil.rmtree(tmp_path / "run/step-000001")
    before = listing(tmp_path / "run")

    assert "holds a trained model, but no checkpoint" in train("run", 2).err
    assert listing(tmp_path / "run") == before


def test_a_folder_of_results_inside_a_checkpoint_does_not_stop_the_run(train, tmp_path):
    train("run", 1)
    (tmp_path / "run/step-000001/results").mkdir()

    assert train("run", 2).status == 0


def test_a_checkpoint_without_room_is_one_message_and_the_run_goes_on_later(train, tmp_path):
    train("run", 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        run = train("run", 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert f"error: Cannot write a checkpoint in {tmp_path / 'run'} (" in run.err
    assert "Resuming from step 1" in train("run", 2).err


def test_a_model_that_cannot_be_scored_later_costs_the_run_no_work(train, monkeypatch, caplog):
    def fail(*arguments):
        raise ModelError("cuda:0 ran out of memory.")

    train("run", 1, "--eval", "pets_kind_score_eval")
    monkeypatch.setattr(TorchBackend, "score", fail)

    assert train("run", 2, "--eval", "pets_kind_score_eval").json["steps"] == 2
    assert "cuda:0 ran out of memory" in caplog.text
    assert train("other", 2, "--eval", "pets_kind_score_eval").status == 1


def test_the_rows_that_a_run_trains_on_are_not_scored(train, tmp_path):
    (tmp_path / "pets/validation.jsonl").unlink()
    run = train("run", 1, "--eval", "pets_kind_score_eval")

    assert run.status == 1
    assert "would be scored on the rows that this run trains on" in " ".join(run.err.split())


@pytest.mark.parametrize("where", [(Adafactor, "step"), (AutoModelForSeq2SeqLM, "from_pretrained")])
def test_a_lack_of_memory_is_one_message(train, monkeypatch, where):
    def fail(*arguments, **named):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(*where, fail)

    assert "error: cpu ran out of memory" in train("run", 1).err


def test_a_run_that_stops_leaves_its_latest_model_at_the_top(train, weights, monkeypatch, tmp_path):
    def stopping(update, step):
        if step == 4:
            raise promptmix.PromptmixError("stopped")

    train("run", 1)
    monkeypatch.setattr(Update, "check", stopping)
    assert "stopped" in train("run", 5, "--save-every", 1).err

    out = tmp_path / "run"
    torch.testing.assert_close(weights("run"), weights("run/step-000003"), rtol=0, atol=0)
    AutoModelForSeq2SeqLM.from_pretrained(out)
    assert not (out / "optimizer.pt").exists() and finished_run(out) is None


def test_accelerates_float16_is_refused_unless_the_option_overrides_it(train, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    assert "accelerate is set to fp16" in train("run", 1).err
    assert train("run", 1, "--mixed-precision", "no").status == 0
