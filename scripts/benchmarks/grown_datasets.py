"""Stand-ins for the datasets of t0_train at a fraction of their official sizes.

Each row has the shape of a real one, and other words: they are drawn from real prose, as often as
they occur there, and a few are new. So no phrase repeats, and the vocabulary keeps growing.
"""

import functools
import json
import math
import shutil
import string
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import PROMPTMIX, measure, real_datasets

import promptmix
from promptmix.system import settings

NEW_WORDS = 0.015
ROW_GROUP = 1000
PROSE = {"imdb": "text", "ropes": "background", "gigaword": "document", "rotten_tomatoes": "text"}
# The real rows of these are short, or missing. About the mean words that their papers give.
WORDS = {
    "cnn_dailymail/3.0.0": {"article": 780, "highlights": 56},
    "xsum": {"document": 430},
    "multi_news": {"document": 2100, "summary": 260},
}


def grown_t0_train(root: Path, fraction: float) -> dict[str, Path]:
    """The environment for that fraction, whose rows are generated unless `root` has them."""
    data, home = (root / str(fraction) / name for name in ("data", "home"))
    if not home.exists():
        measure([*PROMPTMIX, "fetch", "-e", "t0"])
        _grow(data, fraction)
        shutil.copytree(
            settings.home(), home, ignore=shutil.ignore_patterns("store", "rows", "index")
        )
    return {"PROMPTMIX_HOME": home, "PROMPTMIX_DATA": data}


def _grow(folder: Path, fraction: float) -> None:
    """Fills a folder for PROMPTMIX_DATA. The datasets that T0 is scored on stay as they are."""
    facts = json.loads((real_datasets().parent / "dataset_facts.json").read_text())
    labels = {task.dataset.label for task in promptmix.load("t0").mixtures["t0_train"].tasks}
    for real in real_datasets().rglob("*.parquet"):
        path = real.relative_to(real_datasets())
        if path.parent.as_posix() not in labels:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).symlink_to(real)
    splits = [
        (label, split, math.ceil(size * fraction), folder)
        for label in sorted(labels)
        for split, size in facts[label]["official_split_sizes"].items()
    ]
    # Not in this process, whose peak memory those that it starts would inherit.
    with ProcessPoolExecutor() as pool:
        list(pool.map(_grow_split, *zip(*splits, strict=True)))


def _grow_split(label: str, split: str, size: int, folder: Path) -> None:
    generator = np.random.default_rng(list(f"{label}/{split}".encode()))
    schema, models = _model_rows(label, split)
    makers = [_row_maker(row, generator) for row in models[:size]]
    (folder / label).mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(folder / label / f"{split}.parquet", schema) as writer:
        for start in range(0, size, ROW_GROUP):
            rows = [makers[n % len(makers)]() for n in range(start, min(size, start + ROW_GROUP))]
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _model_rows(label: str, split: str) -> tuple[pa.Schema, list[dict[str, Any]]]:
    passages = {name: " ".join(corpus()[:count]) for name, count in WORDS.get(label, {}).items()}
    paths = (real_datasets() / label / f"{name}.parquet" for name in (split, "train"))
    if path := next(filter(Path.exists, paths), None):
        table = pq.read_table(path)
    else:
        table = pa.Table.from_pylist([passages])
    return table.schema, [row | passages for row in table.to_pylist()]


def _row_maker(model: dict[str, Any], generator: np.random.Generator) -> Callable[[], Any]:
    """A word has one replacement in the whole row, so an answer stays among its choices."""
    numbers: dict[str, int] = {}
    phrases = {
        text: np.array([numbers.setdefault(word, len(numbers)) for word in text.split(" ")])
        for text in _texts(model)
        if " " in text  # Single words are labels and keys, which templates look up.
    }

    def make() -> Any:
        words = corpus()[generator.integers(len(corpus()), size=len(numbers))]
        for place in np.flatnonzero(generator.random(len(words)) < NEW_WORDS):
            words[place] += "".join(
                string.ascii_lowercase[n] for n in generator.integers(26, size=3)
            )
        return _replace(model, {text: " ".join(words[at]) for text, at in phrases.items()})

    return make


@functools.cache
def corpus() -> np.ndarray:
    columns = (pq.read_table(real_datasets() / d / "train.parquet")[c] for d, c in PROSE.items())
    texts = (text for column in columns for text in column.unique().to_pylist())
    return np.array([word for text in texts for word in text.split()], object)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _replace(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replace(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace(item, texts) for item in value]
    return texts.get(value, value) if isinstance(value, str) else value
