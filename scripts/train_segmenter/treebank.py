"""A CoNLL-U treebank as raw paragraphs with known tokens and sentences, and scores against it."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from promptmix.segmenter import SegmenterError, Sentence

Span = tuple[int, int]
_NEW_PARAGRAPH = re.compile(r"#\s*new(?:par|doc)\b")
_WORD_ID = re.compile(r"(\d{1,9})(?:([-.])(\d{1,9}))?")
_COLUMNS = 10


class GoldToken(NamedTuple):
    """A token as it is written. A multi-word token has the tags of its first word."""

    form: str
    space_after: bool
    multiword: bool
    part_of_speech: str
    relation: str


GoldSentence = list[GoldToken]
GoldParagraph = list[GoldSentence]


def read_treebank(path: Path) -> list[GoldParagraph]:
    """Reads a plain or .gz file. `# newpar` and `# newdoc` start paragraphs."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            paragraphs = _paragraphs(path, lines)
    except (OSError, EOFError, UnicodeDecodeError, zlib.error) as error:
        raise SegmenterError(f"{path}: {error}. Give a CoNLL-U file in UTF-8.") from None
    if not paragraphs:
        raise SegmenterError(f"{path}: there are no sentences. Give a CoNLL-U file.")
    return paragraphs


def _paragraphs(path: Path, lines: Iterable[str]) -> list[GoldParagraph]:
    paragraphs: list[GoldParagraph] = [[]]
    rows: list[list[str]] = []
    for number, line in enumerate(chain(lines, [""]), 1):
        if _NEW_PARAGRAPH.match(line):
            paragraphs.append([])
        elif not line.strip():
            if sentence := list(_tokens(rows)):
                paragraphs[-1].append(sentence)
            rows = []
        elif not line.startswith("#"):
            row = line.rstrip().split("\t")
            if len(row) != _COLUMNS or not _WORD_ID.fullmatch(row[0]) or not row[1].strip():
                raise SegmenterError(
                    f"{path}:{number}: this is not a word of CoNLL-U. "
                    f"Write {_COLUMNS} columns with tabs between them, starting with id and form."
                )
            rows.append(row)
    return [paragraph for paragraph in paragraphs if paragraph]


def _tokens(rows: list[list[str]]) -> Iterator[GoldToken]:
    words = {row[0]: row for row in rows}
    covered = 0
    for row in rows:
        first, _, last = row[0].partition("-")
        if "." not in first and int(first) > covered:  # An id with a dot is an empty node.
            covered = int(last or first)
            word = words.get(first, row)
            space_after = "SpaceAfter=No" not in row[9].split("|")
            yield GoldToken(" ".join(row[1].split()), space_after, bool(last), word[3], word[7])


def raw_text(paragraph: GoldParagraph) -> str:
    return "".join(t.form + " " * t.space_after for t in chain(*paragraph)).rstrip()


def token_spans(paragraph: GoldParagraph) -> list[Span]:
    spans, start = [], 0
    for token in chain(*paragraph):
        spans.append((start, start + len(token.form)))
        start += len(token.form) + token.space_after
    return spans


def sentence_spans(paragraph: GoldParagraph) -> list[Span]:
    tokens, spans, first = token_spans(paragraph), [], 0
    for sentence in paragraph:
        spans.append((tokens[first][0], tokens[first + len(sentence) - 1][1]))
        first += len(sentence)
    return spans


def span_f1(gold: Sequence[Sequence[Span]], found: Sequence[Sequence[Span]]) -> float:
    """A percentage, from spans by paragraph. As in CoNLL 2018, both ends must be right."""
    right = sum(len(set(one) & set(other)) for one, other in zip(gold, found, strict=True))
    return 200 * right / sum(map(len, chain(gold, found)))


def scores(
    gold: Sequence[GoldParagraph], found: Sequence[Sequence[Sentence]]
) -> tuple[float, float]:
    """Token F1 and sentence F1 of what a segmenter found in each paragraph's raw text."""
    tokens = [[(t.start, t.end) for s in sentences for t in s.tokens] for sentences in found]
    sentences = [[(s.start, s.end) for s in sentences] for sentences in found]
    return (
        span_f1([token_spans(paragraph) for paragraph in gold], tokens),
        span_f1([sentence_spans(paragraph) for paragraph in gold], sentences),
    )
