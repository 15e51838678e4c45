import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import promptmix

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_the_tutorial_runs_as_written(cli, tmp_path, monkeypatch):
    text = (ROOT / "docs/tutorial.md").read_text()
    shutil.copytree(ROOT / "data/sample", tmp_path / "data/sample")
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"(?m)^promptmix (.*)", text):
        result = cli(*shlex.split(command))
        assert result.status == 0, (command, result.out, result.err)

    before, after = (
        json.loads(Path(f"mine/{x}/results.json").read_text()) for x in ("before", "after")
    )
    assert before["setup"]["model"] != after["setup"]["model"]
    assert [task["examples"] for task in after["tasks"]] == [12, 12]
    assert "<svg" in Path("mine/report.html").read_text()

    Path("mine/experiment.toml").write_text(re.search(r"(?s)```toml\n(.*?)```", text)[1])
    assert len(promptmix.load("mine/experiment.csv").mixtures["my_train"].tasks) == 313 - 41 + 2
