"""Exact match and word F1 of short answers, each against its best reference."""

import re
import statistics
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import takewhile

from .measurement import Attempts, Measurement, mean
from .words import folded, replace_punctuation, spaced

_Words = Callable[[str], list[str]]
# Exact match and F1 of one answer, from 0 to 1.
_Match = tuple[float, float]

_ARTICLES = re.compile(r"\b(a|an|the)\b")
_DELETE_PUNCTUATION = str.maketrans("", "", string.punctuation)
_SPACE_PUNCTUATION = str.maketrans(dict.fromkeys(string.punctuation + "\u2018\u2019\u00b4", " "))
_SPAN = re.compile(r"start\W*(\d{1,9})\W+end\W*(\d{1,9})", re.IGNORECASE)
# The fewest shared words that count as a common sentence: names alone can share a word or two, as
# "New York" and "New Jersey" do.
_MIN_SHARED_WORDS = 3


def squad(attempts: Attempts) -> Measurement:
    return _averaged(_matches(attempts, _squad_words))


def exact_match(attempts: Attempts) -> Measurement:
    """Super-NaturalInstructions' rule: SQuAD's, but articles count."""
    return {"exact_match": _averaged(_matches(attempts, _plain_words))["em"]}


def trivia_qa(attempts: Attempts) -> Measurement:
    return _averaged(_matches(attempts, _trivia_words))


def coqa_f1(attempts: Attempts) -> Measurement:
    return {"f1": squad(attempts)["f1"]}


def span_squad(attempts: Attempts) -> Measurement:
    """Targets such as `start: 3 end: 5` are compared by position, others as in SQuAD."""
    matches = []
    for position, (references, prediction, english) in enumerate(attempts.texts()):
        spans = list(filter(None, map(_span, references)))
        if not spans:
            matches.append(_match(references, prediction, partial(_squad_words, english)))
        elif guess := _span(prediction):
            matches.append((guess in spans, max(_span_f1(span, guess) for span in spans)))
        else:
            matches.append((0, 0))
            attempts.unparsable.add(position)
    return _averaged(matches)


def record(attempts: Attempts) -> Measurement:
    """Each query counts once, with the answers of all its rows, and only the entity is scored."""
    truths, predictions, english = attempts.truths, attempts.predictions, attempts.english
    queries, groups = [], attempts.groups()
    for group in groups:
        references = {text for i in group for text in truths[i].references}
        rows = [
            _match(references, predictions[i], _entity_words(truths[i].choices, english[i]))
            for i in group
        ]
        exact, f1 = map(statistics.fmean, zip(*rows, strict=True))
        queries.append((exact, f1))
    return _averaged(queries, groups=groups)


def _averaged(matches: Iterable[_Match], groups: list[list[int]] | None = None) -> Measurement:
    exact, f1 = zip(*matches, strict=True)
    return {"em": mean(exact, groups=groups), "f1": mean(f1, groups=groups)}


def _matches(attempts: Attempts, words: Callable[[bool, str], list[str]]) -> list[_Match]:
    return [
        _match(references, prediction, partial(words, english))
        for references, prediction, english in attempts.texts()
    ]


def _match(references: Iterable[str], prediction: str, words: _Words) -> _Match:
    guess = words(prediction)
    # An answer such as "A" or "?" has no words left, and must not equal an empty prediction.
    pairs = [
        (answer, guess) if (answer := words(text)) else ([text.lower()], [prediction.lower()])
        for text in references
    ]
    return any(one == other for one, other in pairs), max(_word_f1(*pair) for pair in pairs)


def _word_f1(answer: list[str], guess: list[str]) -> float:
    return 2 * (Counter(answer) & Counter(guess)).total() / (len(answer) + len(guess))


def _plain_words(english: bool, text: str) -> list[str]:
    if not english:
        text = spaced(replace_punctuation(folded(text), ""))
    return text.lower().translate(_DELETE_PUNCTUATION).split()


def _squad_words(english: bool, text: str) -> list[str]:
    return _ARTICLES.sub(" ", " ".join(_plain_words(english, text))).split()


def _trivia_words(english: bool, text: str) -> list[str]:
    if not english:
        text = spaced(replace_punctuation(folded(text), " "))
    return _ARTICLES.sub(" ", text.lower().translate(_SPACE_PUNCTUATION)).split()


def _entity_words(choices: Sequence[str], english: bool) -> _Words:
    """Drops the sentence that all choices share, which would give a wrong entity a high F1."""
    split = partial(_squad_words, english)
    sentences = [split(choice) for choice in choices]
    if all(sentence == sentences[0] for sentence in sentences):
        return split
    room = max(min(map(len, sentences)) - 1, 0)
    before = _common_start(sentences)[:room]
    after = _common_start([sentence[::-1] for sentence in sentences])[: room - len(before)]
    if len(before) + len(after) < _MIN_SHARED_WORDS:
        return split
    return lambda text: _words_between(before, after, split(text))


def _words_between(before: list[str], after_reversed: list[str], words: list[str]) -> list[str]:
    words = words[len(_common_start([before, words])) :]
    return words[: len(words) - len(_common_start([after_reversed, words[::-1]]))]


def _common_start(sentences: Sequence[list[str]]) -> list[str]:
    columns = zip(*sentences, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def _span(text: str) -> range | None:
    found = _SPAN.fullmatch(text)
    return range(int(found[1]), int(found[2]) + 1) if found else None


def _span_f1(answer: range, guess: range) -> float:
    shared = range(max(answer.start, guess.start), min(answer.stop, guess.stop))
    return 2 * len(shared) / (len(answer) + len(guess))
