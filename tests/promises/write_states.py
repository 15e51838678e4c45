"""Saves states of streams whose examples depend on the defaults. Run it with a release:

python tests/promises/write_states.py tests/promises/stored/VERSION
"""

import hashlib
import json
import os
import sys
import tempfile
from itertools import islice
from pathlib import Path

import promptmix

SIZES = {"batch_size": 4, "lengths": {"inputs": 64, "targets": 32}}
# The name to read, the options, and the position or step at which the state is saved.
CASES = {
    "examples": ("train", {}, 10_000),
    "examples of a glob": ("*_say", {"text_only": True}, 777),
    "examples that end": ("train", {"epochs": 2}, 2_000),
    "unpacked": ("train", SIZES | {"pack": False}, 2_500),
    "packed": ("train", SIZES, 10**6),
    "packed that end": ("train", SIZES | {"epochs": 12}, 300),
    "packed that have ended": ("train", SIZES | {"epochs": 1}, 10**4),
}
SAY = {"name": "say", "jinja": "{{ text }} ||| {{ answer }}"}
ASK = {"name": "ask", "jinja": "{{ text }}? ||| {{ answer }}"}


def write_experiment(vocabulary):
    """`plain` has two prompts, so its rate changes. `gaps` has rows without a target."""
    for name, size, templates in (("plain", 700, [SAY, ASK]), ("gaps", 300, [SAY])):
        answers = (None if name == "gaps" and n % 5 == 0 else "the cat" for n in range(size))
        rows = ({"text": f"{name[0]} {n}", "answer": answer} for n, answer in enumerate(answers))
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        Path(f"templates/{name}").mkdir(parents=True)
        Path(f"templates/{name}/templates.yaml").write_text(json.dumps({"templates": templates}))
    sheet = "dataset,groups,source\nplain,train,plain.jsonl\ngaps,train,gaps.jsonl\n"
    Path("states.csv").write_text(sheet)
    Path("states.toml").write_text(f'vocabulary = "{vocabulary}"\ntemplates = ["templates"]\n')


def open_stream(case, place=0):
    name, options, _ = CASES[case]
    if "batch_size" in options:
        return promptmix.batches(name, "states.csv", start_step=place, **options)
    return promptmix.stream(name, "states.csv", start=place, **options)


def following(stream):
    """A digest of the next few examples or batches."""
    items = json.dumps(list(islice(stream, 20)), sort_keys=True, default=lambda x: x.tolist())
    return hashlib.sha256(items.encode()).hexdigest()


def saved(case):
    stream = open_stream(case, CASES[case][2])
    return {"state": stream.state_dict(), "next": following(stream)}


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve() / "states.json"
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["PROMPTMIX_HOME"] = f"{scratch}/home"
        write_experiment(Path(__file__).resolve().parents[2] / "data/sample/spiece.model")
        lines = (f" {json.dumps(case)}: {json.dumps(saved(case))}" for case in CASES)
        target.write_text("{\n" + ",\n".join(lines) + "\n}\n")
