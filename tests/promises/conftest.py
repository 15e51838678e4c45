import json
import os
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def pinned(request):
    """The value that a release gave, from `pinned/<test file's subject>.json`.

    To pin a new name, run its test on the released code with PROMPTMIX_PIN=1. That adds `value`
    under a name that has none, and never replaces one.
    """
    path = HERE / "pinned" / f"{request.path.stem.removeprefix('test_')}.json"

    def look_up(name, value):
        values = json.loads(path.read_text())
        if name not in values and os.environ.get("PROMPTMIX_PIN") == "1":
            values[name] = value
            lines = (f" {json.dumps(key)}: {json.dumps(item)}" for key, item in values.items())
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        return values[name]

    return look_up


@pytest.fixture
def enter_release(tmp_path, monkeypatch):
    """Works in a copy of what a release stored, with its PROMPTMIX_HOME."""

    def enter(version):
        folder = shutil.copytree(HERE / "stored" / version, tmp_path / "stored")
        monkeypatch.setenv("PROMPTMIX_HOME", str(folder / "home"))
        monkeypatch.chdir(folder)
        return folder

    return enter
