import errno
import os
import shutil
import stat

import pytest
import torch

from promptmix.system.overwriting import OverwriteError
from promptmix.training.folder import RunFolder

QUICK = ("--save-every", 1, "--eval-every", 0, "--workers", 0)


@pytest.fixture
def folder(tmp_path):
    """A run of two checkpoints, whose files only stand in for a model's."""
    run = RunFolder(tmp_path / "run")
    with run.claimed():
        for step in (1, 2):
            save(run, step)
        yield run


def save(run, step):
    run.new_shards.mkdir()
    (run.new_shards / "__0_0.distcp").write_text(f"shard {step}")
    with run.new_checkpoint(step) as scratch:
        for name in ("model.safetensors", "config.json", "optimizer.pt", "training.json"):
            (scratch / name).write_text(f"{name} {step}")
    finish(run)


def finish(run):
    own = shutil.ignore_patterns("optimizer.pt", "training.json", "checksums.json", "shards")
    run.assemble_latest(lambda *paths: shutil.copytree(*paths, ignore=own, dirs_exist_ok=True))


@pytest.mark.parametrize(
    "name",
    ["model.safetensors", "optimizer.pt", "training.json", "shards/__0_0.distcp", "checksums.json"],
)
def test_a_damaged_checkpoint_is_set_aside_whole(folder, cli, damage, caplog, name):
    for kept in ("damaged-step-000002", "damaged-step-000002-2"):
        damage(path := folder.path / "step-000002" / name)
        content = path.read_bytes()
        assert f"step-000002: damaged\n  step-000002/{name}" in cli("verify", folder.path).out
        assert [cli("verify", each).status for each in folder.checkpoints()] == [0, 1]

        assert folder.latest_sound().name == "step-000001"
        assert f"{path} is damaged" in caplog.text
        assert (folder.path / kept / name).read_bytes() == content
        save(folder, 2)
        assert cli("verify", folder.path).status == 0


def test_the_model_at_the_top_has_its_folders_but_not_the_shards(folder, cli):
    name = "additional_chat_templates/tools.jinja"
    with folder.new_checkpoint(3) as scratch:
        shutil.copytree(folder.path / "step-000002", scratch, dirs_exist_ok=True)
        (scratch / "checksums.json").unlink()
        (scratch / name).parent.mkdir()
        (scratch / name).write_text("tools")
    finish(folder)

    assert (folder.path / name).read_text() == "tools"
    assert not (folder.path / "shards").exists()
    assert cli("verify", folder.path).status == 0


@pytest.mark.parametrize("release", ["0.2.0", "later"])
def test_an_old_checkpoint_is_kept_if_the_user_put_files_in_it(folder, caplog, release):
    save(folder, 3)
    for checkpoint in folder.checkpoints() if release == "0.2.0" else ():
        (checkpoint / "checksums.json").unlink()
        shutil.rmtree(checkpoint / "shards")
    (folder.path / "step-000002/notes.txt").write_text("mine")
    folder.keep_latest(1)

    assert [path.name for path in folder.checkpoints()] == ["step-000002", "step-000003"]
    assert "step-000002 is kept" in caplog.text


def test_a_file_of_the_users_at_the_top_is_not_replaced_by_the_models(folder):
    (folder.path / "README.md").write_text("mine")
    with folder.new_checkpoint(3) as scratch:
        (scratch / "README.md").write_text("a model card")

    with pytest.raises(OverwriteError, match=r"README\.md is not a file that this command wrote"):
        finish(folder)


def test_settings_edited_at_the_top_leave_the_checkpoint_sound(folder):
    (folder.path / "config.json").write_text("mine")

    assert folder.latest_sound().name == "step-000002"


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.ENOSYS])
def test_a_file_system_that_does_not_sync_keeps_its_checkpoints(folder, monkeypatch, code):
    def refuse(descriptor):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", refuse)
    save(folder, 3)

    assert folder.latest_sound().name == "step-000003"


def test_a_failure_to_sync_is_an_error(folder, monkeypatch):
    def fail(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"Input/output error.*step-000003"):
        save(folder, 3)
    assert folder.latest_sound().name == "step-000002"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("model.safetensors", QUICK),
        pytest.param(
            "adapter_model.safetensors", (*QUICK, "--lora-rank", 2), marks=pytest.mark.slow
        ),
    ],
)
def test_damaged_weights_are_refused_and_the_run_makes_them_again(
    train, cli, weights, damage, tmp_path, caplog, name, options
):
    def score(model):
        return cli("eval", "pets_kind_score_eval", "-e", tmp_path / "mine.csv", "--model", model)

    run, top = tmp_path / "run", tmp_path / "run/model.safetensors"
    train("run", 2, *options)
    unbroken = {key: value.clone() for key, value in weights("run").items()}
    damage(run / "step-000002" / name)
    assert f"{name} is damaged" in score(run / "step-000002").err
    assert "Resuming from step 1" in train("run", 2, *options).err
    torch.testing.assert_close(weights("run"), unbroken, rtol=0, atol=0)

    shutil.copy(top, tmp_path / "copy")
    damage((tmp_path / "copy").replace(top))
    for refused in (score(run), train("other", 1, *QUICK, "--model", run)):
        assert refused.status == 1
        assert f"{top} is damaged" in refused.err
    train("run", 2, *options)
    assert f"the model in {run} was damaged or changed, and is restored" in caplog.text
    torch.testing.assert_close(weights("run"), unbroken, rtol=0, atol=0)

    (run / "config.json").write_text((run / "config.json").read_text() + " ")
    assert score(run).status == 0
    assert "config.json was edited or damaged" in caplog.text
