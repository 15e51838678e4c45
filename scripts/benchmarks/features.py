"""Each command and reader on a small and a large input, to find the slowest way through.

It prints CPU-seconds of whole processes, and from their difference the microseconds for a row. The
inputs are generated: reviews in a CSV file under one template for T5, and conversations.
"""

import argparse
import csv
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from conversations import Workload
from measure import PROMPTMIX, measure

_OPENING = "import sys, promptmix; sheet, model = sys.argv[1], sys.argv[2] or None\n"
PYTHON = {
    "stream": "for _ in promptmix.stream('train', sheet, epochs=1, model=model): pass",
    "batches": "for _ in promptmix.batches('train', sheet, epochs=1, model=model, batch_size=8): 0",
    "seqio": """
import os, seqio
promptmix.register(sheet, model=model)
task = seqio.get_mixture_or_task("train").tasks[0]
task.get_dataset({"inputs": 1024, "targets": 1024}, "train").reduce(0, lambda n, _: n + 1)
os._exit(0)
""",
}


def reviews(talk: Workload) -> Path:
    """A sheet for the same text as a table, with a label."""
    with talk.file.open() as lines, (talk.folder / "reviews.csv").open("w", newline="") as file:
        rows = ([turn["content"] for turn in json.loads(line)["messages"]] for line in lines)
        labelled = ([row[0], row[1], ("good", "bad")[len(row[1]) % 2]] for row in rows)
        csv.writer(file).writerows([["title", "text", "label"], *labelled])
    if not (sheet := talk.folder / "reviews/experiment.csv").exists():
        init = [*PROMPTMIX, "init", file.name, "--target", "label", "--out", sheet.parent]
        measure(init, {"PROMPTMIX_HOME": talk.home})
    return sheet


def commands(sheet: Path, model: Path | str, out: Path) -> Iterator[tuple[str, list[object]]]:
    def command(*words: object, with_model: bool = True) -> list[object]:
        tokens = ["--model", model] if model and with_model else []
        return [*PROMPTMIX, words[0], "train", "-e", sheet, *words[1:], *tokens]

    one = ("--workers", 1)
    yield "show", command("show")
    yield "plan", command("plan", "--padding")
    yield "check", command("check", *one)
    yield "check --all", command("check", "--all", *one)
    yield "report", [*PROMPTMIX, "report", "--mixture", *command("", "--out", out / "a.html")[4:]]
    for kind in ("jsonl", "parquet"):
        yield f"stream {kind}", command("stream", "--epochs", 1, "--out", out / f"a.{kind}")
        yield f"export {kind}", command("export", "--format", kind, "--out", out / kind, *one)
    messages = ("--schema", "messages", "--out", out / "messages")
    yield "export messages", command("export", *messages, *one, with_model=False)
    yield "cache", command("cache", "--out", out / "cache", *one)
    for name, code in PYTHON.items():
        yield f"Python {name}", [sys.executable, "-c", _OPENING + code, sheet, model]
    yield "prepare", command("prepare", *one)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the starts of names, such as `chat export`")
    parser.add_argument("--rows", type=int, nargs=2, default=(500, 50_000))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the generated rows")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = "1"
    seconds: dict[str, list[float]] = {}
    for count in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            talk = Workload((options.keep or Path(scratch)).resolve(), "english", count)
            for kind, sheet, model in (("t5", reviews(talk), ""), ("chat", talk.sheet, talk.model)):
                Path(scratch, kind).mkdir()
                for number, (name, words) in enumerate(commands(sheet, model, Path(scratch, kind))):
                    is_wanted = f"{kind} {name}".startswith(tuple(options.only or [""]))
                    # The first makes the copy of the rows, which is not timed.
                    for _ in range((number == 0) + is_wanted):
                        usage = measure(words, {"PROMPTMIX_HOME": talk.home})
                    if is_wanted:
                        seconds.setdefault(f"{kind} {name}", []).append(usage.cpu)
    more = options.rows[1] - options.rows[0]
    for name, (small, large) in seconds.items():
        print(f"{name:24}{small:6.2f} s{large:7.2f} s{(large - small) / more * 1e6:7.0f} µs a row")


if __name__ == "__main__":
    main()
