"""The first read of a large JSON array, beside `datasets.load_dataset`.

Each is a whole process with an empty cache, and ends with the rows in Arrow on disk. The rows are
generated, in Alpaca's form and of about its length. The goal is a peak under 500 MB, and no more
time than `datasets` takes, which holds the whole file in memory several times over.
"""

import argparse
import json
import random
import string
import sys
import tempfile
from pathlib import Path

from measure import measure

_READERS = {
    "promptmix": """
import pathlib, sys
from promptmix.sources import describe_source
print(len(describe_source("rows", None, sys.argv[1], pathlib.Path()).open("train")))
""",
    "datasets": """
import datasets, sys
print(len(datasets.load_dataset("json", data_files=sys.argv[1], split="train")))
""",
}


def write_array(path: Path, size: int) -> int:
    """Returns the number of rows."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]
    words += ["café", '"so"', "end.\n"] * 20

    def text(most: int) -> str:
        return " ".join(rng.choices(words, k=rng.randint(0, most)))

    pool = [
        json.dumps({"instruction": text(25), "input": text(10), "output": text(200)}, indent=2)
        for _ in range(5000)
    ]
    rows = written = 0
    with path.open("w", encoding="utf-8") as file:
        while written < size:
            written += file.write((",\n" if rows else "[\n") + rng.choice(pool))
            rows += 1
        file.write("\n]\n")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--readers", nargs="+", choices=_READERS, default=list(_READERS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = write_array(path := Path(folder, "rows.json"), arguments.megabytes * 10**6)
        print(f"{rows:,} rows, {arguments.megabytes:,} MB")
        for name in arguments.readers:
            with tempfile.TemporaryDirectory() as home:
                env = {"PROMPTMIX_HOME": home, "HF_HOME": home, "HF_HUB_OFFLINE": 1}
                used = measure([sys.executable, "-c", _READERS[name], path], env)
            if int(used.output) != rows:
                sys.exit(f"{name} read {used.output.strip()} rows.")
            print(f"{name:10} {used.wall:6.1f} s {used.cpu:6.1f} CPU-s {used.peak_mb:7,.0f} MB")


if __name__ == "__main__":
    main()
