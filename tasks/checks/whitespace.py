"""The whitespace that has a meaning, as opposed to a stray tab or the paragraphs of prose."""

from collections.abc import Iterator

from ..vocabulary import Tokenizer

# A line that starts further in than the text of one before.
_INDENTED = r"\S[ \t\r]*\n(?:\t| [ \t])[ \t]{0,30}\S"
_TABLE_CELL = r"\S\t+[^\t\n]{1,40}\t+\S"
_ANY_BREAK = r"\S\s*\n\s*[^\s.]"
# A short line, as in lists, verse and dialogue, that ends in a word or lies between two others.
_STRUCTURAL_BREAK = r"(?m:^)[^\n]{0,40}[\pL\pN]\r?\n[\pL\pN*-]|\S\r?\n[^\n]{0,60}\S\r?\n\S"

# Each kind with two texts that differ in it alone.
KINDS = {
    "indentation": ("a\n    b", "a\nb"),
    "tabs": ("a\tb", "a b"),
    "line breaks": ("a\nb", "a b"),
}


def lost_whitespace(encoder: Tokenizer, side: str) -> Iterator[tuple[str, str]]:
    """The kinds that `encoder` drops, each with its pattern. A model can write no lost break."""
    breaks = _ANY_BREAK if side == "targets" else _STRUCTURAL_BREAK
    for (kind, texts), pattern in zip(KINDS.items(), (_INDENTED, _TABLE_CELL, breaks), strict=True):
        if encoder.encode(texts[0]) == encoder.encode(texts[1]):
            yield kind, pattern
