"""Flushes a new checkpoint to disk, so that it survives a power cut once older ones are deleted."""

import errno
import os
from pathlib import Path

# These errors mean that the file system does not support the sync, not that it failed.
_UNSUPPORTED = {errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF}


def sync(path: Path) -> None:
    """Flushes a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)
