"""The types of commands' options. A command checks its options against them."""

import os
from collections.abc import Sequence
from typing import Annotated

import msgspec

Names = str | Sequence[str]
PathLike = str | os.PathLike[str]
Positive = Annotated[int, msgspec.Meta(ge=1)]
NonNegative = Annotated[int, msgspec.Meta(ge=0)]
Pair = Annotated[list[Positive], msgspec.Meta(min_length=2, max_length=2)]


def listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
