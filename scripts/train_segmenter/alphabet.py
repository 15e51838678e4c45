"""What a treebank shows about each character: its unit, and whether it forms runs."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import chain, pairwise

from treebank import GoldParagraph, raw_text, token_spans

PAD, SPACE, UNKNOWN, LETTER, DIGIT = range(5)
# Listed even if the treebank lacks them, so that they can be read as their plain look-alikes.
_LATIN_AND_PUNCTUATION = [*range(0x20, 0x7F), *range(0xC0, 0x180), *range(0x2010, 0x2027)]
_LOOK_ALIKES = str.maketrans("‘’‚“”„‐‑‒–—―", "'''\"\"\"------")  # noqa: RUF001
_RARE = 50
_MAX_SPLIT_SHARE = 0.1


@dataclass(frozen=True)
class Alphabet:
    """Each list has one entry for each unit."""

    characters: list[str]
    # Neighbours of one kind form one piece, unless the first of them stands alone.
    kinds: list[int]
    stands_alone: list[bool]
    # The unit that a character is read as, without its case and, if it is rare, its accent.
    folded: list[int]

    @property
    def units(self) -> dict[str, int]:
        return {character: unit for unit, character in enumerate(self.characters)}


def learn_alphabet(paragraphs: list[GoldParagraph]) -> Alphabet:
    counts = Counter(dict.fromkeys(map(chr, _LATIN_AND_PUNCTUATION), 0))
    counts.update(chain.from_iterable(map(raw_text, paragraphs)))
    listed = [character for character, _ in counts.most_common()]
    units = {character: unit for unit, character in enumerate(listed, 2)}

    def fold(character: str) -> int:
        plain = character.lower().translate(_LOOK_ALIKES)
        if counts[plain] < _RARE:
            plain = unicodedata.normalize("NFKD", plain)[0]
        return units.get(plain, units[character])

    def kind(character: str) -> int:
        if unicodedata.category(character)[0] in "LM":
            return LETTER
        if character.isdecimal():
            return DIGIT
        return SPACE if character == " " else DIGIT + fold(character)

    kinds = {character: kind(character) for character in listed}
    joined, split = Counter[str](), Counter[str]()
    for paragraph in paragraphs:
        ends = {end for _, end in token_spans(paragraph)}
        for end, (character, following) in enumerate(pairwise(raw_text(paragraph)), 1):
            if kinds[character] == kinds[following]:
                (split if end in ends else joined)[character] += 1
    # Such as closing brackets, and the letters of a language that is written without spaces.
    alone = [split[c] > _MAX_SPLIT_SHARE * (split[c] + joined[c]) for c in listed]
    return Alphabet(
        characters=["<PAD>", "<UNK>", *listed],
        kinds=[PAD, UNKNOWN, *kinds.values()],
        stands_alone=[False, False, *alone],
        folded=[0, 1, *map(fold, listed)],
    )
