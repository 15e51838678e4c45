"""Prints tokens as text. The loss is marked in a margin, so that no data can imitate the mark."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len, chop_cells

from ..system.log import plain
from .output import say_verbatim, screen_width

if TYPE_CHECKING:
    from ..examples.kinds.base import Piece

LEGEND = "Lines marked `loss` are trained. ↵ is a line feed, and · a space at a line's edge."
_MARGINS = {True: "loss > ", False: "     | "}
_SIGNS = {" ": "·", "\t": "\\t"}


def print_pieces(pieces: "Sequence[Piece]") -> None:
    width = screen_width()
    for piece in pieces:
        margin = _MARGINS[piece.loss]
        for line in _lines(piece.text):
            # A terminal would fold a long line into the margin.
            for part in _folded(line, width - len(margin)) if width else [line]:
                say_verbatim(margin + part, "bold green" if piece.loss else "")


def _folded(line: str, width: int) -> Iterator[str]:
    """Breaks after a space, which is then shown, or inside a word too long for a line."""
    width, part = max(1, width), ""
    for word in re.findall(r"[^ ]* |[^ ]+", line):
        for chunk in chop_cells(word, width):
            if part and cell_len(part + chunk) > width:
                yield re.sub(" $", _SIGNS[" "], part)
                part = ""
            part += chunk
    yield part


def _lines(text: str) -> Iterator[str]:
    for line in re.findall(r".*\n|.+", text):
        body = line.removesuffix("\n")
        start, stop = len(body) - len(body.lstrip()), len(body.rstrip())
        middle = body[start:stop]
        end = _visible(body[start + len(middle) :]) + "↵" * (body != line)
        yield plain(_visible(body[:start]) + middle.replace("\t", _SIGNS["\t"]) + end)


def _visible(whitespace: str) -> str:
    return "".join(_SIGNS.get(each) or ascii(each)[1:-1] for each in whitespace)
