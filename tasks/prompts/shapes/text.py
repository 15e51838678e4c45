"""Plain text, as a prefix and the rest, which together are the text again."""

import re
import zlib

from .messages import Row
from .turns import MalformedError, text_of

_WORD_END = re.compile(r"\S(?=\s+\S)")


def read_text(row: Row) -> tuple[str, str]:
    """The prefix ends after any word but the last, as the text's checksum picks it."""
    text = text_of(row["text"])
    ends = [word.end() for word in _WORD_END.finditer(text)]
    # A text without spaces, such as Chinese, is split between any two characters.
    places = ends or range(len(text) - len(text.lstrip()) + 1, len(text.rstrip()))
    if not places:
        raise MalformedError("no_target")
    end = places[zlib.crc32(text.encode()) % len(places)]
    return text[:end], text[end:]
