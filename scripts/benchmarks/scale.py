"""Time, memory and disk for all 313 tasks of t0_train, at fractions of its size."""

import argparse
import json
import resource
import sys
import tempfile
from pathlib import Path

from grown_datasets import grown_t0_train
from measure import PROMPTMIX, measure

OPEN_FILES = 1024
# Each prints the seconds to its first batch, then its examples per CPU-second and input padding.
STREAM = """
import json, time
start = time.perf_counter()
import promptmix
batches = promptmix.batches("t0_train", "t0", batch_size=64, start_step=10**6)
next(batches)
first, before, start = time.perf_counter() - start, batches.counts.examples, time.process_time()
for _ in range(500):
    next(batches)
seconds, counts = time.process_time() - start, batches.counts
padding = counts.input_padding / (counts.input_padding + counts.input_tokens)
print(json.dumps([first, (counts.examples - before) / seconds, padding]))
"""
SEQIO = """
import json, os, sys, time
import promptmix.t0, seqio
start = time.perf_counter()
seqio.add_global_cache_dirs(sys.argv[1:])
batches = seqio.get_dataset(
    "t0_train", {"inputs": 1024, "targets": 256}, seqio.EncDecFeatureConverter(pack=True),
    use_cached=bool(sys.argv[1:]), shuffle=True, num_epochs=None, seed=0,
).batch(64).as_numpy_iterator()
next(batches)
first = time.perf_counter() - start
for _ in range(40):
    next(batches)
start = time.process_time()
segments = [next(batches)["encoder_segment_ids"] for _ in range(400)]
seconds = time.process_time() - start
examples = sum(int(batch.max(axis=1).sum()) for batch in segments)
padding = sum((batch == 0).mean() for batch in segments) / len(segments)
print(json.dumps([first, examples / seconds, padding]), flush=True)
os._exit(0)
"""


def steps(cache: Path) -> dict[str, list[object]]:
    on_t0 = ["t0_train", "-e", "t0", "--json"]
    return {
        "prepare": [*PROMPTMIX, "prepare", *on_t0],
        "prepare-again": [*PROMPTMIX, "prepare", *on_t0],
        "check": [*PROMPTMIX, "check", *on_t0],
        "cache": [*PROMPTMIX, "cache", *on_t0, "--out", cache],
        "stream": [sys.executable, "-c", STREAM],
        "seqio-cached": [sys.executable, "-c", SEQIO, cache],
    }


def summary(output: str) -> str:
    match json.loads(output):
        case {"findings": findings}:
            return f"{len(findings):,} findings"
        case {"tasks": tasks}:
            return f"{sum(task['examples'] for task in tasks):,} examples"
        case first, speed, padding:
            return (
                f"first batch after {first:.1f} s, then {speed:,.0f} examples per CPU-second, "
                f"{padding:.1%} padding in inputs"
            )
    raise ValueError(output)


def disk(folder: Path) -> str:
    sizes = [path.lstat().st_size for path in folder.rglob("*") if path.is_file()]
    return f"{folder.name}: {sum(sizes) / 1e9:.2f} GB in {len(sizes):,} files"


def run(root: Path, fraction: float, wanted: list[str]) -> None:
    env = grown_t0_train(root, fraction)
    data, home = env["PROMPTMIX_DATA"], env["PROMPTMIX_HOME"]
    cache = home.with_name("cache")
    print(f"{fraction:g} of t0_train", flush=True)
    for name in wanted:
        # `check` exits with 1 on finding the errors that T0's mixture has.
        usage = measure(steps(cache)[name], env, exit_codes=(0, 1) if name == "check" else (0,))
        print(
            f"  {name:15}{usage.wall:7.1f} s{usage.cpu:8.1f} CPU s{usage.peak_mb:7,.0f} MB  "
            f"{summary(usage.output)}",
            flush=True,
        )
    print("  " + "; ".join(map(disk, (data, home / "rows", home / "store", cache))), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fractions", type=float, nargs="+", default=[0.01, 0.1])
    parser.add_argument("--steps", nargs="+", choices=steps(Path()), default=list(steps(Path())))
    parser.add_argument("--keep", type=Path, help="work in this folder, and go on from what it has")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    for fraction in arguments.fractions:
        with tempfile.TemporaryDirectory() as scratch:
            run(Path(arguments.keep or scratch), fraction, arguments.steps)


if __name__ == "__main__":
    main()
