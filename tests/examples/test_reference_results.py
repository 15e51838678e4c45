"""Every task of D4 on the real rows, against the reference's digests and P3's counts."""

import hashlib
import json
from collections import defaultdict

import pytest

from promptmix.examples.lazy import LazySplit
from promptmix.vocabulary import VocabularySpec

# The everyday run leaves the larger splits to the slow one.
LARGE = 100


def digest(items):
    lines = "".join(json.dumps(item) + "\n" for item in items)
    return hashlib.sha256(lines.encode()).hexdigest()[:16]


def describe(table):
    columns = table.to_pydict()
    choices = columns.get("answer_choices", [[]] * len(table))
    texts = zip(
        columns["inputs_pretokenized"], columns["targets_pretokenized"], choices, strict=True
    )
    ids = zip(columns["inputs"], columns["targets"], strict=True)
    return {"examples": len(table), "text": digest(texts), "ids": digest(ids)}


def local_splits(experiment, shared):
    """(tasks, split, rows, whether the split is complete) for everything that is on disk."""
    facts = json.loads((shared / "data/dataset_facts.json").read_text())
    by_dataset = defaultdict(list)
    for task in experiment.tasks.values():
        if not task.score_eval:
            by_dataset[task.dataset].append(task)
    for dataset, tasks in by_dataset.items():
        local = facts["/".join(filter(None, (dataset.name, dataset.subset)))]["local"]
        complete = {entry["rows"] for entry in local.values() if entry["complete"]}
        for split in dataset.source.splits() if local else ():
            rows = dataset.source.open(split)
            yield tasks, split, rows, len(rows) in complete


@pytest.mark.parametrize("large", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_text_ids_and_counts_equal_the_reference(real, shared, large):
    experiment = real("d4").with_vocabulary(VocabularySpec.parse("t5", shared))
    reference = json.loads((shared / "expected/rendered.json").read_text())
    lines = (shared / "data/p3_split_sizes.csv").read_text().splitlines()[1:]
    published = {name: json.loads(sizes) for name, sizes in (line.split("|") for line in lines)}

    actual, expected, counts, published_counts = {}, {}, {}, {}
    for tasks, split, rows, complete in local_splits(experiment, shared):
        for task in tasks:
            key = f"{task.name}/{split}"
            entry = reference.pop(key, None)
            if (len(rows) > LARGE) != large:
                continue
            made = LazySplit(task, split, rows).of_rows(range(len(rows)))
            assert len(made.table) + made.dropped.total() == len(rows)
            if entry:
                actual[key], expected[key] = describe(made.table), entry
            for form in (task, task.twin):
                if complete and split in published.get(form.name, ()):
                    column = "answer_choices" if form.score_eval else "row"
                    cells = made.table[column].combine_chunks()
                    counts[form.name, split] = len(cells.flatten() if form.score_eval else cells)
                    published_counts[form.name, split] = published[form.name][split]

    assert reference == {}
    assert len(actual) > 200
    assert actual == expected
    assert len(counts) > 20
    assert counts == published_counts
