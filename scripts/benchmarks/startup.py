"""How long users wait: the import, a plan, and the first example of d4_train."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from measure import PROMPTMIX, measure, real_datasets

REPEATS = 5
TIMED_IMPORT = """
import sys, time
start = time.perf_counter()
import seqio, t5
floor = time.perf_counter()
import promptmix.d4
assert "datasets" not in sys.modules, "the import reached for a dataset"
print(floor - start, time.perf_counter() - floor)
"""
FIRST_EXAMPLE = """
import os, promptmix.d4, seqio
dataset = seqio.get_dataset(
    "d4_train", {"inputs": 1024, "targets": 256}, seqio.EncDecFeatureConverter(pack=True),
    shuffle=True, num_epochs=None, seed=0,
)
next(iter(dataset))
os._exit(0)
"""


def with_multi_news(folder: Path) -> Path:
    """The real datasets, and a stand-in for the one of d4_train that they lack."""
    for dataset in real_datasets().iterdir():
        (folder / dataset.name).symlink_to(dataset)
    (folder / "multi_news").mkdir()
    row = {"document": "One story. ||||| Another story.", "summary": "- Two stories."}
    (folder / "multi_news/train.jsonl").write_text(json.dumps(row))
    return folder


def main() -> None:
    measure([*PROMPTMIX, "fetch"])
    imports = [measure([sys.executable, "-c", TIMED_IMPORT]).output.split() for _ in range(REPEATS)]
    floor, extra = (statistics.median(map(float, times)) for times in zip(*imports, strict=True))
    print(f"import seqio, t5: {floor:.2f} s")
    print(f"import promptmix.d4 after that: {extra:.2f} s ({extra / floor:.2f} of the above)")
    plan = statistics.median(measure([*PROMPTMIX, "plan", "d4_train"]).wall for _ in range(REPEATS))
    print(f"promptmix plan d4_train: {plan:.2f} s ({plan / floor:.2f} of importing seqio and t5)")
    with tempfile.TemporaryDirectory() as folder:
        data = {"PROMPTMIX_DATA": with_multi_news(Path(folder))}
        first = measure([sys.executable, "-c", FIRST_EXAMPLE], data)
    print(f"first packed example of d4_train: {first.wall:.0f} s, {first.peak_mb:,.0f} MB")


if __name__ == "__main__":
    main()
