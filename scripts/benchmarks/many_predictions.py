"""`eval --predictions --out` on many tasks, whose time should grow in step with their number."""

import json
import tempfile
from pathlib import Path

from measure import PROMPTMIX, measure

COUNTS = (1, 100, 800)
ROWS = 50


def seconds(folder: Path, count: int) -> float:
    (answers := folder / "predictions").mkdir(parents=True)
    rows = (json.dumps({"text": f"pet {n}", "label": n % 2}) for n in range(ROWS))
    (folder / "pets.jsonl").write_text("\n".join(rows))
    settings = ['templates = []\n[datasets.pets]\nsource = "test=pets.jsonl"\ngroups = ["eval"]']
    for n in range(count):
        jinja = f"Question {n}: {{{{ text }}}}? ||| {{{{ answer_choices[label] }}}}"
        settings += ["[[datasets.pets.templates]]", f'name = "t{n}"', f'jinja = "{jinja}"']
        settings += ['answer_choices = "cat ||| dog"']
        (answers / f"pets_t{n}.txt").write_text("cat\n" * ROWS)
    (folder / "pets.toml").write_text("\n".join(settings))
    command = [*PROMPTMIX, "eval", "eval", "-e", folder / "pets.toml", "--predictions", answers]
    usage = measure([*command, "--out", folder / "out", "--json"], {"PROMPTMIX_HOME": folder})
    assert len(json.loads(usage.output)["tasks"]) == count
    return usage.cpu


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        one, few, many = times = [seconds(Path(folder, str(count)), count) for count in COUNTS]
    for count, taken in zip(COUNTS, times, strict=True):
        print(f"{count} tasks of {ROWS} rows: {taken:.1f} s of CPU")
    net = (many - one) / (few - one)
    print(f"800 against 100: {many / few:.1f} times, or {net:.1f} without start-up")


if __name__ == "__main__":
    main()
