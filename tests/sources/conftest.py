import pytest

from promptmix.sources import describe_source


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def rows_of(tmp_path):
    """Saves `content` under `name`, and opens it with the given source keys."""

    def rows_of(name, content, dataset="mine", subset=None, **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return describe_source(dataset, subset, name, tmp_path, keys).open("train")

    return rows_of
