"""What can happen to a real run of `cache` or `export`, done to real processes."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import time

import pytest

from promptmix.outputs.folder import writing_in

ROWS = [{"text": f"pet {number}", "label": number % 2} for number in range(3000)]
TEMPLATES = [{"name": f"say{n}", "jinja": "{{ text }} " * n + "||| yes"} for n in range(1, 21)]


@pytest.fixture(params=["cache", pytest.param("export", marks=pytest.mark.slow)])
def command(request, write_experiment):
    sheet = write_experiment(templates={"pets": TEMPLATES}, rows={"pets": ROWS})
    return [request.param, "train", "-e", str(sheet), "--json", "--workers", "1"]


@pytest.fixture
def undisturbed(command, cli, tmp_path):
    assert cli(*command, "--out", tmp_path / "undisturbed").status == 0
    return contents(tmp_path / "undisturbed")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def start(command, out):
    processes = []

    def start(**options):
        arguments = [sys.executable, "-m", "promptmix", *command, "--out", out, "--workers", "2"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(arguments, start_new_session=True, **pipes, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def contents(out):
    files = (path for path in out.rglob("*") if path.is_file())
    return {path.relative_to(out): path.read_bytes() for path in files}


def assert_nothing_false(out, undisturbed):
    found = contents(out)
    for path, content in found.items():
        if path.name.startswith("train."):
            assert content == undisturbed[path]
        if path.name == "COMPLETED":
            assert all(found[p] == undisturbed[p] for p in undisturbed if p.parent == path.parent)


def test_a_killed_run_is_continued(command, cli, start, out, undisturbed):
    process = start()
    while len(list(out.glob("*/train.*"))) < 4:
        assert process.poll() is None
        time.sleep(0.001)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()

    assert contents(out) != undisturbed
    assert_nothing_false(out, undisturbed)
    complete = {path.parent.name for path in out.glob("*/COMPLETED")}
    tasks = cli(*command, "--out", out).json["tasks"]
    assert complete <= {task["name"] for task in tasks if task["reused"]}
    assert contents(out) == undisturbed


def test_a_full_disk_is_reported_and_the_run_continued(command, cli, start, out, undisturbed):
    limit = max(map(len, undisturbed.values())) - 1
    process = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    _, err = process.communicate(timeout=120)

    assert process.returncode == 1
    assert err.startswith(f"error: Cannot write in {out}")
    assert not list(out.rglob("*.partial"))
    assert_nothing_false(out, undisturbed)
    assert cli(*command, "--out", out).status == 0
    assert contents(out) == undisturbed


def test_two_runs_at_once_do_the_work_once(start, out, undisturbed):
    with writing_in(out):
        processes = [start(), start()]
        assert all(
            process.stderr.readline().startswith("promptmix: Waiting") for process in processes
        )
    results = [json.loads(process.communicate(timeout=120)[0]) for process in processes]

    assert sorted(sum(task["reused"] for task in result["tasks"]) for result in results) == [0, 20]
    assert contents(out) == undisturbed


@pytest.mark.parametrize("place", [None, "/elsewhere/rows.jsonl"])
def test_a_failure_to_read_is_not_blamed_on_the_folder(tmp_path, place):
    with pytest.raises(OSError, match="Input/output"), writing_in(tmp_path):
        raise OSError(errno.EIO, "Input/output error", place)
