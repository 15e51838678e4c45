import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

import promptmix
from promptmix.evaluation.split import EvalSplit
from promptmix.examples.lazy import LazySplit
from promptmix.system.errors import SourceError

ROWS = [{"text": "a", "label": label} for label in (0, 1, 1, 1)]
RIGHT = ["cat", "dog", "dog", "dog"]
TWIN = "pets_kind_score_eval"
SHARD = "pets_kind-predict.jsonl-0000"


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def score(cli, write_experiment, tmp_path):
    sheet = write_experiment(rows={"pets": {"test": ROWS}})

    def score(task, files):
        (tmp_path / "p").mkdir()
        for name, text in files.items():
            (tmp_path / "p" / name).write_text(text, encoding="utf-8", newline="")
        return cli("eval", task, "-e", sheet, "--predictions", tmp_path / "p", "--json")

    return score


@pytest.mark.parametrize(
    "files",
    [
        {"pets_kind.txt": "\ufeffcat\r\n dog \r\n\r\ndog\r\n\r\n"},
        {"pets_kind_9_outputs": "x\nx\nx\nx", "pets_kind_10_outputs": "cat\ndog\ndog\n"},
        {
            "pets_kind.jsonl": jsonl(
                *({"row": n, "prediction": "dog" * (n > 0)} for n in (3, 2.0, 0, 1))
            )
        },
        {
            "pets_kind-000100.jsonl": jsonl(
                *({"output": x, "prediction": 1} for x in ["0", *["dog"] * 3])
            )
        },
    ],
)
def test_three_right_and_one_unparsable(score, files):
    task = score("pets_kind", files).json["tasks"][0]
    assert (task["metrics"]["accuracy"], task["unparsable"]) == (75, 1)


@pytest.mark.parametrize(
    "files",
    [
        {f"{TWIN}_5_outputs": "-1\n-2\n-2\n-1\n-2\n-1\n-1\n-2"},
        {f"{TWIN}.jsonl": jsonl(*({"scores": x} for x in ([1, 0], [0, 1], [0, 1], [1, 0])))},
        {f"{TWIN}-000005.jsonl": jsonl(*({"score": x} for x in (1, 0, 0, 1, 0, 1, 1, 0)))},
    ],
)
def test_scores_of_choices(score, files):
    assert score(TWIN, files).json["tasks"][0]["metrics"] == {"accuracy": 75}


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        (
            "pets_kind",
            {"pets_kind.txt": "cat\ndog"},
            "it has 2 lines, but pets_kind has 4 examples",
        ),
        ("pets_kind", {"pets_kind.jsonl": "cat"}, "pets_kind.jsonl:1: this is not a JSON object"),
        ("pets_kind", {"pets_kind.jsonl": jsonl({"row": 0, "prediction": "x"})}, "3 of the 4"),
        ("pets_kind", {"pets_kind.jsonl": jsonl({"row": 9, "prediction": "x"})}, ":1: row 9"),
        (
            "pets_kind",
            {"pets_kind.jsonl": jsonl(*({"target": x, "prediction": x} for x in RIGHT[::-1]))},
            "pets_kind.jsonl:1: by its place this is the answer to row 0",
        ),
        (
            "pets_kind",
            {"pets_kind.jsonl": jsonl(*[{"inputs_pretokenized": "b?", "prediction": "x"}] * 4)},
            "has these inputs_pretokenized: 'b?'",
        ),
        ("pets_kind", {f"{SHARD}0-of-00002": ""}, "00001-of-00002 is missing"),
        (
            "pets_kind",
            {f"{SHARD}{n}-of-00002": jsonl(*[{"prediction": "x"}] * 2) for n in (0, 1)},
            "shards are not in source order",
        ),
        (
            "pets_kind",
            {
                f"{SHARD}{n}-of-00002": jsonl(*[{"input": "a?", "prediction": RIGHT[n]}] * 2)
                for n in (0, 1)
            },
            "examples with different targets have this input",
        ),
        ("pets_kind", {"other.txt": ""}, "no predictions for pets_kind"),
        (TWIN, {f"{TWIN}.txt": "1\n" * 7 + "high"}, ".txt:8: 'high' is not a number"),
    ],
)
def test_predictions_that_do_not_fit_are_refused(score, task, files, message):
    result = score(task, files)
    assert result.status == 1
    assert message in result.json["failures"][0]["error"]


@pytest.mark.parametrize(
    "task", ["tickets_route", "tickets_route_score_eval", "reviews_is_positive"]
)
def test_perfect_answers_in_the_order_of_a_cache_or_of_shards_score_100(task):
    folder = Path(__file__).parent / "predictions_order"
    (file,) = folder.glob(f"{task}-*")

    for path in (folder, file):
        (scored,) = promptmix.evaluate(task, "sample", predictions=path).tasks
        assert scored.metrics["accuracy"] == 100


@pytest.mark.parametrize("task", ["tickets_route", "tickets_route_score_eval"])
def test_t5s_outputs_are_joined_through_the_files_beside_them(tmp_path, task):
    log = Path(__file__).parent / f"predictions_order/{task}-000000.jsonl"
    records = list(map(json.loads, log.read_text().splitlines()))
    files = {
        "inputs": [record["input"]["inputs_pretokenized"].encode() for record in records],
        "targets": [record["target"] for record in records],
        "7_outputs": [record.get("score", record.get("output")) for record in records],
    }
    for ending, lines in files.items():
        (tmp_path / f"{task}_{ending}").write_text("\n".join(map(str, lines)))

    (scored,) = promptmix.evaluate(task, "sample", predictions=tmp_path).tasks
    assert scored.metrics["accuracy"] == 100


@pytest.mark.parametrize("seed", range(12))
def test_neither_order_nor_shards_change_a_score(write_experiment, tmp_path, seed):
    draw, is_twin, key = random.Random(seed), seed % 2, ("text", "position")[seed // 2 % 2]
    labels = draw.choices([0, 1, None], [3, 3, 1], k=30)
    rows = [{"text": f"pet {draw.randrange(20)}", "label": label} for label in labels]
    sheet = write_experiment(rows={"pets": {"test": rows}})
    # As a model's answer does, a guess follows from the input.
    guesses = {row["text"]: draw.randrange(2) for row in rows}
    labelled = [(number, row) for number, row in enumerate(rows) if row["label"] is not None]
    records = []
    for position, (number, row) in enumerate(labelled):
        guess, text = guesses[row["text"]], f"{row['text']}?"
        for choice in (0, 1) if is_twin else [row["label"]]:
            features = {"inputs_pretokenized": text, "targets_pretokenized": RIGHT[choice]}
            if key == "position":
                features = {"idx": [position, choice]} if is_twin else {"row": number}
            said = {"score": float(choice == guess)} if is_twin else {"prediction": RIGHT[guess]}
            records.append({"inputs": features} | said)
    draw.shuffle(records)
    task, count = TWIN if is_twin else "pets_kind", draw.randint(1, 3)
    for shard in range(count):
        name = f"{task}-{'score' if is_twin else 'predict'}.jsonl-{shard:05}-of-{count:05}"
        (tmp_path / name).write_text(jsonl(*records[shard::count]))

    results = promptmix.evaluate(task, sheet, predictions=tmp_path)
    right = sum(guesses[row["text"]] == row["label"] for _, row in labelled)
    assert (results.failures, results.warnings) == ({}, [])
    assert results.tasks[0].metrics["accuracy"] == pytest.approx(100 * right / len(labelled))


@pytest.mark.parametrize("lines", ["Paris\nNone\nNone", "Paris"])
def test_a_row_without_a_target_is_counted_and_not_scored(write_experiment, tmp_path, lines):
    rows = [{"q": "France?", "a": "Paris"}, {"q": "Peru?", "a": None}, {"q": "Chad?"}]
    templates = {"d": [{"name": "ask", "jinja": "{{ q }} ||| {{ a }}"}]}
    sheet = write_experiment(templates=templates, rows={"d": {"test": rows}})
    (tmp_path / "p.txt").write_text(lines)

    (task,) = promptmix.evaluate("d_ask", sheet, predictions=tmp_path / "p.txt").tasks
    assert (task.examples, task.unlabelled, next(iter(task.metrics.values()))) == (1, 2, 100)


@pytest.mark.parametrize(
    ("groups", "splits", "asked", "scored"),
    [
        ("train;eval", ["train", "valid"], None, "valid"),
        ("train;eval", ["train", "eval"], None, "eval"),
        ("train;eval", ["train"], None, None),
        ("train;eval", ["train"], "train", "train"),
        ("eval", ["train"], None, "train"),
    ],
)
def test_training_rows_are_scored_only_on_request(
    write_experiment, tmp_path, groups, splits, asked, scored
):
    sheet = f"dataset,groups,source\npets,{groups},pets\n"
    sheet = write_experiment(sheet, rows={"pets": dict.fromkeys(splits, ROWS)})
    (tmp_path / "pets_kind.txt").write_text("\n".join(RIGHT))
    results = promptmix.evaluate("pets_kind", sheet, predictions=tmp_path, split=asked)

    assert [task.split for task in results.tasks] == [scored] * bool(scored)
    assert ('split="train"' in results.failures.get("pets_kind", "")) == (not scored)


def test_the_median_and_the_interquartile_range_are_over_prompts(write_experiment, tmp_path):
    templates = [{"name": str(n), "jinja": "q ||| a"} for n in range(4)]
    experiment = promptmix.load(
        write_experiment(templates={"pets": templates}, rows={"pets": {"test": ROWS}})
    )
    for name, right in zip(experiment.tasks, (0, 1, 2, 4), strict=True):
        (tmp_path / f"{name}.txt").write_text("a\n" * right + "b\n" * (4 - right))

    (dataset,) = promptmix.evaluate("*", experiment, predictions=tmp_path).datasets
    # The quartiles of 0, 25, 50 and 100 are 18.75 and 62.5.
    assert (dataset.prompts, dataset.median, dataset.iqr) == (4, 37.5, 43.75)


@pytest.mark.slow
def test_perfect_and_wrong_predictions_on_every_real_task(shared, tmp_path, monkeypatch, cli):
    import pyarrow.parquet as pq

    for path in (shared / "data/datasets").rglob("*.parquet"):
        short = tmp_path / "data" / path.relative_to(shared / "data/datasets")
        short.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pq.read_table(path).slice(0, 12), short)
    monkeypatch.setenv("PROMPTMIX_DATA", str(tmp_path / "data"))
    attainable = {}
    for task in promptmix.load("d4").tasks.values():
        if not task.dataset.source.origin().startswith(str(tmp_path)):
            continue
        if task.dataset.name == "app_reviews":
            continue  # Its only split is trained on, so `eval` refuses it.
        try:
            split = EvalSplit(task, LazySplit(task.base, task.dataset.source.eval_split()), None)
            truths = [example.truth for example in split]
        except SourceError:
            continue
        if not (labelled := [truth for truth in truths if truth.references]):
            continue
        with_gold = sum(bool(truth.gold) for truth in labelled) / len(labelled)
        # A label that is none of the choices cannot be hit by choosing.
        attainable[task.name] = (
            100 * with_gold if task.score_eval or task.prompt.fixed_choices else 100
        )
        for folder, sign in (("perfect", 1), ("wrong", -1)):
            records = [
                {"scores": [sign * (i in truth.gold) for i in range(len(truth.choices))]}
                if task.score_eval
                else {"prediction": "".join(truth.references[-1:]) if sign > 0 else ""}
                for truth in truths
            ]
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / f"{task.name}.jsonl").write_text(jsonl(*records))

    perfect, wrong = (
        cli("eval", *attainable, "--predictions", tmp_path / folder, "--json").json["tasks"]
        for folder in ("perfect", "wrong")
    )
    assert len(perfect) == len(wrong) == len(attainable) > 1000
    for good, bad in zip(perfect, wrong, strict=True):
        for name in {"accuracy", "em", "rouge1"} & good["metrics"].keys():
            best = attainable[good["name"]] if name == "accuracy" else 100
            assert good["metrics"][name] == pytest.approx(best), good
            assert bad["metrics"][name] < 10, bad


def test_the_command_loads_no_heavy_library(write_experiment, tmp_path):
    sheet = write_experiment(rows={"pets": {"test": ROWS}})
    (file := tmp_path / "p.txt").write_text("\n".join(RIGHT))
    command = ["promptmix", "eval", "pets_kind", "-e", sheet, f"--predictions={file}"]
    python = [sys.executable, "-X", "importtime", "-m"]
    # The first run copies the rows.
    for _ in range(2):
        done = subprocess.run([*python, *command], capture_output=True, text=True, check=True)

    loaded = {line.rpartition(" ")[2] for line in done.stderr.splitlines()}
    assert "pyarrow" in loaded
    assert not loaded & {"pandas.core", "torch", "transformers", "promptmix.models.loading"}


def own_ids(write_experiment, ids):
    rows = [{"text": f"pet {n}", "label": n % 2, "idx": id_} for n, id_ in enumerate(ids)]
    return write_experiment(rows={"pets": {"test": rows}}), rows


@pytest.mark.parametrize("ids", [(0, 1, 2, 3), (70, 71, 5, 9)])
def test_lines_are_joined_by_the_datasets_own_idx(write_experiment, tmp_path, ids):
    sheet, rows = own_ids(write_experiment, ids)
    lines = ({"idx": row["idx"], "prediction": RIGHT[row["label"]]} for row in rows[::-1])
    (file := tmp_path / "p.jsonl").write_text(jsonl(*lines))

    (task,) = promptmix.evaluate("pets_kind", sheet, predictions=file).tasks
    assert task.metrics["accuracy"] == 100


def test_an_idx_that_may_be_a_position_or_an_id_needs_the_input(write_experiment, tmp_path):
    sheet, rows = own_ids(write_experiment, (1, 0, 3, 2))
    lines = [{"idx": row["idx"], "prediction": RIGHT[row["label"]]} for row in rows]
    (file := tmp_path / "p.jsonl").write_text(jsonl(*lines))
    results = promptmix.evaluate("pets_kind", sheet, predictions=file)
    assert "a position, or the dataset's own" in results.failures["pets_kind"]

    file.write_text(jsonl(*(line | {"input": f"pet {n}?"} for n, line in enumerate(lines))))
    (task,) = promptmix.evaluate("pets_kind", sheet, predictions=file).tasks
    assert task.metrics["accuracy"] == 100


def test_saved_answers_are_not_scored_on_other_rows(write_experiment, tmp_path):
    def score(text, labels, **paths):
        rows = [{"text": f"{text} {n}", "label": label} for n, label in enumerate(labels)]
        sheet = write_experiment(rows={"pets": {"test": rows}})
        return promptmix.evaluate("pets_kind", sheet, **paths)

    (tmp_path / "p.txt").write_text("cat\ndog")
    score("pet", [0, 1], predictions=tmp_path / "p.txt", out=(saved := tmp_path / "saved"))

    assert score("pet", [1, 1], predictions=saved).tasks[0].metrics["accuracy"] == 50
    assert (
        "test.jsonl:1: `eval` saved"
        in score("stray", [1, 1], predictions=saved).failures["pets_kind"]
    )


def test_changed_rows_are_not_blamed_on_the_predictions(write_experiment, tmp_path):
    (tmp_path / "p.txt").write_text("cat\ndog\ndog")
    for last in (1, None):
        rows = [{"text": f"pet {n}", "label": label} for n, label in enumerate([0, 1, last])]
        sheet, out = write_experiment(rows={"pets": {"test": rows}}), tmp_path / "out"
        results = promptmix.evaluate("pets_kind", sheet, predictions=tmp_path / "p.txt", out=out)
    assert "were made with another data. " in results.failures["pets_kind"]


def test_other_answers_to_a_secret_test_set_are_not_taken_for_the_saved(write_experiment, tmp_path):
    templates = {"d": [{"name": "ask", "jinja": "{{ q }} ||| {{ a }}"}]}
    rows = {"train": [{"q": "Peru?", "a": "Lima"}], "test": [{"q": "France?", "a": None}]}
    sheet, file = write_experiment(templates=templates, rows={"d": rows}), tmp_path / "p.txt"
    failures = []
    for answer in ("Lyon", "Lyon", "Paris"):
        file.write_text(answer)
        results = promptmix.evaluate("d_ask", sheet, predictions=file, out=tmp_path / "out")
        failures.append(results.failures.get("d_ask", ""))
    assert failures[:2] == ["", ""]
    assert "another predictions file" in failures[2]


def test_empty_last_lines_never_shift_the_rows(write_experiment, tmp_path):
    rows = [{"text": "pet", "label": label} for label in (None, 0, 1)]
    sheet, file = write_experiment(rows={"pets": {"test": rows}}), tmp_path / "p.txt"
    file.write_text("cat\ndog\n\n")

    failures = promptmix.evaluate("pets_kind", sheet, predictions=file).failures
    assert "p.txt:3: the empty lines" in failures["pets_kind"]


@pytest.mark.parametrize(
    ("task", "items"),
    [
        ("pets_kind", ["cat", "dog", "dog", ""]),
        ("pets_kind", [{"row": n, "prediction": "dog"} for n in (3, 2, 0, 1)]),
        (TWIN, [[0, 1]] * 4),
        (TWIN, [0, 1] * 4),
    ],
)
def test_a_json_array(score, task, items):
    result = score(task, {f"{task}.json": json.dumps(items, indent=1)})
    assert result.json["tasks"][0]["metrics"] == {"accuracy": 75}
