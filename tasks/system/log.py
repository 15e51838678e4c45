"""Warnings for the user, all on the logger named `promptmix`."""

import functools
import logging

_logger = logging.getLogger("promptmix")


def warn(message: str) -> None:
    _logger.warning("promptmix: %s", message, stacklevel=2)


@functools.cache
def warn_once(message: str) -> None:
    """Does nothing if this process has given the same warning before."""
    warn(message)


def silence() -> None:
    """For a process whose warnings would repeat those of another."""
    _logger.setLevel(logging.ERROR)
