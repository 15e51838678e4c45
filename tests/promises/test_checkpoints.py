"""Runs that a release began go on, with their weights, optimizer, schedule and lengths."""

import json
import shutil
from itertools import islice
from pathlib import Path

import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from transformers import AutoModelForSeq2SeqLM
from transformers.optimization import Adafactor

import promptmix

OLD_PACKING = ["0.2.0", "0.3.0"]
RECIPE = "--batch-size 2 --learning-rate 0.01 --dropout 0 --workers 0"
PACKING = "the packing's version"
LENGTHS = {"inputs": 48, "targets": 16}
IDS = {"encoder": "encoder_input_tokens", "decoder": "decoder_target_tokens"}
# For another CPU's rounding. One step moves a weight by about the learning rate.
TOLERANCE = 1e-4


@pytest.fixture(params=OLD_PACKING)
def train(request, enter_release, cli):
    """Goes on to step 4. The stored runs are at step 2."""
    enter_release(request.param)

    def run(out, *more, name="train"):
        command = f"train {name} -e tiny.csv --model start --out {out} --steps 4 {RECIPE} --json"
        return cli(*command.split(), "--eval", "claims_follows_score_eval", *more)

    return run


def plain_loop(checkpoint, name="train", step=0):
    """The weights after two more steps, on the stream from `step` and one example at a time.

    The runs under the old packing are in their first window, and their inputs have no EOS.
    """
    model = AutoModelForSeq2SeqLM.from_pretrained(checkpoint)
    optimizer = Adafactor(model.parameters(), lr=0.01, relative_step=False, scale_parameter=False)
    optimizer.load_state_dict(torch.load(f"{checkpoint}/optimizer.pt"))
    batches = promptmix.batches(name, "tiny.csv", batch_size=2, lengths=LENGTHS, start_step=step)
    for batch in islice(batches, 2):
        for row in range(2):
            for segment in range(1, batch["encoder_segment_ids"][row].max() + 1):
                inputs, labels = (
                    torch.tensor(batch[ids][row][batch[f"{side}_segment_ids"][row] == segment])
                    for side, ids in IDS.items()
                )
                loss = model(input_ids=inputs[None].long(), labels=labels[None].long()).loss
                (loss * len(labels) / batch["decoder_loss_weights"].sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return {name: weight.numpy() for name, weight in model.state_dict().items()}


def assert_has_weights(done, expected):
    assert done.status == 0, done.err
    for name, weight in load_file(f"{done.json['out']}/model.safetensors").items():
        assert_allclose(weight, expected[name], rtol=0, atol=TOLERANCE, err_msg=name)


def edit(change, step=2):
    path = Path(f"run/step-{step:06d}/training.json")
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))
    path.with_name("checksums.json").unlink(missing_ok=True)


@pytest.mark.parametrize("keep_home", [True, False])
def test_a_checkpoint_goes_on_from_the_start_of_its_window(train, keep_home, caplog):
    expected = plain_loop("run/step-000002")
    if not keep_home:
        shutil.rmtree("home")
    done = train("run")

    assert "Resuming from step 2" in done.err
    assert "from the start of the old window, at example 0" in caplog.text
    assert_has_weights(done, expected)
    assert [item["step"] for item in done.json["evaluations"]] == [0, 2, 4]
    recipe = done.json["recipe"]
    assert (recipe["inputs_length"], recipe["targets_length"]) == tuple(LENGTHS.values())
    assert json.loads(Path("run/vocabulary.json").read_text())["input_eos"] is False


@pytest.mark.parametrize("train", ["0.4.0"], indirect=True)
def test_a_checkpoint_goes_on_from_its_step_and_is_traced(train, cli):
    with Path("tiny.toml").open("a") as toml:
        toml.write("input_eos = true\n")
    expected = plain_loop("run/step-000002", step=2)
    assert_has_weights(train("run"), expected)

    traced = promptmix.trace("run", "tiny.csv", step=2).records()
    sources = promptmix.batches("train", "tiny.csv", batch_size=2, lengths=LENGTHS).sources(1)
    assert sorted((x["task"], x["row"]) for x in traced) == sorted(
        (x["task"], x["row"]) for x in sources
    )


def test_a_resumed_run_is_saved_and_resumed_again(train, caplog):
    expected = plain_loop("run/step-000002")
    train("run", "--steps", 3)
    caplog.clear()

    assert_has_weights(train("run"), expected)
    assert "earlier release" not in caplog.text


@pytest.mark.parametrize("train", ["0.2.0"], indirect=True)
def test_a_run_on_a_glob_that_took_twins_goes_on_without_them(train, caplog):
    expected = plain_loop("glob_run/step-000002", "claims_*")

    assert_has_weights(train("glob_run", name="claims_*"), expected)
    assert "now left out: claims_follows_score_eval" in caplog.text


def test_any_other_change_is_refused(train):
    edit(lambda record: record["origin"]["recipe"].pop("scale_updates"))
    assert "--scale-updates was False and is now True" in train("run", "--scale-updates").err
    assert "--input-eos was False and is now True" in train("run", "--input-eos").err

    templates = Path("templates/claims/templates.yaml")
    templates.write_text(templates.read_text().replace(", so", ", and"))
    assert "the template of claims_follows changed" in train("run").err


def test_the_packing_is_recorded_and_another_is_refused(train):
    train("run", "--steps", 3)
    record = json.loads(Path("run/step-000003/training.json").read_text())
    assert record["stream"]["settings"][PACKING] == 2

    edit(lambda record: record["stream"]["settings"].update({PACKING: 7}), step=3)
    refused = train("run")
    assert refused.status == 1
    assert f"{PACKING} was 7 and is now 2" in refused.err


@pytest.mark.parametrize("train", ["0.3.0"], indirect=True)
def test_an_unpacked_run_resumes_under_any_packing(train):
    shutil.rmtree("run")
    train("run", "--no-pack", "--steps", 2)
    record = json.loads(Path("run/step-000002/training.json").read_text())
    assert PACKING not in record["stream"]["settings"]

    assert train("run", "--no-pack").json["steps"] == 4
