import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from statistics import mean

import pytest
from markdown_it import MarkdownIt
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import promptmix
from promptmix.registry.t5_launcher import main, split_arguments
from promptmix.system.errors import ExperimentError

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "scripts/t5-launch"
LAUNCHER = ROOT / ".venv-t5/bin/promptmix-t5"
T5X = os.environ.get("PROMPTMIX_TEST_T5X")

needs_t5 = pytest.mark.skipif(
    os.environ.get("PROMPTMIX_TEST_T5") != "1",
    reason="builds a second environment, with TensorFlow 2.15: set PROMPTMIX_TEST_T5=1",
)


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr[-3000:]
    return done.stderr


def test_everything_but_the_experiment_goes_to_t5():
    theirs = [
        "--gin_param=A = 'b c'",
        "--eval_split",
        "test",
        "--export_dir=x",
        "--nouse_model_api",
    ]

    assert split_arguments([*theirs[:3], "-e", "my.csv", *theirs[3:]]) == ("my.csv", theirs)
    assert split_arguments(theirs) == ("d4", theirs)


def test_a_later_tensorflow_is_refused_with_the_way_out():
    with pytest.raises(SystemExit, match=r"need TensorFlow 2\.15.*scripts/t5-launch --setup-only"):
        main(["-e", "sample"])


@pytest.mark.parametrize(
    ("name", "mode", "message"),
    [
        (None, "train", "No mixture is named.*sample_train"),
        ("sample_trian", "train", "Did you mean 'sample_train'"),
        ("sample_eval", "score_eval", "claims_follows is not a `_score_eval` twin"),
        ("sample_score_eval", "eval", "Use score.gin"),
    ],
)
def test_a_mixture_that_t5_cannot_use_is_refused(seqio, name, mode, message):
    from promptmix.registry.t5_mesh import check_mixture

    promptmix.register("sample")

    with pytest.raises(ExperimentError, match=message):
        check_mixture(name, mode)


def test_the_pins_meet_the_requirements_of_the_package(monkeypatch):
    package = {}
    monkeypatch.setattr("setuptools.setup", package.update)
    runpy.run_path(ROOT / "setup.py")
    lines = (ROOT / "constraints-t5.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    core = map(Requirement, package["install_requires"])

    assert pins["tensorflow"].startswith("2.15.")
    assert [r for r in core if pins[canonicalize_name(r.name)] not in r.specifier] == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-e", "t0"], 2, "-e t0 needs --train and --score"),
        (["--steps", "ten"], 2, "--steps needs a whole number"),
        (["--out"], 2, "--out needs a value"),
        (["--tpu=mine"], 2, "Flags for t5 go after --"),
        ([], 1, "needs Python 3.11"),
    ],
)
def test_the_script_refuses_before_it_installs(tmp_path, arguments, status, message):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(SCRIPT, tmp_path / "scripts")
    environment = {**os.environ, "PYTHON": str(tmp_path / "absent")}

    assert message in run(script, *arguments, status=status, env=environment)
    assert not (tmp_path / ".venv-t5").exists()


@pytest.mark.slow
@needs_t5
@pytest.mark.parametrize("cached", [False, True], ids=["the sample", "a cached sheet"])
def test_t5_trains_and_its_accuracy_is_ours(tmp_path, write_experiment, cli, cached):
    experiment, twins, options = "sample", "sample_score_eval", []
    if cached:
        pets = [{"text": ["mew", "woof"][n % 2], "label": n % 2} for n in range(10)]
        experiment = write_experiment(
            toml='[mixtures.pets_train]\ngroups = ["train"]\n'
            '[mixtures.pets_rank]\ngroups = ["eval"]\nform = "score_eval"\nprompts = "original"',
            sheet="dataset,groups,source\npets,train,pets\nstrays,eval,strays\n",
            rows={"pets": pets, "strays": {"validation": pets[:7]}},
        )
        twins = "pets_rank"
        options = ["-e", experiment, "--train", "pets_train", "--score", twins, "--cache", "cache"]

    log = run(SCRIPT, "--steps", "60", "--out", "model", *options, cwd=tmp_path)

    losses = [float(loss) for loss in re.findall(r"tf_loss\[(.+?)\]", log)]
    assert len(losses) == 60
    assert mean(losses[-10:]) < 0.7 * mean(losses[:10])
    assert "gs://" not in log
    settings = (tmp_path / "model/operative_config.gin").read_text()
    assert f"USE_CACHED = {cached}" in settings
    logged = {
        task: float(accuracy)
        for task, accuracy in re.findall(r"eval/(\w+)/accuracy at step 60: ([\d.]+)", log)
    }
    folder = tmp_path / "model/validation_eval"
    ours = cli("eval", twins, "-e", experiment, "--predictions", folder, "--json").json
    accuracies = {task["name"]: task["metrics"]["accuracy"] for task in ours["tasks"]}
    assert len(accuracies) == (1 if cached else 3)
    assert logged == pytest.approx(accuracies, abs=1e-3)


@pytest.mark.slow
@needs_t5
def test_without_a_mixture_t5_does_not_reach_for_its_own_vocabulary(tmp_path):
    run(SCRIPT, "--setup-only")
    assert run(SCRIPT, "--setup-only") == ""

    log = run(LAUNCHER, "-e", "sample", f"--model_dir={tmp_path}", "--gin_file=tiny.gin", status=1)

    assert log.splitlines()[-1].startswith("error: No mixture is named.")


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(not T5X, reason="set PROMPTMIX_TEST_T5X to an environment that has T5X")
def test_t5x_runs_the_guides_files_and_resumes_exactly(tmp_path):
    section = (ROOT / "docs/guides/t5.md").read_text().partition("## T5X")[2]
    *files, commands = (each for each in MarkdownIt().parse(section) if each.type == "fence")
    for fence in files:
        (tmp_path / fence.info.split('"')[1]).write_text(fence.content)
    with (tmp_path / "my_train.gin").open("a") as file:
        file.write("RANDOM_SEED = 0\n")
    unbroken = """
        python -m t5x.train --gin_file=my_train.gin --gin.MODEL_DIR="'$PWD/one'" --gin.TRAIN_STEPS=6
    """
    variables = {"PATH": f"{T5X}/bin:{os.environ['PATH']}", "NO_GCE_CHECK": "true"}
    run("bash", "-ec", commands.content + unbroken, cwd=tmp_path, env=os.environ | variables)

    def losses(folder):
        from tensorflow import make_ndarray
        from tensorflow.compat.v1.train import summary_iterator

        paths = (tmp_path / folder).glob("train/events*")
        events = (event for path in paths for event in summary_iterator(str(path)))
        values = ((event.step, value) for event in events for value in event.summary.value)
        return {step: float(make_ndarray(x.tensor)) for step, x in values if x.tag == "loss"}

    # Each run logs the mean loss of its steps.
    resumed = losses("model")
    assert losses("one") == {6: pytest.approx(mean([resumed[3], resumed[6]]), rel=1e-6)}
    assert len(list(tmp_path.glob("scores/inference_eval/*-metrics.jsonl"))) == 3
