"""Warnings for the user, all on the logger named `promptmix`."""

import functools
import logging
import re

_logger = logging.getLogger("promptmix")
# With those that reorder the text around them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(value: object) -> str:
    """Text for a terminal or a page, with control characters shown as their escapes."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(value))


def warn(message: str) -> None:
    _logger.warning("promptmix: %s", plain(message), stacklevel=2)


@functools.cache
def warn_once(message: str) -> None:
    """Does nothing if this process has given the same warning before."""
    warn(message)


def silence() -> None:
    """For a process whose warnings would repeat those of another."""
    _logger.setLevel(logging.ERROR)
