"""The segmenter, as templates and length fitting use it."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...segmenter import Segmenter


@functools.cache
def segmenter() -> "Segmenter":
    from ...segmenter import Segmenter

    return Segmenter()


def sentences(text: object) -> list[str]:
    return segmenter().sentences(str(text))
