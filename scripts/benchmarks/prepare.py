"""`prepare` and `cache` beside three other ways to the same examples, on real rows.

Every figure is of whole processes, start-up included, with an empty store.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from measure import PROMPTMIX, Usage, measure, real_datasets

import promptmix
from promptmix.experiment.specs import TaskSpec
from promptmix.system import settings

DATASETS = ("ag_news", "imdb", "super_glue/multirc", "rotten_tomatoes")
METHODS = ("prepare", "cache", "plain", "datasets", "stock")
BASELINES = Path(__file__).parent / "baselines"


def text_tasks(label: str) -> list[TaskSpec]:
    tasks = promptmix.load("t0").tasks.values()
    return [task for task in tasks if task.dataset.label == label and not task.score_eval]


def run_promptmix(command: str, tasks: list[TaskSpec], workers: int = 1) -> Usage:
    with tempfile.TemporaryDirectory() as scratch:
        # Downloads are kept; the store and the Arrow copies of the rows start empty.
        home = Path(scratch, "home")
        shutil.copytree(settings.home(), home, ignore=shutil.ignore_patterns("store", "rows"))
        arguments = [command, *(task.name for task in tasks), "-e", "t0", "--workers", workers]
        out = ["--out", Path(scratch, "out")] if command == "cache" else []
        env = {"PROMPTMIX_HOME": home, "PROMPTMIX_DATA": real_datasets()}
        return measure([*PROMPTMIX, *arguments, *out, "--json"], env)


def run_baseline(method: str, label: str, tasks: list[TaskSpec]) -> Usage:
    workload = {
        "model": hf_hub_download("google-t5/t5-small", "spiece.model"),
        "splits": {path.stem: str(path) for path in (real_datasets() / label).glob("*.parquet")},
        "templates": [{"task": task.name, **vars(task.prompt.template)} for task in tasks],
    }
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "workload.json").write_text(json.dumps(workload))
        env = {"WORKLOAD": f"{scratch}/workload.json", "SCRATCH": scratch, "PYTHONPATH": BASELINES}
        commands: dict[str, list[object]] = {
            "plain": [sys.executable, BASELINES / "plain_script.py", scratch],
            "datasets": [sys.executable, BASELINES / "datasets_map.py", scratch],
            "stock": [
                Path(sys.executable).with_name("seqio_cache_tasks"),
                "--module_import=reference_tasks",
                f"--output_cache_dir={scratch}/cache",
                "--pipeline_options=--runner=FnApiRunner",
            ],
        }
        return measure(commands[method], env)


def examples_of(usage: Usage) -> int:
    return sum(task["examples"] for task in json.loads(usage.output)["tasks"])


def compare(label: str, methods: list[str], stock_examples: int) -> None:
    tasks = text_tasks(label)
    prepared = run_promptmix("prepare", tasks)
    per_task = examples_of(prepared) // len(tasks)
    print(f"{label}: {len(tasks)} templates, {examples_of(prepared):,} examples")
    speeds = {}
    for method in methods:
        chosen = tasks[: max(1, stock_examples // per_task)] if method == "stock" else tasks
        if method == "prepare":
            usage = prepared
        elif method == "cache":
            usage = run_promptmix(method, tasks)
        else:
            usage = run_baseline(method, label, chosen)
        speeds[method] = per_task * len(chosen) / usage.cpu
        print(
            f"  {method:9}{speeds[method]:8,.0f} examples per CPU-second, {usage.cpu:6.1f} s, "
            f"{usage.peak_mb:5,.0f} MB, {len(chosen)} templates",
            flush=True,
        )
    for ours, theirs in (("prepare", "plain"), ("prepare", "datasets"), ("cache", "stock")):
        if {ours, theirs} <= speeds.keys():
            print(f"  {ours} / {theirs}: {speeds[ours] / speeds[theirs]:.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="*", default=DATASETS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument(
        "--stock-examples",
        type=int,
        default=10**9,
        help="give the stock script only as many templates as make this many examples a dataset",
    )
    parser.add_argument("--skip-workers", action="store_true", help="leave out 1 against 2 workers")
    options = parser.parse_args()
    os.environ["PROMPTMIX_DATA"] = str(real_datasets())
    measure([*PROMPTMIX, "fetch", "-e", "t0"])
    for label in options.datasets:
        compare(label, options.methods, options.stock_examples)
    if not options.skip_workers:
        everything = [task for label in DATASETS for task in text_tasks(label)]
        for command in ("prepare", "cache"):
            one, two = (run_promptmix(command, everything, workers).wall for workers in (1, 2))
            print(f"{command}, all four: 1 worker {one:.1f} s, 2 {two:.1f} s: {one / two:.2f}")


if __name__ == "__main__":
    main()
