"""Patterns for meaningful whitespace: indentation, tabs between cells, and line breaks.

A stray tab, the paragraphs of an input and a template's own line breaks do not count.
"""

from collections.abc import Iterator

from ..vocabulary import Tokenizer

# An indented line that follows a line of text.
_INDENTED = r"\S[ \t\r]*\n(?:\t| [ \t])[ \t]{0,30}\S"
_TABLE_CELL = r"\S\t+[^\t\n]{1,40}\t+\S"
_ANY_BREAK = r"\S\s*\n\s*[^\s.]"
# A short line, as in lists, verse and dialogue, that ends in a word or lies between two others.
_STRUCTURAL_BREAK = r"(?m:^)[^\n]{0,40}[\pL\pN]\r?\n[\pL\pN*-]|\S\r?\n[^\n]{0,60}\S\r?\n\S"

# For each kind, two texts that differ only in it. A vocabulary loses it if they encode alike.
KINDS = {
    "indentation": ("a\n    b", "a\nb"),
    "tabs": ("a\tb", "a b"),
    "line breaks": ("a\nb", "a b"),
}


def lost_whitespace(encoder: Tokenizer, side: str) -> Iterator[tuple[str, str]]:
    """The kinds that `encoder` drops, each with its pattern.

    In targets every line break counts, since the model could never write it.
    """
    breaks = _ANY_BREAK if side == "targets" else _STRUCTURAL_BREAK
    for (kind, texts), pattern in zip(KINDS.items(), (_INDENTED, _TABLE_CELL, breaks), strict=True):
        if encoder.encode(texts[0]) == encoder.encode(texts[1]):
            yield kind, pattern
