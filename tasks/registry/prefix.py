"""Validates the prefix for an experiment's task names. Imports no framework."""

import re

from ..system.errors import ExperimentError


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"[\w.]*", prefix):
        raise ExperimentError(f"The prefix {prefix!r} may hold only letters, digits, '.' and '_'.")
