"""t0_train from an empty store, through the stream and seqio, beside an earlier commit."""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from grown_datasets import grown_t0_train
from measure import PROMPTMIX, measure
from scale import OPEN_FILES, SEQIO, STREAM, summary

# Prints batches per second. The first ones, which start the workers, are not timed.
WORKERS = """
import itertools, sys, time, promptmix, torch
torch.set_num_threads(1)
dataset = promptmix.torch_dataset(promptmix.batches("t0_train", "t0", batch_size=64))
batches = iter(torch.utils.data.DataLoader(dataset, None, num_workers=int(sys.argv[1])))
for _ in itertools.islice(batches, 200): pass
start = time.perf_counter()
for _ in itertools.islice(batches, 800): pass
print(800 / (time.perf_counter() - start))
"""
FIRST = "import promptmix; next(promptmix.batches('t0_train', 't0', batch_size=64))"
PARTS = ("stream", "workers", "seqio")


def checkout(commit: str, folder: Path) -> Path:
    """A folder for PYTHONPATH with the package as it was."""
    folder.mkdir()
    command = ["git", "archive", commit, "tasks", "data"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "data").rename(folder / "tasks/data")
    (folder / "tasks").rename(folder / "promptmix")
    return folder


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def run(env: dict[str, Path], parts: list[str]) -> dict[str, float]:
    home, python, figures = env["PROMPTMIX_HOME"], (sys.executable, "-c"), {}
    for made in ("store", "index"):
        shutil.rmtree(home / made, ignore_errors=True)
    measure([*PROMPTMIX, "fetch", "t0_train", "-e", "t0", "--split", "train"], env)
    before = size(home)
    first = measure([*python, FIRST], env)
    figures["CPU s to the first packed batch"] = first.cpu
    figures["CPU s to it on a second start"] = measure([*python, FIRST], env).cpu
    figures["MB of disk beyond the rows"] = (size(home) - before) / 1e6
    if "stream" in parts:
        usage = measure([*python, STREAM], env)
        figures["stream: examples per CPU-second"] = json.loads(usage.output)[1]
        figures["stream: peak MB"] = usage.peak_mb
        print(f"  stream: {summary(usage.output)}", flush=True)
    if "workers" in parts:
        # Workers would reuse any windows that an earlier run left in the temporary folder.
        with tempfile.TemporaryDirectory() as empty:
            runs = [measure([*python, WORKERS, n], env | {"TMPDIR": Path(empty)}) for n in (1, 2)]
        one, two = (float(usage.output) for usage in runs)
        figures["two DataLoader workers against one"] = two / one
    if "seqio" in parts:
        usage = measure([*python, SEQIO], env)
        seconds, speed, _ = json.loads(usage.output)
        figures["seqio: s to the first batch, after the imports"] = seconds
        figures["seqio: examples per CPU-second"] = speed
        figures["seqio: peak MB"] = usage.peak_mb
    shutil.rmtree(home / "store", ignore_errors=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=0.1)
    parser.add_argument("--against", metavar="COMMIT", help="such as 23ea061, which is 0.3.0")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--keep", type=Path, help="work in this folder, and reuse its rows")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    with tempfile.TemporaryDirectory() as scratch:
        env = grown_t0_train(Path(arguments.keep or scratch), arguments.fraction)
        runs = [run(env, arguments.parts)]
        if arguments.against:
            earlier = checkout(arguments.against, Path(scratch, "earlier"))
            runs.append(run(env | {"PYTHONPATH": earlier}, arguments.parts))
    print(f"{arguments.fraction:g} of t0_train".ljust(48), "now".rjust(9), arguments.against or "")
    for name in runs[0]:
        print(name.ljust(48), *(f"{figures[name]:9,.3f}" for figures in runs))


if __name__ == "__main__":
    main()
