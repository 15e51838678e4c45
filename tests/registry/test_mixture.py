import os
import subprocess
import sys

import pytest

import promptmix

SAY = {"name": "say", "jinja": "Say it ||| {{ text }}"}
NEVER = {"name": "never", "jinja": "{% if not text %}a ||| b{% endif %}"}
READ_AND_EXIT = """
import sys, promptmix, seqio, tensorflow as tf
promptmix.register(sys.argv[1])
seqio.set_global_cache_dirs([sys.argv[2]])
tf.constant(0)
print("started", file=sys.stderr, flush=True)
mixture = seqio.get_mixture_or_task("train")
datasets = [mixture.get_dataset(use_cached=cached) for cached in (False, True)]
datasets.append(promptmix.tf_dataset(promptmix.stream("train", sys.argv[1])))
# Threads of TensorFlow's read ahead, and so are in Python's code when it exits.
datasets += [d.map(lambda x: x["targets"][0]).batch(500).prefetch(10**5) for d in datasets[::2]]
unfinished = list(map(iter, datasets))
list(map(next, unfinished))
"""


@pytest.mark.parametrize("use_cached", [False, True])
def test_an_endless_mixture_goes_on_past_a_task_without_examples(
    seqio, write_experiment, cli, tmp_path, caplog, use_cached
):
    sheet = write_experiment(templates={"pets": [SAY, NEVER]})
    cli("cache", "train", "-e", sheet, "--out", tmp_path / "cache", "--workers", 1)
    seqio.set_global_cache_dirs([str(tmp_path / "cache")])
    promptmix.register(sheet)

    dataset = seqio.get_mixture_or_task("train").get_dataset(use_cached=use_cached, seed=0)

    assert len(list(dataset.take(50))) == 50
    assert caplog.text.count("pets_never has no example in the split 'train'.") == 1


@pytest.mark.slow
def test_leaving_datasets_unfinished_logs_nothing(write_experiment, cli, tmp_path):
    sheet = write_experiment(rows={"pets": [{"text": f"pet {n}", "label": 0} for n in range(3000)]})
    cli("cache", "train", "-e", sheet, "--out", tmp_path / "cache", "--workers", 1)

    done = subprocess.run(
        [sys.executable, "-c", READ_AND_EXIT, sheet, tmp_path / "cache"],
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )

    assert (done.returncode, done.stderr.partition("started\n")[1:]) == (0, ("started\n", ""))
