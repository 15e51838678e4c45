"""URLs and e-mail addresses, which are one token whatever the model says."""

import re
from collections import Counter
from collections.abc import Iterator

# The search takes linear time, since no run of characters is read twice: look-behinds let a match
# start only at the start of a run, and possessive quantifiers never backtrack.
_ATOM = r"[a-z0-9!#$%&'*+/=?^_`{|}~-]"
_DOTTED = rf"(?<!{_ATOM})(?<!{_ATOM}\.){_ATOM}++(?:\.{_ATOM}++)*+"
_QUOTED = r'"(?:[!#-\[\]-~]|\\[ -~]){0,64}+"'
_LABEL = r"[a-z0-9]++(?:-++[a-z0-9]++)*+"
_EMAIL = rf"(?:{_DOTTED}|{_QUOTED})@(?:{_LABEL}(?:\.{_LABEL})++|\[[!-Z^-~]++\])"
_URL_HEAD = r"(?:https?://|www\.)[A-Za-z0-9]++(?:-++[A-Za-z0-9]++)*+\."
_HOST_HEAD = r"(?<![A-Za-z0-9])[A-Za-z0-9]++\.(?:gov|org|edu|net|com|co)\."
_ADDRESS = re.compile(rf'(?P<email>{_EMAIL})|(?:{_URL_HEAD}|{_HOST_HEAD})(?=[^\s"]{{2}})')
# Most paragraphs have none of these, and this search is far quicker.
_HINT = re.compile(r"@|://|www\.|\.(?:gov|org|edu|net|com|co)\.")

_BRACKET_OR_END = re.compile(r'[\s"()\[\]{}<>]')
_OPENERS = {")": "(", "]": "[", "}": "{", ">": "<"}
_TRAILING_PUNCTUATION = ".,;:!?'*([{<…‘’“”«»。，、；：！？）"  # noqa: RUF001
_SHORTEST_TAIL = 2


def find_addresses(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each address, from left to right and without overlap."""
    if not _HINT.search(text):
        return
    position = 0
    while match := _ADDRESS.search(text, position):
        position = match.end()
        if not match["email"]:
            tail = text[position : _tail_end(text, position)].rstrip(_TRAILING_PUNCTUATION)
            if len(tail) < _SHORTEST_TAIL:
                continue
            position += len(tail)
        yield match.start(), position


def _tail_end(text: str, start: int) -> int:
    """Where a URL ends: at whitespace, a double quote, or a bracket that it did not open."""
    unclosed: Counter[str] = Counter()
    for match in _BRACKET_OR_END.finditer(text, start):
        if match[0] in _OPENERS.values():
            unclosed[match[0]] += 1
        elif match[0] in _OPENERS and unclosed[_OPENERS[match[0]]]:
            unclosed[_OPENERS[match[0]]] -= 1
        else:
            return match.start()
    return len(text)
