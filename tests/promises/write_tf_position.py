"""Saves a `tf.data` iterator over an endless seqio mixture. Run it with a release:

python tests/promises/write_tf_position.py tests/promises/stored/VERSION
"""

import json
import os
import sys
import tempfile
from itertools import islice
from pathlib import Path

import promptmix

# Near the end of the first table of examples, which the saved iterator holds.
POSITION = 1000


def open_iterator():
    """Over the current folder's experiment."""
    import seqio
    import tensorflow as tf

    promptmix.register("tiny.csv")
    mixture = seqio.get_mixture_or_task("train")
    examples = iter(mixture.get_dataset({"inputs": 1024, "targets": 8}, seed=1))
    return examples, tf.train.Checkpoint(examples=examples)


def following(examples):
    """Enough to reach the next table."""
    return [int(example["inputs"].numpy().sum()) for example in islice(examples, 100)]


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as home:
        os.environ["PROMPTMIX_HOME"] = home
        examples, checkpoint = open_iterator()
        list(islice(examples, POSITION))
        checkpoint.write("tf_position/saved")
        Path("tf_position/following.json").write_text(json.dumps(following(examples)) + "\n")
