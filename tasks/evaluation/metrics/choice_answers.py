"""Final answers that name one of the choices, by its text or its mark."""

import re
from collections.abc import Sequence

from .final_answers import plain, stated

# A name is a whole word or number, and no part of "U.S.A.". One that is denied does not count.
_BEFORE = r"(?<![A-Za-z\d-])(?<!\d[.,])(?<![A-Z]\.)"
_AFTER = r"(?![A-Za-z\d]|[.,]\d|\.[A-Z]\b)(?![)*]* is (?:not|wrong|incorrect)\b)"
_DENIAL = re.compile(r"(?:[Nn]ot|n't|thing but|except)(?: be)? [(*]*\Z")
# Before a word, "I", "no" and a sentence's first "A" are words too, unless it speaks of them.
_AS_WORD = (
    r"(?!(?:(?<![a-z] )A|I|[Nn]o)(?:'| (?!(?:is|or|and|as|because|since|seems|would)\b)[^\W_]))"
)
_DOUBT = re.compile(r"(?i).*\b(?:or|maybe|wait|actually)\b")
_CONCLUSION = re.compile(r"(?:\n\n|\b(?:So|Thus|Hence|Therefore),? )(.{1,99})\Z")
_CLAUSE_END = re.compile(r"[.,;:)!]\s|\n| (?:or|and) ")


def named_choice(text: str, *namings: Sequence[str]) -> int | None:
    """The position of the only choice that `text` names.

    Each naming, such as the marks, has a name for each choice. If two share a name, the first wins.
    """
    names = [each for naming in namings for each in enumerate(naming)]
    exact = {plain(name): at for at, name in reversed(names)}
    # The longest first, so that "not entailment" does not name "entailment" too.
    names = sorted((each for each in names if plain(each[1])), key=lambda each: -len(each[1]))
    either = "|".join(f"({_mention(name)})" for _, name in names) or "(?!)"
    mentions = re.compile(f"{_BEFORE}(?:{either}){_AFTER}")
    if plain(text) in exact:
        return exact[plain(text)]
    for part in (*stated(text), text):
        for alone in map(plain, (part, *_CONCLUSION.findall(part))):
            if alone in exact:
                return exact[alone]
        # As in "Yes, there is no doubt": the answer stands alone, and the rest explains it.
        first, *later = (exact.get(plain(clause)) for clause in _CLAUSE_END.split(part))
        if first is not None and {*later} <= {first, None} and not _DOUBT.match(part):
            return first
        named = {
            names[(found.lastindex or 0) - 1][0]
            for found in mentions.finditer(part)
            if not _DENIAL.search(part, max(0, found.start() - 12), found.start())
        }
        if named:
            return named.pop() if len(named) == 1 else None
    return None


def _mention(name: str) -> str:
    letters = re.escape(name.rstrip("."))
    if len(name) == 1:
        return rf"{_AS_WORD}{letters}|(?i:\({letters}\)|option {letters})"
    return f"{_AS_WORD * (plain(name) == 'no')}(?i:{letters})"
