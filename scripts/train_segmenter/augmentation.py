"""New paragraphs for each epoch, with the slips of informal writing."""

import random
from collections.abc import Iterator

from treebank import GoldParagraph, GoldSentence

_MAX_SENTENCES = 6
_INSERT_SENTENCE = 0.15
_DROP_FINAL_MARK = 0.07
_DROP_FINAL_SPACE = 0.02
_LOWER_PARAGRAPH = 0.08
_UPPER_PARAGRAPH = 0.01


def augment(paragraphs: list[GoldParagraph], rng: random.Random) -> Iterator[GoldParagraph]:
    sentences = [sentence for paragraph in paragraphs for sentence in paragraph]
    for paragraph in paragraphs:
        start = 0
        while start < len(paragraph):
            size = rng.randint(2, _MAX_SENTENCES)
            part = []
            for sentence in paragraph[start : start + size]:
                if rng.random() < _INSERT_SENTENCE:
                    part.append(_vary_end(rng.choice(sentences), rng))
                part.append(_vary_end(sentence, rng))
            yield _vary_case(part, rng)
            start += size


def _vary_end(sentence: GoldSentence, rng: random.Random) -> GoldSentence:
    *words, last = sentence
    if words and last.part_of_speech == "PUNCT":
        if rng.random() < _DROP_FINAL_MARK:
            return [*words[:-1], words[-1]._replace(space_after=last.space_after)]
        if rng.random() < _DROP_FINAL_SPACE:
            return [*words, last._replace(space_after=False)]
    return sentence


def _vary_case(paragraph: GoldParagraph, rng: random.Random) -> GoldParagraph:
    draw = rng.random()
    if draw >= _LOWER_PARAGRAPH + _UPPER_PARAGRAPH:
        return paragraph
    change = str.lower if draw < _LOWER_PARAGRAPH else str.upper
    return [[t._replace(form=change(t.form)) for t in sentence] for sentence in paragraph]
