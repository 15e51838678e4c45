"""The segmenter beside a regular expression and pySBD: F1 and speed on a treebank's raw text.

Usage: segmenter.py [TREEBANK.conllu [MODEL.onnx]]. The default is the dev split of EWT.
"""

import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pysbd
from measure import real_datasets

from promptmix.segmenter import Segmenter

sys.path.append(str(Path(__file__).parents[1]))
from train_segmenter import treebank
from train_segmenter.treebank import Span

REPEATS = 3
REGEX_SENTENCE = re.compile(r"""\S.*?(?:[.!?]["')\]]*(?=\s)|$)""")
REGEX_TOKEN = re.compile(r"\w+(?:['.]\w+)*|\S")
# Each is repeated to the given length, as one paragraph.
AWKWARD_TEXTS = {
    "letters with no space": ("a", 1_000_000),
    "prose": ("It rained all day, so Dr. Lee stayed in. Did you go out? ", 10_000_000),
    "emoji": ("😀🎉 ", 1_000_000),
    "CJK": ("今天下雨了。", 1_000_000),
    "near-addresses": ("a.b@c-", 1_000_000),
    "dotted letters, then @": ("a." * 50_000 + "@", 1_000_000),
}


def timed(work: Callable[[], object], repeats: int = REPEATS) -> float:
    """The least CPU time of several runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def spans(pattern: re.Pattern[str], texts: list[str]) -> list[list[Span]]:
    return [[match.span() for match in pattern.finditer(text)] for text in texts]


def pysbd_spans(texts: list[str]) -> list[list[Span]]:
    splitter = pysbd.Segmenter(language="en", clean=False, char_span=True)
    return [[(s.start, s.start + len(s.sent.rstrip())) for s in splitter.segment(t)] for t in texts]


def compare(segmenter: Segmenter, path: Path) -> None:
    gold = treebank.read_treebank(path)
    texts = [treebank.raw_text(paragraph) for paragraph in gold]
    tokens = [treebank.token_spans(paragraph) for paragraph in gold]
    sentences = [treebank.sentence_spans(paragraph) for paragraph in gold]
    characters = sum(map(len, texts))
    rows = {
        "promptmix": (
            *treebank.scores(gold, segmenter.segment(texts)),
            timed(lambda: segmenter.segment(texts)),
        ),
        "regular expression": (
            treebank.span_f1(tokens, spans(REGEX_TOKEN, texts)),
            treebank.span_f1(sentences, spans(REGEX_SENTENCE, texts)),
            timed(lambda: (spans(REGEX_TOKEN, texts), spans(REGEX_SENTENCE, texts))),
        ),
        "pySBD": (
            None,
            treebank.span_f1(sentences, pysbd_spans(texts)),
            timed(lambda: pysbd_spans(texts)),
        ),
    }
    print(f"{path.name}: {len(texts):,} paragraphs, {characters:,} characters\n")
    print("| Method | Token F1 | Sentence F1 | Characters per CPU-second | Against pySBD |")
    print("|---|---|---|---|---|")
    for name, (token_f1, sentence_f1, seconds) in rows.items():
        token_cell = "no tokens" if token_f1 is None else f"{token_f1:.2f}"
        speed = f"{characters / seconds:,.0f} | {rows['pySBD'][2] / seconds:.1f}x"
        print(f"| {name} | {token_cell} | {sentence_f1:.2f} | {speed} |")


def growth(segmenter: Segmenter) -> None:
    print("\n| One paragraph of | Characters | CPU-seconds | Against a tenth of it |")
    print("|---|---|---|---|")
    for name, (unit, length) in AWKWARD_TEXTS.items():
        text = unit * (length // len(unit))
        tenth, whole = (
            timed(lambda part=part: segmenter.segment([part]), repeats=1)
            for part in (text[: len(text) // 10], text)
        )
        print(f"| {name} | {length:,} | {whole:.1f} | {whole / tenth:.1f}x |", flush=True)


def main(path: str | None = None, model: str | None = None) -> None:
    segmenter = Segmenter(model)
    compare(segmenter, Path(path or real_datasets().parent / "ud/en_ewt-ud-dev.conllu.gz"))
    growth(segmenter)


if __name__ == "__main__":
    main(*sys.argv[1:])
