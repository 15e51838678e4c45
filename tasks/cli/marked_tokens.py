"""Prints tokens as text. The mark of the loss is in a margin, where no data can imitate it."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.cells import chop_cells
from rich.console import Console

from .output import plain, say

if TYPE_CHECKING:
    from ..examples.preview import Piece

LEGEND = "Lines marked `loss` are trained. ↵ is a line feed, and · a space at an edge."
_MARGINS = {True: "loss > ", False: "     | "}
_SIGNS = {" ": "·", "\t": "\\t"}


def print_pieces(pieces: "Sequence[Piece]") -> None:
    console = Console()
    for piece in pieces:
        margin = _MARGINS[piece.loss]
        for line in _lines(piece.text):
            # A terminal would fold a long line into the margin.
            width = max(1, console.width - len(margin))
            for part in chop_cells(line, width) if console.is_terminal else [line]:
                say(margin + part, "bold green" if piece.loss else "")


def _lines(text: str) -> Iterator[str]:
    for line in re.findall(r".*\n|.+", text):
        body = line.removesuffix("\n")
        start, stop = len(body) - len(body.lstrip()), len(body.rstrip())
        middle = body[start:stop]
        end = _visible(body[start + len(middle) :]) + "↵" * (body != line)
        yield plain(_visible(body[:start]) + middle.replace("\t", _SIGNS["\t"]) + end)


def _visible(whitespace: str) -> str:
    return "".join(_SIGNS.get(each) or ascii(each)[1:-1] for each in whitespace)
