"""The types of commands' options. A command checks its options against them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

Names = str | Sequence[str]
PathLike = str | os.PathLike[str]
Positive = Annotated[int, msgspec.Meta(ge=1)]
NonNegative = Annotated[int, msgspec.Meta(ge=0)]
Pair = Annotated[list[Positive], msgspec.Meta(min_length=2, max_length=2)]


def listed(names: Names | None) -> list[str]:
    if names is None:
        return []
    # `select_tasks` explains an experiment that is given in place of the names.
    return (
        [names] if isinstance(names, str | dict) or not isinstance(names, Iterable) else list(names)
    )


def paths_of(given: PathLike | Sequence[PathLike]) -> list[Path]:
    """One or several, each with its ~ expanded. Path's own method raises on ~nobody."""
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return list(map(Path, map(os.path.expanduser, listed)))
