"""Inputs fitted to 256 tokens: how many fit and keep their question, and the accuracy."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from measure import PROMPTMIX, measure, real_datasets

import promptmix

LENGTH = 256
# Each dataset with its evaluation split, the columns that must survive, and two prompts to score.
DATASETS = {
    "imdb": ("test", (), ("Movie_Expressed_Sentiment", "Reviewer_Sentiment_Feeling")),
    "super_glue_multirc": ("validation", ("question", "answer"), ("found_this_answer", "grading")),
    "super_glue_boolq": ("validation", ("question",), ("GPT_3_Style", "could_you_tell_me_")),
}


def count_fits(toml: Path, prefix: str, split: str, kept: tuple[str, ...]) -> None:
    experiment = promptmix.load(toml)
    tasks = [t for t in experiment.tasks.values() if t.name.startswith(prefix) and not t.score_eval]
    names = [task.name for task in tasks]
    usage = measure([*PROMPTMIX, "prepare", *names, "-e", toml, "--split", split, "--json"])
    counts = json.loads(usage.output)["tasks"]
    source = tasks[0].dataset.source.open(split)
    rows = source.read(0, len(source), kept).to_pylist()
    too_long = lost = 0
    for task in tasks:
        last_words = task.prompt.template.jinja.split("|||")[0].split("}")[-1].strip()
        for example in promptmix.stream(task.name, experiment, split, epochs=1):
            text, fields = example["inputs_pretokenized"], kept and rows[example["row"]].values()
            too_long += len(example["inputs"]) > LENGTH
            lost += not (text.endswith(last_words) and all(x.strip() in text for x in fields))
    totals = {key: sum(c[key] for c in counts) for key in ("examples", "fitted", "impossible")}
    print(f"{prefix}: {totals}, {too_long} too long, {lost} lost their question", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=200, help="examples to score for each prompt")
    limit = parser.parse_args().limit
    os.environ["PROMPTMIX_DATA"] = str(real_datasets())
    with tempfile.TemporaryDirectory() as scratch:
        toml = Path(scratch, "fitted.toml")
        toml.write_text(f'extends = "t0"\nfit = "sentences"\ninputs_length = {LENGTH}')
        for prefix, (split, kept, _) in DATASETS.items():
            count_fits(toml, prefix, split, kept)
        names = [f"{d}_{prompt}_score_eval" for d, entry in DATASETS.items() for prompt in entry[2]]
        default = Path(scratch, "fields.toml")
        default.write_text('extends = "t0"\ncut = "fields"\nfield_limit = 0')
        for label, experiment in (("end cut", "t0"), ("fields", default), ("fitted", toml)):
            options = ["--input-eos", "--max-input-tokens", LENGTH + 1, "--limit", limit, "--json"]
            command = [*PROMPTMIX, "eval", *names, "-e", experiment, *options]
            usage = measure([*command, "--model", "google/flan-t5-small"])
            for task in json.loads(usage.output)["tasks"]:
                print(
                    f"{label:8}{task['name']:56}{task['metrics']['accuracy']:5.1f} "
                    f"± {task['standard_error']:.1f}, {task['truncated']} cut",
                    flush=True,
                )


if __name__ == "__main__":
    main()
