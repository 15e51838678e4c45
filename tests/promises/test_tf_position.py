"""A `tf.data` iterator that a release saved goes on (see `write_tf_position.py`)."""

import json
import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent
WRITER = runpy.run_path(str(HERE / "write_tf_position.py"))


@pytest.mark.usefixtures("seqio")
@pytest.mark.parametrize(("release", "rate"), [("0.3.0", "t0"), ("0.4.0", "by_dataset")])
def test_an_endless_mixture_goes_on_with_the_same_examples(enter_release, release, rate):
    enter_release(release)
    with Path("tiny.toml").open("a") as toml:
        toml.write(f'rate = "{rate}"\n')
    examples, checkpoint = WRITER["open_iterator"]()
    checkpoint.read("tf_position/saved").assert_consumed()

    expected = json.loads(Path("tf_position/following.json").read_text())
    assert WRITER["following"](examples) == expected
