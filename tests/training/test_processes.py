import json
import socket
import subprocess
import sys
import time

import pytest
import torch

pytestmark = pytest.mark.slow
PROMPTMIX = [sys.executable, "-m", "promptmix"]


@pytest.fixture(autouse=True)
def one_cpu_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def finish(command):
    run = subprocess.run([*command, "--json"], capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def kill_at(command, folder, pattern):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not list(folder.glob(pattern)):
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()


def test_a_killed_run_resumes_to_the_same_batches_and_weights(
    arguments, tmp_path, weights, scalars
):
    def command(out):
        return [*PROMPTMIX, *arguments(out, 40, "--save-every", 5, "--micro-batch-size", 2)]

    unbroken = finish(command("unbroken"))
    kill_at(command("killed"), tmp_path / "killed", ".step-00001?.partial")
    kill_at(command("killed"), tmp_path / "killed", "step-00002?")
    assert not (tmp_path / "killed/step-000040").exists()
    resumed = finish(command("killed"))

    torch.testing.assert_close(weights("killed"), weights("unbroken"), rtol=0, atol=0)
    assert resumed | {"out": ""} == unbroken | {"out": ""}
    for tag in ("train/loss", "data/input_tokens", "validation_loss/pets"):
        assert scalars("killed", tag) == scalars("unbroken", tag)
    assert scalars("killed", "train/loss")[-1] == (40, pytest.approx(resumed["loss"]))
    tokens = sum(count for _, count in scalars("killed", "data/target_tokens"))
    assert tokens == resumed["counts"]["target_tokens"]


def test_two_processes_share_each_batch_and_train_as_one(arguments, weights):
    """Had both read the same rows, or weighed their tokens apart, the weights would differ."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    launch += ["--num_processes", "2", "--main_process_port", port, "-m", "promptmix"]
    options = ["--micro-batch-size", 1]

    finish([*launch, *arguments("two", 2, *options)])
    two = finish([*launch, *arguments("two", 4, *options)])
    one = finish([*PROMPTMIX, *arguments("one", 4, *options)])

    assert two["counts"] == one["counts"]
    assert two["loss"] == pytest.approx(one["loss"], abs=1e-4)
    torch.testing.assert_close(weights("two"), weights("one"), rtol=0, atol=1e-5)
    first, *_, last = (item["validation_loss"]["pets"] for item in two["evaluations"])
    assert last < first
