import pytest

from promptmix.system.files import atomic_path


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
