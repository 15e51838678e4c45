"""Remakes data/sample/spiece.model from the sample's rows and templates."""

import csv
import io
import json
import re
import string
from collections.abc import Iterator
from pathlib import Path

import sentencepiece

from promptmix.prompts.library.files import FILE_NAME, read_templates
from promptmix.system.files import atomic_path

SAMPLE = Path(__file__).parents[1] / "data" / "sample"
PIECES = 600
# Rendering repeats a template's wording for every row, so its words deserve pieces of their own.
TEMPLATE_WEIGHT = 10
NOT_WORDING = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\|\|\||\n")


def row_texts(split: str) -> Iterator[str]:
    for path in sorted(SAMPLE.glob(f"*/{split}.*")):
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file):
                yield from (value for value in row.values() if isinstance(value, str))


def template_texts() -> Iterator[str]:
    for path in sorted(SAMPLE.rglob(FILE_NAME)):
        for template in read_templates(path):
            for source in (template.jinja, template.answer_choices or ""):
                yield from filter(str.strip, NOT_WORDING.split(source))


def main() -> None:
    corpus = [*row_texts("train"), *list(template_texts()) * TEMPLATE_WEIGHT]
    # All of ASCII too, so that a template edited to try something out needs no new vocabulary.
    characters = set("".join([*corpus, *row_texts("validation"), string.printable]))
    alphabet = sorted(characters - set(string.whitespace))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus + alphabet),
        model_writer=model,
        vocab_size=PIECES,
        character_coverage=1.0,
        # T5's layout.
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        num_threads=1,  # More would make the scores differ from run to run.
        minloglevel=2,
    )
    with atomic_path(SAMPLE / "spiece.model") as scratch:
        scratch.write_bytes(model.getvalue())
    print(f"Wrote {PIECES} pieces to {SAMPLE / 'spiece.model'}")


if __name__ == "__main__":
    main()
