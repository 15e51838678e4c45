import pytest

from promptmix.sources import describe_source
from promptmix.system.errors import SourceError


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(5)))
    cell = "train=a.jsonl;test=a.jsonl"
    return lambda **counts: describe_source("d", None, cell, tmp_path, {"first_rows": counts})


def test_a_split_ends_after_its_first_rows(source):
    short = source(test=2)
    assert (short.size("train"), short.size("test")) == (5, 2)
    assert short.open("test").read(0, 9)["n"].to_pylist() == [0, 1]
    with pytest.raises(IndexError):
        short.open("test").take([2])


def test_only_a_split_that_is_cut_gets_a_new_fingerprint(source):
    whole, two, three, nine = (source(test=n).open("test").fingerprint for n in (5, 2, 3, 9))
    assert source().open("test").fingerprint == whole == nine
    assert len({whole, two, three}) == 3


def test_a_misspelt_split_is_an_error(source):
    with pytest.raises(SourceError, match="first_rows names the split 'tset'"):
        source(tset=2).open("test")


def test_one_count_serves_all_splits(tmp_path, source):
    cell = "train=a.jsonl;test=a.jsonl"
    short = describe_source("d", None, cell, tmp_path, {"first_rows": 2})
    assert (short.size("train"), len(short.open("test"))) == (2, 2)
