"""Time and memory of `prepare` and `cache` at one and ten times the rows, and of a second run."""

import json
import random
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from measure import PROMPTMIX, measure, real_datasets
from prepare import DATASETS, text_tasks

from promptmix import settings


def vary(text: str, generator: random.Random) -> str:
    """The words in another order, one of them new, so that no cache has seen the text."""
    words = text.split(" ")
    generator.shuffle(words)
    words[0] += "".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=3))
    return " ".join(words)


def grow(source: Path, target: Path, copies: int) -> None:
    table, generator = pq.read_table(source), random.Random(0)
    target.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(target, table.schema) as writer:
        for _ in range(copies):
            columns = [
                pa.array([vary(text, generator) for text in column.to_pylist()], column.type)
                if pa.types.is_string(column.type)
                else column
                for column in table.columns
            ]
            writer.write_table(pa.Table.from_arrays(columns, schema=table.schema))


def main() -> None:
    measure([*PROMPTMIX, "fetch", "-e", "t0"])
    names = [task.name for label in DATASETS for task in text_tasks(label)]
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            data, home = Path(scratch, "data"), Path(scratch, "home")
            shutil.copytree(settings.home(), home, ignore=shutil.ignore_patterns("store", "rows"))
            files = [path for d in DATASETS for path in (real_datasets() / d).glob("*.parquet")]
            grown = [data / path.relative_to(real_datasets()) for path in files]
            # Not in this process, whose peak memory those that it starts would inherit.
            with ProcessPoolExecutor() as pool:
                list(pool.map(grow, files, grown, [copies] * len(files)))
            steps = {"prepare": [], "prepare again": [], "cache": ["--out", f"{scratch}/cache"]}
            for step, extra in steps.items():
                command = [*PROMPTMIX, step.split()[0], *names, "-e", "t0", "--json", *extra]
                usage = measure(command, {"PROMPTMIX_HOME": home, "PROMPTMIX_DATA": data})
                examples = sum(task["examples"] for task in json.loads(usage.output)["tasks"])
                print(
                    f"{examples:9,} examples, {step:13}: {usage.wall:6.1f} s, "
                    f"{usage.cpu:6.1f} CPU s, {usage.peak_mb:,.0f} MB in the largest process",
                    flush=True,
                )


if __name__ == "__main__":
    main()
