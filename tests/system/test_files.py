import signal
import subprocess
import sys
import time

import pytest

from promptmix.system.files import PARTIAL_FILES, atomic_path


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as scratch:
        scratch.write_text("new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("target", "kind", "named"),
    [("folder", IsADirectoryError, "folder"), ("file/below", NotADirectoryError, "file")],
)
def test_an_error_names_what_is_in_the_way(tmp_path, target, kind, named):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(kind) as error, atomic_path(tmp_path / target) as scratch:
        scratch.touch()
    assert error.value.filename == str(tmp_path / named)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_stream_that_is_ended_leaves_no_partial_file_for_good(tmp_path, ending):
    (out := tmp_path / "out").mkdir()
    command = [sys.executable, "-m", "promptmix", "stream", "reviews_is_positive", "-e", "sample"]
    command += ["--out", str(out / "rows.jsonl"), "--examples"]
    with subprocess.Popen([*command, str(10**9)]) as run:
        while not list(out.glob(PARTIAL_FILES)) and run.poll() is None:
            time.sleep(0.02)
        run.send_signal(ending)
    assert len(list(out.iterdir())) == (ending == signal.SIGKILL)

    subprocess.run([*command, "3"], check=True)
    assert not list(out.glob(PARTIAL_FILES))
