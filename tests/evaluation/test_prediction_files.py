import json

import pytest

import promptmix
from promptmix.errors import SourceError
from promptmix.evaluation.prediction_files import score_files
from promptmix.evaluation.split import EvalSplit

ROWS = [{"text": "a", "label": label} for label in (0, 1, 1, 1)]
TWIN = "pets_kind_score_eval"


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def score(cli, write_experiment, tmp_path):
    sheet = write_experiment(rows={"pets": ROWS})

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
        ("pets_kind", {"other.txt": ""}, "no predictions for pets_kind"),
        (TWIN, {f"{TWIN}.txt": "1\n" * 7 + "high"}, ".txt:8: 'high' is not a number"),
    ],
)
def test_predictions_that_do_not_fit_are_refused(score, task, files, message):
    result = score(task, files)
    assert result.status == 1
    assert message in result.err


def test_the_median_and_the_interquartile_range_are_over_prompts(write_experiment, tmp_path):
    templates = [{"name": str(n), "jinja": "q ||| a"} for n in range(4)]
    experiment = promptmix.load(
        write_experiment(templates={"pets": templates}, rows={"pets": ROWS})
    )
    for name, right in zip(experiment.tasks, (0, 1, 2, 4), strict=True):
        (tmp_path / f"{name}.txt").write_text("a\n" * right + "b\n" * (4 - right))

    (dataset,) = score_files(list(experiment.tasks.values()), tmp_path, None).datasets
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
        try:
            truths = [example.truth for example in EvalSplit(task)]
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
