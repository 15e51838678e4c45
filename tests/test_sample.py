"""The bundled sample keeps what its README and its sheet say of it."""

import csv
import json
from collections import Counter

import pytest
import sentencepiece

from promptmix.prompts.library import TemplateLibrary
from promptmix.system.settings import packaged_data

SAMPLE = packaged_data() / "sample"
SHEET = {
    row["dataset"]: row
    for row in csv.DictReader((SAMPLE / "sample.csv").read_text(encoding="utf-8").splitlines())
}
SPLITS = ("train", "validation")


def rows(dataset, split):
    (path,) = (SAMPLE / dataset).glob(f"{split}.*")
    lines = path.read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))


@pytest.mark.parametrize("dataset", SHEET)
def test_the_sheet_has_the_true_size_and_no_text_is_in_two_rows(dataset):
    train, validation = (rows(dataset, split) for split in SPLITS)
    texts = [row.get("text") or row.get("context") or row["premise"] for row in train + validation]

    assert len(train) == int(SHEET[dataset]["train_size"])
    assert len(set(texts)) == len(texts)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(
    ("dataset", "column", "classes"),
    [("reviews", "label", 2), ("tickets", "topic", 4), ("claims", "label", 2)],
)
def test_labels_are_balanced(dataset, column, classes, split):
    counts = Counter(row[column] for row in rows(dataset, split))

    assert list(counts.values()) == [counts.total() / classes] * classes


@pytest.mark.parametrize("dataset", SHEET)
def test_the_vocabulary_has_t5s_layout_and_every_character(dataset):
    model = sentencepiece.SentencePieceProcessor(str(SAMPLE / "spiece.model"))
    texts = [str(cell) for split in SPLITS for row in rows(dataset, split) for cell in row.values()]
    for template in TemplateLibrary(["templates"], SAMPLE).templates(dataset):
        texts += [template.jinja, template.answer_choices or ""]

    assert (model.pad_id(), model.eos_id(), model.unk_id(), model.bos_id()) == (0, 1, 2, -1)
    assert [text for text in texts if model.unk_id() in model.encode(text)] == []
