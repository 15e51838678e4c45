"""Packed batches from the stream, beside seqio reading its own cache of the same mixture."""

import json
import sys
import tempfile
from pathlib import Path

from measure import PROMPTMIX, measure, real_datasets

DATASETS = ("rotten_tomatoes", "imdb", "ropes", "dream", "trec", "gigaword")
# Both loops start after the first batch, so that neither pays for starting up.
OURS = """
import json, resource, sys, time, promptmix
start = time.perf_counter()
batches = promptmix.batches("train", sys.argv[1], batch_size=64, start_step=10**9)
opened = time.perf_counter()
next(batches)
first, peaks = [opened - start, time.perf_counter() - opened], []
before, start = batches.counts.examples, time.process_time()
for steps in (300, 2700):
    for _ in range(steps):
        next(batches)
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
seconds, counts = time.process_time() - start, batches.counts
padding = counts.input_padding / (counts.input_padding + counts.input_tokens)
speed = (counts.examples - before) / seconds
print(json.dumps([speed, 3000 / seconds, padding, first, peaks, counts.overflow]))
"""
SEQIO = """
import json, os, sys, time, promptmix, seqio
promptmix.register(sys.argv[1])
seqio.add_global_cache_dirs([sys.argv[2]])
batches = seqio.get_dataset(
    "train", {"inputs": 1024, "targets": 256}, seqio.EncDecFeatureConverter(pack=True),
    use_cached=True, shuffle=True, num_epochs=None, seed=0,
).batch(64).as_numpy_iterator()
for _ in range(40):
    next(batches)
start, examples, padding = time.process_time(), 0, 0
for _ in range(200):
    segments = next(batches)["encoder_segment_ids"]
    examples += int(segments.max(axis=1).sum())
    padding += (segments == 0).mean() / 200
seconds = time.process_time() - start
print(json.dumps([examples / seconds, 200 / seconds, padding]), flush=True)
os._exit(0)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sheet, cache = Path(scratch, "mixture.csv"), Path(scratch, "cache")
        sheet.write_text("\n".join(["dataset", *DATASETS]))
        env = {"PROMPTMIX_DATA": real_datasets()}
        measure([*PROMPTMIX, "prepare", "train", "-e", sheet, "--split=train"], env)
        measure([*PROMPTMIX, "cache", "train", "-e", sheet, "--split=train", "--out", cache], env)
        ours = json.loads(measure([sys.executable, "-c", OURS, sheet], env).output)
        theirs = json.loads(measure([sys.executable, "-c", SEQIO, sheet, cache], env).output)
    for name, (examples, batches, padding, *_) in (("stream", ours), ("seqio", theirs)):
        print(
            f"{name:7}{examples:8,.0f} examples and {batches:5.1f} batches per CPU-second, "
            f"{padding:.1%} of input positions are padding"
        )
    print(f"stream / seqio, in batches: {ours[1] / theirs[1]:.1f}")
    print("opening, with imports: {:.2f} s; first batch at step 10^9: {:.2f} s".format(*ours[3]))
    print(f"peak MB after 300 and 3,000 steps: {ours[4]}; examples left without room: {ours[5]}")


if __name__ == "__main__":
    main()
