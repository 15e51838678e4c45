"""Runs that a release began go on to the weights that it would have reached."""

import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

RELEASES = sorted(path.parent.name for path in Path(__file__).parent.glob("stored/*/run"))
RECIPE = "--batch-size 2 --inputs-length 48 --targets-length 16 --learning-rate 0.01 --dropout 0"
# For another CPU's rounding. One step moves a weight by about the learning rate.
TOLERANCE = 1e-4


@pytest.fixture(params=RELEASES)
def train(request, enter_release, cli):
    """Goes on to step 4. The stored runs are at step 2."""
    enter_release(request.param)

    def run(out, *more, name="train"):
        command = f"train {name} -e tiny.csv --model start --out {out} --steps 4 {RECIPE} --json"
        return cli(*command.split(), "--eval", "claims_follows_score_eval", *more)

    return run


def assert_ends_as_unbroken(done, stored):
    assert done.status == 0, done.err
    released = json.loads(Path(f"unbroken/{stored}.json").read_text())
    assert done.json["counts"].items() >= released["counts"].items()
    assert done.json["loss"] == pytest.approx(released["loss"], abs=TOLERANCE)
    weights = load_file(f"{done.json['out']}/model.safetensors")
    for name, expected in load_file(f"unbroken/{stored}.safetensors").items():
        assert_allclose(weights[name], expected, rtol=0, atol=TOLERANCE, err_msg=name)


def edit_origin(change):
    path = Path("run/step-000002/training.json")
    record = json.loads(path.read_text())
    change(record["origin"])
    path.write_text(json.dumps(record))
    path.with_name("checksums.json").unlink(missing_ok=True)


@pytest.mark.parametrize("keep_home", [True, False])
def test_a_checkpoint_resumes_to_the_weights_of_an_unbroken_run(train, keep_home):
    if not keep_home:
        shutil.rmtree("home")
    done = train("run")

    assert "Resuming from step 2" in done.err
    assert_ends_as_unbroken(done, "run")
    assert [item["step"] for item in done.json["evaluations"]] == [0, 2, 4]


def test_a_new_run_reaches_the_released_weights_too(train):
    assert_ends_as_unbroken(train("new"), "run")


@pytest.mark.parametrize("train", ["0.2.0"], indirect=True)
def test_a_run_on_a_glob_that_took_twins_keeps_them_and_warns(train, caplog):
    assert_ends_as_unbroken(train("glob_run", name="claims_*"), "glob_run")
    warnings = [x.getMessage() for x in caplog.records if x.name == "promptmix"]
    assert any("_score_eval" in warning for warning in warnings)


def test_a_setting_that_a_checkpoint_lacks_had_its_default(train):
    edit_origin(lambda origin: origin["recipe"].pop("scale_updates"))

    assert "--scale-updates was False and is now True" in train("run", "--scale-updates").err
    assert_ends_as_unbroken(train("run"), "run")


def test_the_packing_is_recorded_and_another_is_refused(train):
    train("run", "--steps", 3)
    record = json.loads(Path("run/step-000003/training.json").read_text())
    assert record["origin"]["packing_version"] == 1

    shutil.rmtree("run/step-000003")
    edit_origin(lambda origin: origin.update(packing_version=7))
    refused = train("run")
    assert refused.status == 1
    assert "the packing was version 7 and is version 1" in refused.err


def test_an_unpacked_run_resumes_under_any_packing(train):
    shutil.rmtree("run")
    train("run", "--no-pack", "--steps", 2)
    edit_origin(lambda origin: origin.update(packing_version=7))

    assert train("run", "--no-pack").json["steps"] == 4


def test_the_record_of_0_1_0_still_describes_its_run(enter_release, cli):
    """It has no weights, so the run is asked for the step that it is at."""
    enter_release("0.1.0")
    shutil.copytree("checkpoint", "run/step-000002")
    Path("run/.promptmix-run").touch()

    command = "train sample_train -e sample --model tiny --out run --steps 2 --batch-size 1"
    assert "at step 2 already" in cli(*command.split()).err
