"""Distinct conversations to batches: beside a plain script, at the start, and on one rank of 64.

Every figure is the CPU time of a whole process, unless it says otherwise. The script needs
`pip install minijinja`. The conversations are generated: from the words of real prose, the lines of
Python's own library, and the characters of real Chinese. Those with tools use Qwen3's template, as
TRL has it. All have SmolLM2's tokenizer.
"""

import argparse
import importlib.util
import json
import math
import os
import random
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from measure import PROMPTMIX, Usage, measure, real_datasets

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCRIPT = Path(__file__).with_name("baselines") / "plain_conversations.py"
KINDS = ("english", "code", "chinese", "tools")
PARTS = (*KINDS, "start", "long", "ranks", "workers")
_READ = """
import itertools, json, sys, time, numpy, promptmix
options = {"batch_size": 8, "epochs": 1, "lengths": {"tokens": 2048}} | json.loads(sys.argv[3])
steps, workers = options.pop("steps", None), options.pop("workers", 0)
stream = promptmix.batches("train", sys.argv[1], model=sys.argv[2], **options)
if workers:
    stream = promptmix.torch_loader(stream, num_workers=workers)
totals, cpu, wall = numpy.zeros(3, numpy.int64), time.process_time(), time.perf_counter()
for batch in itertools.islice(stream, steps):
    if not workers:
        real = batch["segment_ids"] > 0
        totals += real.size, numpy.count_nonzero(real), batch["input_ids"].sum(where=real)
print(*totals, time.process_time() - cpu, time.perf_counter() - wall)
"""


def _text_maker(kind: str, rng: random.Random) -> Callable[[int], str]:
    """A function from a number of words to new text of about as many tokens."""
    if kind == "code":
        files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        lines = [line for path in files for line in path.read_text().splitlines() if line.strip()]
        # The script would give this special token its id, where we encode it as the text it is.
        lines = [line for line in lines if "<filename>" not in line]
        return lambda words: "\n".join(["Code:", *rng.choices(lines, k=1 + words // 10)]).strip()
    if kind == "chinese":
        exam = (real_datasets().parent / "files/gaokao-physics.jsonl").read_text()
        characters = [each for each in exam if "\u3000" < each < "\uffff"]
        return lambda words: "".join(rng.choices(characters, k=1 + words // 2))
    from grown_datasets import corpus

    prose = corpus().tolist()
    return lambda words: " ".join(rng.choices(prose, k=words))


def _rows(kind: str, count: int, turns: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(kind)
    text = _text_maker(kind, rng)

    def turn(role: str, words: int) -> dict[str, Any]:
        return {"role": role, "content": text(math.ceil(words * rng.lognormvariate(-0.18, 0.6)))}

    for number in range(count):
        pairs = ((turn("user", 25), turn("assistant", 75)) for _ in range(turns // 2))
        row: dict[str, Any] = {"messages": [each for pair in pairs for each in pair]}
        if kind == "tools":
            name, key = f"find_{number % 997}", rng.choice(["query", "city", "symbol"])
            schema = {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}
            tool = {"name": name, "description": text(12), "parameters": schema}
            call = {"type": "function", "function": {"name": name, "arguments": {key: text(3)}}}
            asking = {"role": "assistant", "content": "", "tool_calls": [call]}
            row["messages"][1:3] = asking, turn("tool", 40)
            row["tools"] = [{"type": "function", "function": tool}]
        yield row


def _write(folder: Path, kind: str, count: int, turns: int) -> None:
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    # Saved again, since transformers runs it with another pre-tokenizer than its file has.
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    if kind == "tools":
        trl = Path(importlib.util.find_spec("trl").origin).parent
        tokenizer.chat_template = (trl / "chat_templates/qwen3.jinja").read_text()
    tokenizer.save_pretrained(folder / "model")
    shutil.copy(hf_hub_download(MODEL, "config.json"), folder / "model")
    with (folder / "train.jsonl").open("w") as file:
        file.writelines(f"{json.dumps(x, ensure_ascii=False)}\n" for x in _rows(kind, count, turns))
    (folder / "chat.toml").write_text('[datasets.talk]\nshape = "messages"\n')
    (folder / "chat.csv").write_text("dataset,groups,source\ntalk,train,train.jsonl\n")


class Workload:
    def __init__(self, root: Path, kind: str, count: int, turns: int = 4) -> None:
        self.folder = root / f"{kind}-{count}x{turns}"
        self.file, self.model = self.folder / "train.jsonl", self.folder / "model"
        self.sheet, self.home = self.folder / "chat.csv", self.folder / "home"
        if not self.sheet.exists():
            # Not in this process, whose peak memory those that it starts would inherit.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(_write, self.folder, kind, count, turns).result()
        self.forget("")

    def forget(self, *parts: str) -> None:
        for part in parts:
            shutil.rmtree(self.home / part, ignore_errors=True)

    def read(self, **options: object) -> Usage:
        command = [sys.executable, "-c", _READ, self.sheet, self.model, json.dumps(options)]
        return measure(command, {"PROMPTMIX_HOME": self.home})

    def prepare(self, *flags: object) -> Usage:
        command = [*PROMPTMIX, "prepare", "train", "-e", self.sheet, "--model", self.model]
        return measure([*command, "--workers", 1, *flags], {"PROMPTMIX_HOME": self.home})


def epoch(work: Workload, kind: str) -> None:
    work.forget("index", "store")
    work.read(steps=0)
    ours, theirs = work.read(), measure([sys.executable, SCRIPT, work.file, work.model])
    totals = [list(map(int, usage.output.split()[:3])) for usage in (ours, theirs)]
    for name, usage, (cells, tokens, _) in zip(
        ("ours", "script"), (ours, theirs), totals, strict=True
    ):
        print(
            f"{kind:8}{name:7}{usage.cpu:5.2f} s, {tokens / usage.cpu / 1e6:4.1f} million tokens a "
            f"CPU-second, {1 - tokens / cells:.1%} padding, {usage.peak_mb:,.0f} MB"
        )
    ids = "the same sum of ids" if totals[0][1:] == totals[1][1:] else "OTHER ids"
    print(f"{kind:8}ours / script: {theirs.cpu / ours.cpu:.2f}, with {ids}", flush=True)


def start(work: Workload, label: str) -> None:
    size = work.file.stat().st_size / 1e6
    first = work.read(steps=1, epochs=None)
    second = work.read(steps=1, epochs=None)
    work.forget("rows", "index")
    known = work.read(steps=1, epochs=None)
    print(
        f"{label}, {size:,.0f} MB: the first batch after {known.cpu:.2f} s ({known.peak_mb:,.0f} "
        f"MB), {first.cpu:.2f} s with a new model too, and {second.cpu:.2f} s on a second start",
        flush=True,
    )


def ranks(work: Workload) -> None:
    def compare(label: str, pack: bool) -> None:
        whole, one = (work.read(batch_size=64, pack=pack, shard=(0, n)) for n in (1, 64))
        after = [float(usage.output.split()[3]) for usage in (whole, one)]
        print(
            f"one rank of 64, {label}: {one.cpu:.2f} s of {whole.cpu:.2f}, or 1/"
            f"{whole.cpu / one.cpu:.1f}; after the start {after[1]:.2f} s of {after[0]:.2f}, or 1/"
            f"{after[0] / after[1]:.1f}",
            flush=True,
        )

    work.read(steps=0)
    compare("unpacked", pack=False)
    for flags in (["--lengths-only"], []):
        work.forget("store")
        compare(f"packed, after prepare {''.join(flags)} ({work.prepare(*flags).cpu:.1f} s)", True)


def workers(work: Workload) -> None:
    usages = []
    for count in (1, 2):
        work.forget("index", "store")
        work.read(steps=0)
        usages.append(work.read(batch_size=64, workers=count))
    one, two = (float(usage.output.split()[4]) for usage in usages)
    print(
        f"two workers against one: {one / two:.2f} times as fast by the clock ({two:.1f} s), with "
        f"{usages[1].cpu:.1f} CPU-seconds against {usages[0].cpu:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--fraction", type=float, default=1.0, help="of each part's rows")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the generated rows")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:

        def workload(kind: str, count: int, turns: int = 4) -> Workload:
            root = (options.keep or Path(scratch)).resolve()
            return Workload(root, kind, math.ceil(count * options.fraction), turns)

        for part in options.parts or PARTS:
            if part in KINDS:
                epoch(workload(part, 50_000), part)
            elif part == "start":
                start(workload("english", 185_000), "a new file")
            elif part == "long":
                start(workload("english", 4200, turns=200), "200 turns each")
            else:
                {"ranks": ranks, "workers": workers}[part](workload("english", 185_000))


if __name__ == "__main__":
    main()
