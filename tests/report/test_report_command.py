import json
from dataclasses import asdict
from html.parser import HTMLParser

import pytest

import promptmix
from promptmix.evaluation.results import TaskResult

MARKUP = "<script>alert(1)</script>{{7*7}}$\\x{$"
SHORT_MARKUP = '"><img src=x>$\\x{$&lt;'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts, self.sections = set(), [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]
        if tag == "section":
            self.sections.append(dict(attributes)["id"])

    def handle_data(self, text):
        self.texts.append((self.lasttag, text.strip()))


@pytest.fixture
def save(tmp_path):
    def save(folder, model, scores, dataset="quiz", **changes):
        tasks = [
            TaskResult(
                f"p{n}", dataset, "test", "rank", 40, {"accuracy": s}, 1, 25, 30, *[0] * 5, {}
            )
            for n, s in enumerate(scores)
        ]
        content = {"format": 1, "model": model, "setup": {}, "data": {}}
        content["tasks"] = [asdict(task) | changes for task in tasks]
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "results.json").write_text(json.dumps(content))
        return tmp_path / folder

    return save


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report.html"


def test_the_sample_gives_a_page_that_needs_nothing_else(cli, out):
    run = cli("report", "-e", "sample", "--out", out, "--workers", 1, "--json")
    page = Page(out)

    assert (run.status, run.json["mixture"], run.json["findings"]) == (0, "sample_train", [])
    assert page.sections == ["shares", "lengths", "findings", "overlap", "samples"]
    assert {("text", "sentiment"), ("text", "reviews")} <= set(page.texts)
    assert page.tags.isdisjoint({"script", "link", "img", "image"})
    assert {link[0] for link in page.links} == {"#"}


def test_lengths_are_those_of_the_training_split(cli, write_experiment, out):
    rows = [{"text": " ".join(["the"] * count)} for count in (1, 2, 3, 4, 9)]
    sheet = write_experiment(
        templates={"a": [{"name": "say", "jinja": "{{ text }} ||| {{ text }}"}]},
        rows={"a": {"train": rows, "validation": [{"text": "a " * 50}]}},
    )
    run = cli("report", "-e", sheet, "--out", out, "--inputs-length", 3, "--workers", 1, "--json")

    assert list(run.json["lengths"]["inputs"][0].values()) == ["a", 5, 2, 1, 2, 3, 4, 9]
    assert {("text", "40.0%"), ("code", "truncated")} <= set(Page(out).texts)


def test_results_alone_line_up_models_and_prepare_nothing(cli, save, out, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_EXPERIMENT", "sample")
    small, large = save("a", "small", [20, 30, 70]), save("b", "large", [50, 60])
    run = cli("report", small, large / "results.json", "--out", out, "--json")
    (spread,) = run.json["results"]
    page = Page(out)

    assert (run.json["mixture"], page.sections, spread["chance"]) == (None, ["results"], 25)
    assert [(m["model"], m["median"], m["iqr"]) for m in spread["models"]] == [
        ("small", 30, 25),
        ("large", 55, 5),
    ]
    assert {("text", "small"), ("text", "55.0")} <= set(page.texts)
    assert "The models differ in their prompts" in out.read_text()


def test_runs_of_one_model_are_named_by_folder_and_draw_the_same_twice(cli, save, out):
    arguments = ("report", save("a", "m", [1]), save("b", "m", [2]), "--out", out)
    cli(*arguments)
    first = out.read_bytes()
    cli(*arguments)

    assert {("text", "m (a)"), ("text", "m (b)")} <= set(Page(out).texts)
    assert out.read_bytes() == first


def test_markup_stays_text_everywhere(cli, write_experiment, save, out):
    category = SHORT_MARKUP.replace('"', "'")
    sheet = write_experiment(
        f"dataset,groups,source,category\npets,train,pets,{category}\nb,train,b,\n",
        rows={key: [{"text": MARKUP, "label": n % 2} for n in range(4)] for key in ("pets", "b")},
    )
    results = save("a", SHORT_MARKUP, [50], dataset=SHORT_MARKUP + "\x00\ud800\u4e2d")
    run = cli("report", results, "-e", sheet, "--out", out, "--inputs-length", 1)
    page = Page(out)

    assert run.status == 0
    assert page.tags.isdisjoint({"script", "img"})
    assert {("text", SHORT_MARKUP), ("text", category), ("pre", f"{MARKUP}?")} <= set(page.texts)


def test_an_unreadable_source_is_on_the_page(cli, write_experiment, tmp_path, out):
    sheet = write_experiment()
    (tmp_path / "pets/train.jsonl").write_text("{broken")

    assert cli("report", "-e", sheet, "--out", out).status == 0
    assert ("code", "source-unreadable") in Page(out).texts


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metrics": {"accuracy": "high"}}, "damaged"),
        ({"metrics": {"accuracy": float("nan")}}, "damaged"),
        ({"chance": []}, "damaged"),
        ({"surprise": 1}, "damaged"),
        ({"metrics": {}}, "no task has a score"),
    ],
)
def test_bad_results_are_refused(cli, save, out, changes, message):
    run = cli("report", save("a", "m", [1], **changes), "--out", out)

    assert (run.status, out.exists()) == (1, False)
    assert "results.json" in run.err
    assert message in run.err


def test_wrong_paths_are_refused(cli, save, tmp_path, out):
    results = save("a", "m", [1]) / "results.json"

    assert "no such file" in cli("report", tmp_path, "--out", out).err
    assert cli("report", results, "--out", results).status == 2


def test_python_writes_what_the_command_does(cli, save, out):
    results = save("a", "m", [1, 2])
    printed = cli("report", results, "-e", "sample", "--out", out, "--workers", 1, "--json").json
    page = out.read_bytes()

    written = promptmix.write_report(experiment="sample", out=out, results=results, workers=1)

    assert (written.to_json(), out.read_bytes()) == (printed, page)
    assert repr(written) == f"<Report {out}>"
    with pytest.raises(ValueError, match='metric="f1" goes with arms'):
        promptmix.write_report(out=out, metric="f1")


def test_shares_are_drawn_over_the_run_and_never_as_one_bar(cli, write_experiment, out):
    phases = "phases = [{ until = 0.75 }, { shares = { b = 0.9 } }]"
    rows = {key: [{"text": f"pet {n}", "label": n % 2} for n in range(9)] for key in "ab"}
    toml = f'[mixtures.mix]\ngroups = ["train"]\nbudget = 400\n{phases}'
    cli("report", "-e", write_experiment(toml=toml, rows=rows), "--out", out, "--workers", 1)

    assert {("text", "Phase 2"), ("text", "90.0%"), ("text", "60.0%")} <= set(Page(out).texts)
    assert "by category" not in out.read_text()
