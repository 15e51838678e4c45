"""What can happen to a real run of `prepare`, done to real processes."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from promptmix.store.entry import MANIFEST, EntryManifest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds workers in /proc")

SHARDS = 6
TEMPLATES = """templates:
  - {name: say, jinja: "Say {{ text }} {{ ['a', 'b'] | choice }} ||| {{ text }}"}
  - {name: ask, jinja: "{{ text }}? ||| {{ answer_choices[label] }}", answer_choices: a ||| b}
"""


class Run:
    def __init__(self, sheet, home, workers=2, python=("-m", "promptmix"), **options):
        self.home = home
        arguments = ["prepare", "train", "-e", sheet, "--json", "--workers", str(workers)]
        self.process = subprocess.Popen(
            [sys.executable, *python, *arguments],
            env=os.environ | {"PROMPTMIX_HOME": str(home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )

    def workers_once_under_way(self):
        while not shards(self.home):
            assert self.process.poll() is None
            time.sleep(0.002)
        pid = self.process.pid
        return [int(n) for n in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def end(self):
        """Workers hold the pipes too, so this times out if one is left behind."""
        try:
            self.out, self.err = self.process.communicate(timeout=120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        assert "Traceback" not in self.err
        return self.process.returncode


def is_whole(folder):
    manifest = EntryManifest.find(folder / MANIFEST)
    return manifest and manifest.is_present(folder)


def shards(home):
    """The finished ones: each has a receipt beside it, until its entry is whole."""
    paths = home.glob("store/*/*/*.arrow")
    done = (p for p in paths if p.with_suffix(".json").exists() or is_whole(p.parent))
    return {path: path.stat().st_ino for path in done}


def contents(home):
    return {path.relative_to(home): path.read_bytes() for path in home.glob("store/v*/*/*")}


@pytest.fixture(scope="module")
def sheet(tmp_path_factory, sample_vocabulary):
    folder = tmp_path_factory.mktemp("experiment")
    rows = ({"text": f"pet {number}", "label": number % 2} for number in range(4096 * SHARDS))
    (folder / "pets.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "templates/pets").mkdir(parents=True)
    (folder / "templates/pets/templates.yaml").write_text(TEMPLATES)
    toml = f'vocabulary = "{sample_vocabulary}"\ntemplates = ["templates"]'
    (folder / "mine.toml").write_text(toml)
    (folder / "mine.csv").write_text("dataset,groups,source\npets,train,pets.jsonl\n")
    return folder / "mine.csv"


@pytest.fixture(scope="module")
def undisturbed(sheet, tmp_path_factory):
    run = Run(sheet, tmp_path_factory.mktemp("home"), workers=1)
    assert run.end() == 0
    assert len(shards(run.home)) == 2 * SHARDS
    return contents(run.home)


@pytest.fixture
def resumes(sheet, tmp_path, undisturbed):
    """Checks that a stopped run left nothing false, and that the next goes on from it."""

    def check():
        finished = shards(tmp_path)
        assert 0 < len(finished) < 2 * SHARDS
        for path in finished:
            assert path.read_bytes() == undisturbed[path.relative_to(tmp_path)]
        for folder in tmp_path.glob("store/v*/*"):
            assert not is_whole(folder) or len(list(folder.glob("*.arrow"))) == SHARDS
        assert Run(sheet, tmp_path, workers=3).end() == 0
        assert contents(tmp_path) == undisturbed
        assert finished.items() <= shards(tmp_path).items()

    return check


def test_killing_the_parent_ends_the_workers(sheet, tmp_path, resumes):
    run = Run(sheet, tmp_path)
    assert len(run.workers_once_under_way()) == 2
    run.process.kill()

    assert run.end() == -signal.SIGKILL
    resumes()


@pytest.mark.slow
def test_a_killed_worker_is_reported(sheet, tmp_path, resumes):
    run = Run(sheet, tmp_path)
    os.kill(run.workers_once_under_way()[0], signal.SIGKILL)

    assert run.end() == 1
    assert "A worker process was killed" in run.err
    resumes()


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_ctrl_c_is_quiet(sheet, tmp_path, resumes, workers):
    # A test run in the background inherits an ignored SIGINT.
    run = Run(
        sheet, tmp_path, workers, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    run.workers_once_under_way()
    os.killpg(run.process.pid, signal.SIGINT)

    assert (run.end(), run.err.strip()) == (130, "")
    resumes()


def test_a_full_disk_is_reported(sheet, tmp_path, undisturbed, resumes):
    run = Run(sheet, tmp_path)
    # Writes now fail part of the way through a shard.
    for worker in run.workers_once_under_way():
        resource.prlimit(worker, resource.RLIMIT_FSIZE, (10_000, 10_000))

    assert run.end() == 1
    assert "Cannot write in" in run.err
    assert not list(tmp_path.rglob("*.partial"))
    resumes()


def test_two_runs_at_once_both_succeed(sheet, tmp_path, undisturbed):
    runs = [Run(sheet, tmp_path), Run(sheet, tmp_path)]

    assert [run.end() for run in runs] == [0, 0]
    assert contents(tmp_path) == undisturbed


@pytest.mark.slow
def test_pruning_refuses_while_a_run_is_at_work(sheet, tmp_path, undisturbed, cli, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path))
    run = Run(sheet, tmp_path)
    run.workers_once_under_way()
    run.process.send_signal(signal.SIGSTOP)
    result = cli("store", "--prune", "--all")
    run.process.send_signal(signal.SIGCONT)

    assert (result.status, run.end()) == (1, 0)
    assert "Another run is at work" in result.err
    assert contents(tmp_path) == undisturbed


@pytest.mark.slow
def test_workers_beside_torch_do_not_run_the_script_again(sheet, tmp_path, undisturbed):
    pytest.importorskip("torch")
    script = tmp_path / "unguarded.py"
    script.write_text("import torch\nfrom promptmix.cli.app import main\nmain()\n")

    assert Run(sheet, tmp_path, python=[script]).end() == 0
    assert contents(tmp_path) == undisturbed


def test_two_broken_sources_are_reported_together(write_experiment, tmp_path):
    rows = [{"text": "pet", "label": 0}]
    sheet = write_experiment(rows={"cats": rows, "dogs": rows, "fish": rows, "mice": rows})
    (tmp_path / "cats/train.jsonl").write_text('{"text": "pet"}\n{"text": \n')
    (tmp_path / "fish/train.jsonl").unlink()
    run = Run(sheet, tmp_path / "home")

    assert run.end() == 1
    assert [task["name"][:4] for task in json.loads(run.out)["tasks"]] == 2 * ["dogs"] + 2 * [
        "mice"
    ]
    cats, fish = run.err.splitlines()
    assert "cats/train.jsonl:2" in cats
    assert "fish" in fish and fish.endswith("[stops 2 tasks]")
