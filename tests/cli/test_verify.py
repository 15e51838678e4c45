"""Damage to exports, caches and stream files: `verify` names it, and the command mends it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

RELEASED = Path(__file__).parents[1] / "promises/stored/0.2.0"
ROWS = [{"text": f"pet {number}", "label": number % 2} for number in range(10)]
# A command with its options, and one of the files that it writes.
OUTPUTS = [
    ("export", "pets_say/train.parquet"),
    ("export --format jsonl", "pets_say/train.jsonl"),
    ("cache", "pets_say/train.tfrecord-00000-of-00001"),
    ("cache", "pets_say/info.train.json"),
    ("cache", "pets_say/stats.train.json"),
]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def write(cli, write_experiment, out):
    sheet = write_experiment(rows={"pets": {"train": ROWS, "test": ROWS[:3]}})
    options = ["-e", sheet, "--out", out, "--workers", 1, "--json"]
    return lambda command: cli(*command.split(), "pets_say", "pets_kind", *options)


@pytest.fixture
def findings(cli):
    """The exit status, and the state of each file that is not ok."""

    def verify(path):
        done = cli("verify", path, "--json")
        files = [file for file in done.json["files"] if file["state"] != "ok"]
        return done.status, {Path(file["path"]).name: file["state"] for file in files}

    return verify


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if ".promptmix.lock" not in str(path))
    return {path: path.read_bytes() for path in files if path.is_file()}


@pytest.mark.parametrize(("command", "file"), OUTPUTS)
def test_a_damaged_file_is_named_and_written_again(
    cli, write, out, findings, damage, command, file
):
    write(command)
    whole = contents(out)
    assert findings(out) == (0, {})
    damage(out / file)

    assert findings(out) == (1, {Path(file).name: "damaged"})
    told = cli("verify", out).out
    assert told.startswith(f"pets_say: damaged\n  {file} (its checksum differs)\n")
    assert f"`promptmix {command.split()[0]}` again" in told
    again = write(command)
    assert f"{out / file} is damaged" in again.err
    rebuilt = [(task["name"], task["split"]) for task in again.json["tasks"] if not task["reused"]]
    assert rebuilt == [("pets_say", "train")]
    assert contents(out) == whole


@pytest.mark.parametrize(("command", "file"), [OUTPUTS[0], OUTPUTS[2]])
def test_a_damaged_split_that_was_not_asked_for_is_removed(
    write, out, findings, damage, command, file
):
    write(command)
    damage(out / file)

    assert "again with --split train" in write(f"{command} --split test").err
    assert not (out / file).exists()
    assert findings(out) == (0, {})


@pytest.mark.parametrize(("command", "file"), [OUTPUTS[0], OUTPUTS[2]])
def test_a_missing_file_fails_and_a_left_over_one_does_not(write, out, findings, command, file):
    write(command)
    stray = (out / file).with_name(Path(file).name.replace("train", "old"))
    shutil.copy(out / file, stray)
    assert findings(out) == (0, {stray.name: "left-over"})

    (out / file).unlink()
    assert findings(out) == (1, {stray.name: "left-over", Path(file).name: "missing"})


@pytest.mark.parametrize("command", ["export", "cache"])
def test_a_task_whose_folder_is_gone_is_named(cli, write, out, command):
    write(command)
    whole = contents(out)
    for number, task in enumerate(["pets_kind", "pets_say"], 1):
        shutil.rmtree(out / task)
        done = cli("verify", out, "--json")
        missing = {file["name"] for file in done.json["files"] if file["state"] == "missing"}
        assert (done.status, len(missing), task in missing) == (1, number, True)

    write(command)
    assert (contents(out), cli("verify", out).status) == (whole, 0)


def test_a_task_can_be_taken_out_of_a_cache_as_verify_says(cli, write, out, findings):
    write("cache")
    shutil.rmtree(out / "pets_say")
    entry = out / ".promptmix-tasks/v1/pets_say"

    assert f"delete {entry})" in cli("verify", out).out
    entry.unlink()
    assert findings(out) == (0, {})


def test_a_changed_number_in_a_caches_record_is_damage(write, out, findings):
    write("cache")
    whole, record = contents(out), out / "pets_say/promptmix.json"
    record.write_text(record.read_text().replace('"rows": 10', '"rows": 90'))

    assert findings(out) == (1, {"promptmix.json": "damaged"})
    assert f"{record} is damaged" in write("cache").err
    assert contents(out) == whole


def test_an_export_with_a_damaged_manifest_is_not_taken_for_something_else(write, out, findings):
    write("export")
    (out / "promptmix.json").write_bytes(bytes(100))

    assert findings(out) == (1, {"promptmix.json": "damaged"})


def test_a_changed_number_in_an_exports_manifest_is_damage(write, out, findings):
    write("export")
    manifest = out / "promptmix.json"
    manifest.write_text(manifest.read_text().replace('"examples": 10', '"examples": 90'))

    assert findings(out) == (1, {"promptmix.json": "damaged"})
    assert f"{manifest} is damaged" in write("export").err


def test_an_exports_card_may_be_edited_but_not_gone(write, out, findings):
    write("export")
    card = out / "README.md"
    whole = card.read_bytes()
    card.write_bytes(whole + b"Mine.")
    assert findings(out) == (0, {"README.md": "unverified"})

    card.unlink()
    assert findings(out) == (1, {"README.md": "missing"})


@pytest.mark.parametrize("name", ["mix.jsonl", "mix.parquet"])
def test_a_stream_file(cli, write_experiment, tmp_path, findings, damage, name):
    path, sheet = tmp_path / name, write_experiment()
    for count in (5, 6):
        cli("stream", "train", "-e", sheet, "--examples", count, "--out", path)
        assert findings(path) == (0, {})
        damage(path)
        assert findings(path) == (1, {name: "damaged"})
    path.unlink()
    assert findings(path) == (1, {name: "missing"})


@pytest.mark.parametrize("name", ["export", "cache", "stream.jsonl", "stream.parquet", "run"])
def test_what_0_2_0_wrote_is_unverified(findings, name):
    status, states = findings(RELEASED / name)

    assert (status, set(states.values())) == (0, {"unverified"})
    assert not [file for file in states if "tfrecord" in file or file == "optimizer.pt"]


@pytest.mark.parametrize(
    "file",
    ["cache/claims_follows/validation.tfrecord-00000-of-00001", "run/step-000002/optimizer.pt"],
)
def test_a_formats_own_checksums_serve_for_0_2_0(tmp_path, findings, damage, file):
    top = Path(file).parts[0]
    shutil.copytree(RELEASED / top, tmp_path / top)
    damage(tmp_path / file, at=100)

    status, states = findings(tmp_path / top)
    assert (status, states[Path(file).name]) == (1, "damaged")


def test_without_a_path_the_home_is_verified(cli, write, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    cli("prepare", "pets_say", "-e", tmp_path / "mine.csv")
    assert cli("verify").status == 0
    damage(min(tmp_path.glob("home/store/*/*/*.arrow")))

    done = cli("verify", "--json")
    assert (done.status, done.json["kind"], done.json["counts"]["damaged"]) == (1, "home", 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pets", "is not an export"),
        ("pets/train.jsonl", "is not an export"),
        ("no", "There is no"),
        (RELEASED / "home", "run: PROMPTMIX_HOME="),
    ],
)
def test_any_other_path_is_refused(cli, write_experiment, tmp_path, name, message):
    write_experiment()
    done = cli("verify", tmp_path / name)

    assert done.status == 1
    assert message in done.err


@pytest.mark.slow
def test_it_imports_no_framework():
    command = [sys.executable, "-X", "importtime", "-m", "promptmix", "verify", RELEASED / "run"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}

    assert "promptmix.system.verifying" in imported
    assert not imported & {"torch", "tensorflow", "transformers"}
