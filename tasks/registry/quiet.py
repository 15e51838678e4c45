"""Keeps TensorFlow's start-up lines out of a command's output."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_tensorflow_import() -> Iterator[None]:
    """Holds back standard error, and shows it only if the block fails.

    TensorFlow's C++ code logs before it reads any setting, so the descriptor itself is swapped.
    """
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            sys.stderr.flush()
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
