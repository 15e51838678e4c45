"""Experiments that are drawn from a seed, and written as a user would write them."""

import csv
import json
import math
import random

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from .model import Dataset, Template

_WORDS = "the a film was dull and long but its ending good order parcel came late again".split()  # noqa: SIM905
# Each input starts with `#TASK:ROW`, by which a test knows an example from its ids alone.
_TEMPLATES = [
    Template("rate", "{{ text }}\nIs this good?", "label", ("no", "maybe", "yes")),
    Template("noted", "Note: {{ note }}. Review: {{ text }} What comes next?", "reply"),
    Template(
        "odd",
        "Read {{ text }}\n{{ options }}",
        "label",
        ("bad", "fine", "good"),
        "id % 2",
        lettered=True,
    ),
    Template("stars", "{{ text }} How many stars?", "stars", reason="note"),
]
_FILTERS = ["true", "true", "id % 3 != 0", "id < 10"]


def draw_datasets(seed):
    rng, datasets, task = random.Random(seed), [], 0
    for name in ["ants", "bees", "cats", "dogs"][: rng.randint(1, 4)]:
        size = rng.choice([3, 5000, *(round(3 * math.exp(rng.random() * 7)) for _ in range(6))])
        templates = []
        for each in rng.sample(_TEMPLATES, rng.randint(1, 3)):
            marked = f"#{task}:{{{{ id }}}} {each.input}"
            templates.append(Template(**vars(each) | {"input": marked}))
            task += 1
        words, spread = rng.choice([3, 12, 30]), rng.choice([0.1, 0.7, 1.4])
        rows = [_row(rng, number, words, spread) for number in range(size)]
        # Copies of training rows in other letters, and rows that only come close to being one.
        validation = [
            row | {"text": row["text"].upper() + ("!" if row["id"] % 5 else " again")}
            for row in rows[4::7] * ((seed + size) % 2)
        ]
        datasets.append(Dataset(name, rows, templates, rng.choice(_FILTERS), validation))
    return datasets


def _row(rng, number, words, spread):
    def text(count):
        return " ".join(rng.choices(_WORDS, k=count))

    def sometimes(value):
        # The first rows are whole, so that every task has an example.
        return None if number > 3 and rng.random() < 0.04 else value

    count = 600 if number == 2 else min(1 + int(words * rng.lognormvariate(0, spread)), 900)
    return {
        "id": number,
        "text": text(count),
        "note": sometimes(text(2)),
        "reply": sometimes(text(rng.randint(1, 5))),
        "label": sometimes(number % 3),
        "stars": sometimes(1 + number % 5),
    }


def write_experiment(folder, datasets, vocabulary, seed):
    """Returns the sheet's path. Nothing is set but the vocabulary and the filters."""
    rng, toml = random.Random(seed), [f"vocabulary = {json.dumps(str(vocabulary))}"]
    toml.append('templates = ["templates"]')
    for dataset in datasets:
        (folder / dataset.name).mkdir()
        suffix = rng.choice(list(_WRITERS))
        shards = rng.randint(1, 3) if len(dataset.rows) > 300 else 1
        size = -(-len(dataset.rows) // shards)
        for n in range(shards):
            path = folder / dataset.name / f"train-{n}-of-{shards}.{suffix}"
            _WRITERS[suffix](path, dataset.rows[n * size : (n + 1) * size])
        if dataset.validation:
            _WRITERS[suffix](folder / dataset.name / f"validation.{suffix}", dataset.validation)
        (templates := folder / "templates" / dataset.name).mkdir(parents=True)
        entries = list(map(_entry, dataset.templates))
        (templates / "templates.yaml").write_text(yaml.safe_dump({"templates": entries}))
        if dataset.where != "true":
            toml.append(f'[datasets.{dataset.name}]\nwhere = "{dataset.where}"')
    (folder / "drawn.toml").write_text("\n".join(toml))
    lines = [f"{dataset.name},train,{dataset.name}" for dataset in datasets]
    (sheet := folder / "drawn.csv").write_text("\n".join(["dataset,groups,source", *lines]))
    return sheet


def _entry(template):
    target = f"answer_choices[{template.target}]" if template.choices else template.target
    reason = f"{{{{ {template.reason} }}}} So " if template.reason else ""
    jinja = f"{template.input} ||| {reason}{{{{ {target} }}}}"
    if template.condition != "true":
        jinja = f"{{% if {template.condition} %}}{jinja}{{% endif %}}"
    choices = {"answer_choices": " ||| ".join(template.choices)} if template.choices else {}
    if template.lettered:
        choices |= {"options": "letters", "answer": "mark", "shuffle_choices": True}
    return {"name": template.name, "jinja": jinja, **choices}


def _write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


_WRITERS = {
    "csv": _write_csv,
    "jsonl": lambda path, rows: path.write_text("\n".join(map(json.dumps, rows))),
    "parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path),
}
