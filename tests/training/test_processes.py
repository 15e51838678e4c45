import json
import shutil
import socket
import subprocess
import sys
import time

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from promptmix.training.causal import LOGITS_AT_ONCE

pytestmark = pytest.mark.slow
PROMPTMIX = [sys.executable, "-m", "promptmix"]


@pytest.fixture(autouse=True)
def one_cpu_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(autouse=True)
def short_lock_expiry():
    """Turns that off. A killed process's lock lasts the real time, and is waited for that long."""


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


def launch(kind="--multi_gpu"):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [sys.executable, "-m", "accelerate.commands.launch", kind]
    return [*command, "--num_processes", "2", "--main_process_port", port, "-m", "promptmix"]


@pytest.mark.parametrize("lora", [(), ("--lora-rank", 2)])
def test_a_killed_causal_run_resumes_to_the_same_weights(
    cli, causal_arguments, tmp_path, weights, lora
):
    def command(out):
        return causal_arguments(out, 20, "--save-every", 5, "--workers", 0, *lora)

    kill_at([*PROMPTMIX, *command("killed")], tmp_path / "killed", ".step-000010.partial")
    assert "Resuming from step" in cli(*command("killed")).err
    cli(*command("unbroken"))

    torch.testing.assert_close(weights("killed"), weights("unbroken"), rtol=0, atol=0)


@pytest.mark.parametrize(
    "kind", ["llama", pytest.param("t5", marks=pytest.mark.long), "bloom with lora"]
)
def test_fsdp_trains_scores_and_resumes_as_one_process_does(
    cli, arguments, causal_arguments, tiny_chat, tmp_path, weights, damage, kind
):
    options = ["--micro-batch-size", 1, "--workers", 0, "--eval", "pets_kind_score_eval"]
    options += ["--eval", "pets_say", "--eval-limit", 2, "--learning-rate", 1e-3]
    options += ["--lr-schedule", "constant", "--max-grad-norm", 0.5]
    build = arguments if kind == "t5" else causal_arguments
    if kind == "t5":
        options += ["--scale-updates", "--dropout", 0, "--gradient-checkpointing"]
    elif kind != "llama":  # It takes a call for each length, so the processes' calls differ.
        start = shutil.copytree(tiny_chat, tmp_path / "start")
        size = AutoConfig.from_pretrained(start).vocab_size
        config = AutoConfig.for_model("bloom", vocab_size=size, hidden_size=16, n_head=2)
        AutoModelForCausalLM.from_config(config).save_pretrained(start)
        options += ["--model", start, "--lora-rank", 2, "--length", 50]

    finish([*launch("--use_fsdp"), *build("two", 2, *options, "--eval-every", 2)])
    later = shutil.copytree(tmp_path / "two/step-000002", tmp_path / "two/step-000003")
    damage(later / "shards/__1_0.distcp")
    two = finish([*launch(), *build("two", 4, *options, "--fsdp")])
    one = cli(*build("one", 4, *options, "--eval-every", 2), "--json").json

    assert (tmp_path / "two/damaged-step-000003").is_dir()
    assert len(list((tmp_path / "two/step-000004/shards").glob("*.distcp"))) == 2
    assert two["counts"] == one["counts"]
    assert two["loss"] == pytest.approx(one["loss"], abs=1e-4)
    torch.testing.assert_close(weights("two"), weights("one"), rtol=0, atol=1e-4)
    for sharded, whole in zip(two["evaluations"], one["evaluations"], strict=True):
        assert sharded["validation_loss"] == pytest.approx(whole["validation_loss"], abs=1e-4)
        assert sharded["datasets"] == whole["datasets"]


@pytest.mark.long
def test_fsdp_in_bfloat16_trains_experts_and_chunks_as_one_process_does(
    cli, causal_arguments, tiny_chat, tmp_path
):
    start = shutil.copytree(tiny_chat, tmp_path / "start")
    # With this many ids, a chunk of logits has 16 positions.
    sizes = {"vocab_size": LOGITS_AT_ONCE // 16, "hidden_size": 8, "intermediate_size": 8}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = AutoConfig.for_model("mixtral", num_local_experts=2, **sizes)
    AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(start)
    options = ["--model", start, "--mixed-precision", "bf16", "--lora-rank", 2, "--workers", 0]
    options += ["--eval-limit", 1, "--learning-rate", 0.05, "--batch-size", 2, "--length", 128]

    two = finish([*launch(), *causal_arguments("two", 2, *options, "--fsdp")])
    one = cli(*causal_arguments("one", 2, *options), "--json").json

    assert two["counts"]["loss_tokens"] > 2 * 2 * 16
    assert two["loss"] == pytest.approx(one["loss"], abs=0.01)
    first, last = (each["validation_loss"]["pets"] for each in two["evaluations"])
    assert last < first
    assert last == pytest.approx(one["evaluations"][-1]["validation_loss"]["pets"], abs=0.01)


def test_two_processes_share_each_batch_and_train_as_one(arguments, weights):
    """Had both read the same rows, or weighed their tokens apart, the weights would differ."""
    options = ["--micro-batch-size", 1]

    finish([*launch(), *arguments("two", 2, *options)])
    two = finish([*launch(), *arguments("two", 4, *options)])
    one = finish([*PROMPTMIX, *arguments("one", 4, *options)])

    assert two["counts"] == one["counts"]
    assert two["loss"] == pytest.approx(one["loss"], abs=1e-4)
    torch.testing.assert_close(weights("two"), weights("one"), rtol=0, atol=1e-5)
    first, *_, last = (item["validation_loss"]["pets"] for item in two["evaluations"])
    assert last < first
