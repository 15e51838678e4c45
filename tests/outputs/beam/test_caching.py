import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

from promptmix.system.errors import StoreError

from ...examples.chat_models import STOCK, turn

PROCESSES = "--direct_num_workers=2,--direct_running_mode=multi_processing"
URL = "vault://bucket/cache"
ROWS = [{"text": f"pet {number}", "label": number % 2} for number in range(9000)]
# Small files, so that a split has several, each of which reads every shard.
LAUNCH = """
from promptmix.outputs import seqio_cache
seqio_cache.FILE_BYTES = 2**20
from promptmix.cli.app import main
main()
"""


def cached(folder):
    files = (path for path in folder.glob("[!.]*/*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def cluster(tmp_path, write_experiment, sample_vocabulary):
    """Runs `cache` in a launcher whose home, scratch files and vocabulary no worker may open."""
    pytest.importorskip("apache_beam")
    launcher, workers, vault = (tmp_path / name for name in ("launcher", "workers", "objects"))
    for folder in (launcher, workers, vault):
        folder.mkdir()
    shutil.copy(sample_vocabulary, launcher)
    rows = {"cats": {"train": ROWS, "test": ROWS[:5]}, "dogs": ROWS[:7], "fish": ROWS[:3]}
    sheet = write_experiment(rows=rows, toml='vocabulary = "launcher/spiece.model"')
    # Every Python process imports this at its start, Beam's workers included.
    (tmp_path / "site").mkdir()
    shutil.copy(Path(__file__).with_name("vault.py"), tmp_path / "site/sitecustomize.py")
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path / "site"),
        "PROMPTMIX_HOME": str(launcher / "home"),
        "TMPDIR": str(launcher),
        "VAULT": str(vault),
        "LAUNCHER_DISK": str(launcher),
        "WORKER_DISKS": str(workers),
    }

    class Cluster:
        def cache(self, *options, **variables):
            command = [sys.executable, "-c", LAUNCH, "cache", "*", "-e", sheet, "--json", *options]
            return subprocess.run(
                command,
                env=environment | variables,
                cwd=launcher,
                capture_output=True,
                text=True,
                timeout=300,
            )

        def objects(self, pattern="*"):
            return {unquote(p.name).removeprefix(f"{URL}/"): p for p in vault.glob(pattern)}

        def cached(self):
            return {name: p.read_bytes() for name, p in self.objects().items() if name[0] != "."}

        def times(self, pattern="*"):
            return {name: path.stat().st_mtime_ns for name, path in self.objects(pattern).items()}

    return Cluster()


@pytest.mark.slow
def test_workers_that_share_only_the_url_write_what_one_machine_does(cluster, tmp_path):
    remote = cluster.cache("--out", URL, "--beam", PROCESSES)
    assert remote.returncode == 0, remote.stderr
    assert len([disk for disk in (tmp_path / "workers").iterdir() if (disk / "rows").exists()]) == 2
    assert not list(tmp_path.glob("launcher/home/store/**/*.arrow"))

    local = cluster.cache("--out", tmp_path / "local")
    assert remote.stdout == local.stdout
    assert cluster.cached() == cached(tmp_path / "local")
    assert len(cluster.objects("*cats_kind%2Ftrain.tfrecord*")) > 1

    before = cluster.times()
    again = cluster.cache("--out", URL, "--beam", "--runner=NeverStarted")
    assert all(task["reused"] for task in json.loads(again.stdout)["tasks"])
    assert cluster.times() == before


@pytest.mark.slow
def test_workers_get_a_models_tokenizer_from_the_launcher(cluster, tiny_chat, tmp_path):
    model = ["--model", shutil.copytree(tiny_chat, tmp_path / "launcher/model"), "--split", "test"]
    remote = cluster.cache("--out", URL, "--beam", PROCESSES, *model)
    assert remote.returncode == 0, remote.stderr

    assert remote.stdout == cluster.cache("--out", tmp_path / "local", *model).stdout
    assert cluster.cached() == cached(tmp_path / "local") != {}


@pytest.mark.slow
def test_workers_get_the_chat_template_and_write_every_part(cluster, tiny_chat, tmp_path):
    (tmp_path / "launcher/own.jinja").write_text(STOCK["qwen3"])
    turns = [turn("user", "Why?"), turn("assistant", "So.", reasoning_content="Hm.")]
    (tmp_path / "cats/test.jsonl").write_text(json.dumps({"messages": turns * 2}))
    shutil.rmtree(tmp_path / "templates/cats")
    [toml] = tmp_path.glob("*.toml")
    toml.write_text(
        f'chat_template = "launcher/own.jinja"\n{toml.read_text()}\n'
        '[datasets.cats]\nshape = "messages"'
    )
    model = ["--model", tiny_chat, "--split", "test"]
    remote = cluster.cache("--out", URL, "--beam", PROCESSES, *model)
    assert remote.returncode == 0, remote.stderr

    assert json.loads(remote.stdout)["tasks"][0]["examples"] == 2
    assert remote.stdout == cluster.cache("--out", tmp_path / "local", *model).stdout
    assert cluster.cached() == cached(tmp_path / "local") != {}


@pytest.mark.slow
def test_broken_sources_and_templates_are_reported_as_on_one_machine(cluster, tmp_path):
    (tmp_path / "dogs/train.jsonl").write_text('{"text": \n')
    (tmp_path / "fish/train.jsonl").unlink()
    (tmp_path / "cats/test.jsonl").write_text('{"text": "pet", "label": 7}\n')
    (tmp_path / "templates/cats/templates.yaml").write_text(
        'templates: [{name: a, jinja: "a ||| {{ (1 // (7 - label)) }}"}, {name: b, jinja: a ||| b}]'
    )
    remote = cluster.cache("--out", URL, "--beam", PROCESSES)
    local = cluster.cache("--out", tmp_path / "local")

    errors = [line for line in remote.stderr.splitlines() if line.startswith("error: ")]
    assert (remote.returncode, remote.stdout, len(errors)) == (1, local.stdout, 3)
    assert errors == local.stderr.splitlines()[-3:]
    assert cluster.cached() == cached(tmp_path / "local")
    assert list(cluster.objects("*COMPLETED")) == ["cats_b/COMPLETED"]


@pytest.mark.slow
def test_a_failed_run_goes_on_from_its_staged_shards(cluster, tmp_path):
    failed = cluster.cache("--out", URL, "--beam", "", VAULT_REFUSES="cats_kind/train.tfrecord")
    assert failed.returncode == 1
    assert "quota exceeded" in failed.stderr.splitlines()[-1]
    assert "Traceback" not in failed.stderr
    assert "cats_kind/COMPLETED" not in cluster.objects()

    for path in (damaged := cluster.objects("*000000006000.arrow")).values():
        path.write_bytes(bytes(path.stat().st_size))
    before = cluster.times("*.arrow")
    again = cluster.cache("--out", URL, "--beam", "", VAULT_REFUSES="cats_kind/train.tfrecord")
    (name,) = dict(cluster.times("*.arrow").items() - before.items())
    assert name in damaged
    assert f"{name} is damaged" in again.stderr
    assert cluster.cache("--out", URL, "--beam", "").returncode == 0
    assert name not in cluster.objects()

    cluster.cache("--out", tmp_path / "local")
    assert cluster.cached() == cached(tmp_path / "local")


@pytest.mark.slow
def test_threads_writing_to_a_folder_do_not_mix_their_draws(cluster, tmp_path):
    (tmp_path / "templates/cats/templates.yaml").write_text(
        'templates: [{name: a, jinja: "{{ range(99) | list | choice }} ||| b"}]'
    )
    threads = "--direct_num_workers 3 --direct_running_mode multi_threading"

    assert cluster.cache("--out", "relative", "--beam", threads).returncode == 0
    cluster.cache("--out", tmp_path / "local")
    assert cached(tmp_path / "launcher/relative") == cached(tmp_path / "local") != {}


@pytest.mark.slow
def test_a_run_prints_none_of_beams_log(tmp_path):
    pytest.importorskip("apache_beam")
    # Not on the cluster, whose processes import Beam before the command starts.
    command = [sys.executable, "-m", "promptmix", "cache", "reviews_buyer_mood", "-e", "sample"]
    options = ["--out", tmp_path, "--beam", "--direct_num_workers=1"]

    run = subprocess.run([*command, *options], capture_output=True, text=True, check=True)
    assert "WARNING:" not in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("nowhere://cache", "", "Beam has no file system"),
        ("a[1]", "", "as patterns"),
        ("out", "--runner=Flunk", "Flunk"),
    ],
)
def test_a_wrong_place_or_runner_is_explained(cluster, out, options, message):
    result = cluster.cache("--out", out, "--beam", options)

    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_options_are_separated_by_commas_or_spaces():
    parse = pytest.importorskip("promptmix.outputs.beam.pipeline").parse_options

    for text in ("--job_name='a,b c',--num_workers=2", "--job_name 'a,b c', --num_workers 2"):
        options = parse(text).get_all_options(drop_default=True)
        assert options == {"job_name": "a,b c", "num_workers": 2, "runner": "FnApiRunner"}
    for text in ("--job_name='a", "DataflowRunner"):
        with pytest.raises(StoreError):
            parse(text)


def test_without_beam_the_install_command_is_given(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    result = cli("cache", "*", "-e", "sample", "--out", tmp_path, "--beam", "")

    assert result.status == 1
    assert result.err.endswith("pip install '.[beam]'\n")


def test_workers_are_not_set_twice(cli, tmp_path):
    assert cli("cache", "*", "--out", tmp_path, "--beam", "", "--workers", 2).status == 2
