"""Rows to chat tokens: `prepare --model` beside `SFTTrainer`, and the padding of packed rows.

Our figure is of a whole process with one worker, start-up included, with an empty store. It reads
the rows, renders the prompts, and encodes each choice too. `SFTTrainer` gets rendered prompts, and
its figure leaves out its start-up.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from grown_datasets import grown_t0_train
from measure import PROMPTMIX, measure, real_datasets
from prepare import BASELINES, examples_of, text_tasks

import promptmix
from promptmix.system import settings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PADDING = """
import itertools, sys, time, promptmix
stream = promptmix.batches("t0_train", "t0", model=sys.argv[1], batch_size=64)
for step, _ in enumerate(itertools.islice(stream, int(sys.argv[2]) // 64)):
    first = first if step else time.process_time()
counts = stream.counts
print(
    f"t0_train in {sys.argv[2]} rows of 2,048: "
    f"{counts.padding / (counts.padding + counts.tokens):.2%} padding, "
    f"{counts.overflow} of {counts.examples:,} examples overflow, "
    f"the first batch after {first:.1f} CPU-seconds"
)
"""


def compare(scratch: Path, model: str, templates: int, compared: int) -> None:
    names = [task.name for task in text_tasks("ag_news")[:templates]]
    home = scratch / "home"
    # Downloads are kept. All else starts empty, so the tokenizer is built anew too.
    empty = shutil.ignore_patterns("store", "rows", "index", "tokenizers")
    shutil.copytree(settings.home(), home, ignore=empty)
    os.environ["PROMPTMIX_HOME"] = str(home)
    options = ["-e", "t0", "--model", model, "--workers", 1, "--json"]
    prepared = measure([*PROMPTMIX, "prepare", *names, *options])
    count = examples_of(prepared)
    shutil.rmtree(home / "store")
    again = measure([*PROMPTMIX, "prepare", *names, *options])

    rows, ours = [], []
    for name in names:
        both = (promptmix.stream(name, "t0", **more) for more in ({}, {"model": model}))
        for text, tokens in islice(zip(*both, strict=True), compared // len(names)):
            question = {"role": "user", "content": text["inputs_pretokenized"]}
            answer = {"role": "assistant", "content": text["targets_pretokenized"]}
            rows.append({"prompt": [question], "completion": [answer]})
            ours.append(list(tokens["input_ids"]))
    pq.write_table(pa.Table.from_pylist(rows), scratch / "rows.parquet")
    script = BASELINES / "sft_preparation.py"
    baseline = measure([sys.executable, script, model, scratch / "rows.parquet", scratch])
    theirs = pq.read_table(scratch / "prepared.parquet")["input_ids"].to_pylist()
    if different := sum(a != b for a, b in zip(ours, theirs, strict=True)):
        sys.exit(f"The ids differ in {different:,} of {len(ours):,} examples.")

    seconds = json.loads(baseline.output.splitlines()[-1])
    speed, their_speed = count / prepared.cpu, len(rows) / seconds
    print(f"prepare    {speed:8,.0f} examples per CPU-second, {count:,} in {prepared.cpu:.1f} s")
    print(
        f"SFTTrainer {their_speed:8,.0f} examples per CPU-second, {len(rows):,} in {seconds:.1f} s"
    )
    print(f"prepare / SFTTrainer: {speed / their_speed:.1f}, with identical ids")
    print(f"  with the tokenizer and the rows' copy at hand: {count / again.cpu / their_speed:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--templates", type=int, default=7, help="of ag_news; 0 skips this part")
    parser.add_argument("--compared", type=int, default=15_200, help="examples for SFTTrainer")
    parser.add_argument("--rows", type=int, default=8192, help="packed rows; 0 skips this part")
    parser.add_argument("--fraction", type=float, default=0.1, help="of t0_train's real size")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the generated rows")
    parser.add_argument("--grown", action="store_true", help="generated ag_news of --fraction")
    options = parser.parse_args()
    os.environ["PROMPTMIX_DATA"] = str(real_datasets())
    with tempfile.TemporaryDirectory() as scratch:
        if options.rows or options.grown:
            env = grown_t0_train(options.keep or Path(scratch), options.fraction)
        if options.grown:
            os.environ["PROMPTMIX_DATA"] = str(env["PROMPTMIX_DATA"])
        if options.rows:
            command = [sys.executable, "-c", _PADDING, options.model, options.rows]
            print(measure(command, env).output, end="", flush=True)
        if options.templates:
            measure([*PROMPTMIX, "fetch", "-e", "t0"])
            compare(Path(scratch), options.model, options.templates, options.compared)


if __name__ == "__main__":
    main()
