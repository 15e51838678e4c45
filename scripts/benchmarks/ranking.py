"""Rank classification against scoring each pair, and against lm-evaluation-harness."""

import argparse
import itertools
import json
import os
import sys
import tempfile
from pathlib import Path

from measure import measure, real_datasets

import promptmix
from promptmix.examples.lazy import LazySplit

RANKERS = Path(__file__).parent / "baselines/rankers.py"
TASKS = ("super_glue_cb_GPT_3_style", "super_glue_rte_GPT_3_style")
# Its default, and the size that the other baseline uses.
HARNESS_BATCH_SIZES = (1, 8)
T5, CHAT = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
# It scores other tokens, so its predictions may differ.
AS_IS = "lm-evaluation-harness without the end token, batches of 1"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, help="tasks of the t0 experiment")
    parser.add_argument("--model", help="a model of T5's family, or with --chat a chat model")
    parser.add_argument("--chat", action="store_true", help="rank through the chat template")
    parser.add_argument("--harness-python", help="an interpreter that has lm-eval installed")
    parser.add_argument("--limit", type=int, help="use only the first rows of each task")
    return parser.parse_args()


def validation_examples(
    names: list[str], limit: int | None
) -> dict[str, tuple[list[str], list[list[str]]]]:
    os.environ["PROMPTMIX_DATA"] = str(real_datasets())
    tasks, examples = promptmix.load("t0").tasks, {}
    for name in names:
        split = LazySplit(tasks[name], "validation")
        columns = split.of_rows(range(len(split.rows))[:limit]).table.to_pydict()
        examples[name] = columns["inputs_pretokenized"], columns["answer_choices"]
    return examples


def predictions(scores: list[float], choices: list[list[str]]) -> list[int]:
    remaining = iter(scores)
    rows = [list(itertools.islice(remaining, len(row))) for row in choices]
    return [row.index(max(row)) for row in rows]


def main() -> None:
    given = arguments()
    examples = validation_examples(given.tasks, given.limit)
    model, kind = given.model or (CHAT if given.chat else T5), "-chat" * given.chat
    ways = {"promptmix": (sys.executable, f"promptmix{kind}")}
    if not given.chat:
        ways["each pair, batches of 8"] = (sys.executable, "pairs")
    elif given.harness_python:
        ways[AS_IS] = (given.harness_python, "harness-chat-as-is", 1)
    for size in HARNESS_BATCH_SIZES if given.harness_python else ():
        ways[f"lm-evaluation-harness, batches of {size}"] = (
            given.harness_python,
            f"harness{kind}",
            size,
        )

    results, differing = {}, 0
    with tempfile.TemporaryDirectory() as folder:
        workload = Path(folder) / "workload.json"
        workload.write_text(json.dumps(examples))
        for label, (python, way, *settings) in ways.items():
            print(f"Running {label}", file=sys.stderr)
            usage = measure([python, RANKERS, workload, way, model, *settings])
            results[label] = json.loads(usage.output.splitlines()[-1])

    for task, (_, choices) in examples.items():
        ours = results["promptmix"][task]
        print(f"{task}: {len(choices)} examples, {ours['seconds']:.1f} s of CPU on one thread")
        for label in list(ways)[1:]:
            theirs = results[label][task]
            picked = (predictions(result["scores"], choices) for result in (ours, theirs))
            changed = sum(a != b for a, b in zip(*picked, strict=True))
            gap = max(abs(a - b) for a, b in zip(ours["scores"], theirs["scores"], strict=True))
            differing += changed * (label != AS_IS)
            print(
                f"  {label}: {theirs['seconds']:.1f} s, {theirs['seconds'] / ours['seconds']:.2f} "
                f"times as long; {changed} predictions differ, scores by at most {gap:.0e}"
            )
    if differing:
        sys.exit("The predictions differ, so the times cannot be compared.")


if __name__ == "__main__":
    main()
