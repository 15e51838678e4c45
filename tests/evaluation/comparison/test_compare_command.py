import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import promptmix
from promptmix.system.checksums import unseal

SIZE = 40
ROWS = [{"text": f"pet number {n} is here", "label": int(n % 4 > 0)} for n in range(SIZE)]
RIGHT = [["cat", "dog"][row["label"]] for row in ROWS]
KIND = {"jinja": "{{ text }}? ||| {{ answer_choices[label] }}", "answer_choices": "cat ||| dog"}
SAY = {"jinja": "Say it ||| {{ text }}"}
ARMS = "--arm", "old=a", "--arm", "new=b"


def guesses(wrong):
    """The first `wrong` rows are wrong."""
    return [{"cat": "dog", "dog": "cat"}[x] if n < wrong else x for n, x in enumerate(RIGHT)]


@pytest.fixture
def save(cli, write_experiment, tmp_path, monkeypatch):
    """Scores each task's predictions into the folder `out`."""
    monkeypatch.chdir(tmp_path)

    def save(out, templates=None, rows=ROWS, toml="", status=0, **predictions):
        templates = templates or {"one": KIND, "two": KIND, "three": KIND}
        entries = [{"name": name, **entry} for name, entry in templates.items()]
        datasets = {name.partition("_")[0] for name in predictions}
        sheet = write_experiment(
            "dataset,groups,source\n" + "".join(f"{name},eval,{name}\n" for name in datasets),
            toml=toml,
            rows=dict.fromkeys(datasets, rows),
            templates=dict.fromkeys(datasets, entries),
        )
        (folder := Path(f"{out}-predictions")).mkdir(exist_ok=True)
        for name, lines in predictions.items():
            (folder / f"{name}.txt").write_text("\n".join(lines))
        done = cli("eval", *predictions, "-e", sheet, "--predictions", folder, "--out", out)
        assert done.status == status, done.err
        return done

    return save


@pytest.fixture
def compare(cli):
    return lambda *arguments: cli("compare", *(arguments or ARMS), "--json")


def make_old(*folders):
    """Leaves only what version 0.2.0 wrote for generated answers."""
    for folder in map(Path, folders):
        saved = unseal((folder / "results.json").read_bytes())
        del saved["scoring"]
        saved["format"] = 1
        for task in saved["tasks"]:
            del task["shots"]
        (folder / "results.json").write_text(json.dumps(saved))
        for path in folder.glob("*/*.jsonl"):
            lines = [json.loads(line) for line in path.read_text().splitlines()]
            later = ("checksum", "choices", "gold", "group")
            kept = ({key: x[key] for key in x if key not in later} for x in lines)
            path.write_text("".join(json.dumps(record) + "\n" for record in kept))


def test_a_score_is_the_median_over_prompts_averaged_over_runs(save, compare, cli):
    for out, wrong in {"a0": 20, "a1": 22, "b0": 2, "b1": 4, "b2": 3}.items():
        pets = {"pets_one": guesses(0), "pets_two": guesses(wrong), "pets_three": guesses(SIZE)}
        save(out, cats_one=guesses(10), **pets)
    arms = "--arm", "old=a0,a1", "--arm", "new=b0, b1/results.json,b2/"
    found = compare(*arms).json
    (cats, pets), (overall,) = found["datasets"], found["overall"]

    assert [cats[key] for key in ("dataset", "difference", "low", "high", "p")] == [
        "cats",
        0,
        0,
        0,
        1,
    ]
    assert (pets["baseline_score"], pets["score"], pets["difference"]) == (47.5, 92.5, 45)
    assert (pets["arm"], pets["examples"], pets["majority"]) == ("new", 40, 75)
    assert 20 < pets["low"] < 35 and 55 < pets["high"] < 70
    assert pets["p"] == 2 * pets["p_uncorrected"] < 0.001
    assert (overall["difference"], overall["covers_seeds"], found["warnings"]) == (22.5, True, [])
    assert compare(*arms).json == found
    table = cli("compare", *arms).out
    assert "pets 40 47.5 92.5 +45.0 [+" in " ".join(table.split())
    assert max(map(len, table.splitlines())) <= 80


def test_a_dataset_scored_in_two_ways_counts_once_in_the_mean(save, compare):
    templates = {"one": KIND, "say": SAY | {"metrics": ["Squad"]}}
    said = [row["text"] for row in ROWS]
    save("a", templates, pets_one=guesses(8), pets_say=said, cats_one=guesses(12))
    save("b", templates, pets_one=RIGHT, pets_say=said, cats_one=RIGHT)
    found = compare().json

    assert [each["difference"] for each in found["datasets"]] == [30, 20, 0]
    assert [found["overall"][0][key] for key in ("difference", "examples")] == [20, 2 * SIZE]


def test_one_run_does_not_cover_seeds(save, compare):
    save("a", pets_one=guesses(8))
    save("b", pets_one=guesses(4))
    done = compare()

    assert "Seed noise is not covered for 'old' and 'new'" in done.err
    assert not done.json["overall"][0]["covers_seeds"]


def test_the_function_gives_what_the_command_prints(save, compare):
    save("a", pets_one=guesses(8), cats_one=RIGHT)
    save("b", pets_one=guesses(4), cats_one=RIGHT)
    found = promptmix.compare({"old": "a", "new": [Path("b")]})

    assert found.to_json() == compare().json
    table = found.to_pandas()
    assert list(table["dataset"]) == ["cats", "pets", "Mean of 2"]
    assert list(table["difference"]) == [0, 10, 5]
    assert repr(found).startswith("<ArmComparison against old: new +5.0 [")
    with pytest.raises(promptmix.PromptmixError, match="two arms or more"):
        promptmix.compare({"old": "a", "new": []})


def test_other_settings_are_named_only_if_they_change_an_input(save, compare):
    save("a", pets_one=RIGHT)
    save("b", toml="field_limit = 100", pets_one=RIGHT)
    save("c", toml="field_limit = 5", pets_one=RIGHT)

    assert "differ in their settings" not in compare().err
    assert "differ in their settings" in compare("--arm", "x=a", "--arm", "y=c").err


def test_grouped_rows_are_drawn_together(save, compare):
    def interval(name, toml):
        for out, wrong in (("a", 16), ("b", 0)):
            save(name + out, toml=toml, pets_one=guesses(wrong))
        (found,) = compare("--arm", f"x={name}a", "--arm", f"y={name}b").json["datasets"]
        return found["units"], found["high"] - found["low"]

    rows, narrow = interval("rows", "")
    groups, wide = interval("groups", '[datasets.pets]\ngroup = "{{ text.split()[2]|int // 4 }}"')

    assert (rows, groups) == (40, 10)
    assert 2 < wide / narrow < 2.7
    make_old("groupsa")
    assert compare("--arm", "x=groupsa", "--arm", "y=groupsb").json["datasets"][0]["units"] == 10


@pytest.mark.slow
def test_an_error_rate_stays_out_of_a_mean_of_scores(save, compare, cli):
    templates = {"kind": KIND | {"metrics": ["F1", "Accuracy"]}, "say": SAY | {"metrics": ["WER"]}}
    said = [row["text"] for row in ROWS]
    save("a", templates, pets_kind=guesses(8), pets_say=["pet"] * 20 + said[20:])
    save("b", templates, pets_kind=guesses(0), pets_say=said)
    found = compare().json
    f1, wer = found["datasets"]

    # Spelled out, 18 of the numbers are two words.
    assert wer["difference"] == pytest.approx(-100 * 80 / (200 + 18))
    assert (wer["lower_is_better"], wer["majority"]) == (True, None)
    assert f1["majority"] == pytest.approx(100 * 60 / 70)
    assert found["overall"][0]["difference"] == f1["difference"] == pytest.approx(100 * 8 / 56)
    assert "lower is better: pets (wer)" in found["warnings"][-1]
    assert compare(*ARMS, "--metric", "accuracy").json["datasets"][0]["difference"] == 20
    table = cli("compare", "--arm", "one_prompt_per_dataset=a", "--arm", "all_prompts=b").out
    assert "by wer (lower is better)" in table
    assert max(len(line) for line in table.splitlines() if "[" in line) <= 70
    assert "Did you mean 'accuracy'" in compare(*ARMS, "--metric", "acuracy").err


def test_old_results_are_refused_only_for_metrics_that_need_more(save, compare, cli):
    templates = {"kind": KIND | {"metrics": ["F1"]}, "plain": KIND}
    templates |= {"say": SAY | {"metrics": ["BLEU"]}, "ask": SAY | {"metrics": ["Trivia QA"]}}

    def save_both():
        for out, wrong in (("a", 8), ("b", 4)):
            said = ["pet"] * wrong + [row["text"].replace(" ", "-", 1) for row in ROWS[wrong:]]
            texts = dict.fromkeys(("pets_say", "pets_ask"), said)
            save(out, templates, pets_kind=guesses(wrong), pets_plain=guesses(wrong), **texts)

    def intervals(done):
        return {x["metric"]: (x["low"], x["high"]) for x in done.json["datasets"]}

    save_both()
    whole = intervals(compare())
    make_old("a", "b")
    old = compare()

    assert (old.status, "f1 of pets cannot be compared" in old.err) == (1, True)
    assert "--predictions a" in old.err
    assert intervals(old) == {key: whole[key] for key in ("accuracy", "bleu", "em")}
    for name in "ab":
        tasks = [f"pets_{template}" for template in templates]
        cli("eval", *tasks, "-e", "mine.csv", "--predictions", name, "--out", name * 2)
    assert intervals(compare("--arm", "old=aa", "--arm", "new=bb")) == whole


def test_only_shared_prompts_and_rows_are_compared(save, compare):
    save("a", pets_one=guesses(8), pets_two=guesses(8), pets_three=guesses(8))
    templates = {"one": KIND, "two": KIND | {"answer_choices": "dog ||| cat"}}
    rows = [{"text": "another", "label": 0}, *ROWS[1:36]]
    save("b", templates, rows, pets_one=RIGHT[:36], pets_two=RIGHT[:36])
    done = compare()
    (found,) = done.json["datasets"]

    assert (done.status, found["prompts"], found["examples"], found["difference"]) == (0, 1, 35, 20)
    assert "1 of 3 prompts, because the runs have different templates: pets_two" in done.err
    assert "1 of 3 prompts, because there is no such score in b: pets_three" in done.err
    assert "the 35 examples that all runs share. Left out 5" in done.err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda text: text.replace('"prediction": "cat"', '"prediction": "dog"', 1),
            "is damaged (line 1)",
        ),
        (lambda text: text.replace("checksum", "checksun", 1), "is damaged (line 1)"),
        (lambda text: text[:-9], "it has 39 of the 40 answers"),
    ],
)
def test_damaged_answers_are_refused_and_made_again(save, compare, damage, message):
    save("a", pets_one=guesses(8))
    save("b", pets_one=RIGHT)
    whole, path = compare().json, Path("b/pets_one/train.jsonl")
    path.write_text(damage(path.read_text()))

    assert message in compare().err
    assert ("is damaged" in save("b", pets_one=RIGHT).err) == ("line" in message)
    assert compare().json == whole


def test_a_damaged_score_is_refused(save, compare, cli):
    save("a", pets_one=guesses(8))
    save("b", pets_one=RIGHT)
    path = Path("a/results.json")
    path.write_text(path.read_text().replace('"accuracy": 80.0', '"accuracy": 90.0'))
    again = save("a", status=1, pets_one=guesses(8))

    for done in (again, compare(), cli("report", "a", "--out", "page.html")):
        assert "results.json: the results are damaged" in done.err
    assert cli("verify", "a", "--json").json["counts"]["damaged"] == 1


def test_verify_names_each_task_whose_answers_are_bad(save, cli):
    def states():
        done = cli("verify", "a", "--json")
        return done.status, [each["state"] for each in done.json["files"]]

    save("a", pets_one=RIGHT, pets_two=RIGHT, pets_three=RIGHT)
    assert states() == (0, ["ok"] * 4)
    make_old("a")
    assert states() == (0, ["unverified"] * 4)
    one, two, three = (Path(f"a/pets_{name}/train.jsonl") for name in ("one", "two", "three"))
    one.write_bytes(bytes(9) + one.read_bytes()[9:])
    two.write_bytes(two.read_bytes()[:-9])
    three.unlink()
    assert states() == (1, ["unverified", "damaged", "damaged", "missing"])


def test_edited_answers_are_scored_with_a_warning(save, cli):
    save("a", pets_one=RIGHT)
    path = Path("a/pets_one/train.jsonl")
    path.write_text(path.read_text().replace('"prediction": "cat"', '"prediction": "dog"'))
    done = cli("eval", "pets_one", "-e", "mine.csv", "--predictions", "a", "--json")

    assert done.json["tasks"][0]["metrics"] == {"accuracy": 75}
    assert "train.jsonl:1: this answer was edited or damaged" in done.err


def test_other_predictions_do_not_replace_those_saved(save):
    save("a", pets_one=RIGHT)

    assert "another predictions file" in save("a", status=1, pets_one=guesses(1)).err


def test_slips_are_named(save, compare):
    save("a", pets_one=RIGHT)
    save("b", cats_one=RIGHT)
    shutil.copytree("a", "copy")
    save("c", pets_one=guesses(1))
    slips = {
        "x=a": "give two arms",
        "a b": "'a' needs a name and folders",
        "x=a x=b": "two arms are named 'x'",
        "x=a,./a y=b": "given twice, in the arm 'x'",
        "x=a y=b/../a": "given twice, in 'x' and 'y'",
        "x=a y=nowhere": "nowhere/results.json: no such file",
        "x=a y=b": "share nothing to compare",
    }
    for arms, message in slips.items():
        done = compare(*(f"--arm={arm}" for arm in arms.split()))
        assert done.status and message in done.err, arms
    assert "hold the same answers" in compare("--arm", "x=a,copy", "--arm", "y=c").err


def test_an_arms_name_and_its_folders_may_hold_equals_signs(save, compare):
    save("seed=0", pets_one=RIGHT)
    save("b", pets_one=guesses(1))

    assert compare("--arm", "lr=1e-3=seed=0", "--arm", "lr=1e-4=b").json["arms"] == [
        {"name": "lr=1e-3", "runs": ["seed=0"]},
        {"name": "lr=1e-4", "runs": ["b"]},
    ]


def test_every_chart_is_saved_with_its_n_error_and_majority(save, cli):
    for out, wrong in (("a", 8), ("b", 0)):
        save(out, {"one": KIND | {"metrics": ["F1"]}}, pets_one=guesses(wrong))
    arms = "--arm", "old=a", "--arm", "<b>&=b"
    done = cli("report", "a", *arms, "--out", "page.html", "--svg", "charts", "--json")
    texts = {
        Path(x).stem: "|".join(ElementTree.parse(x).getroot().itertext()) for x in done.json["svg"]
    }

    assert list(texts) == ["differences-b", "arms-pets", "prompts-pets-generate-f1"]
    for part in ("<b>& (1 run) against old", "|40|", "|85.7|", "|+14.3|", "noise is not covered"):
        assert part in texts["differences-b"]
    for name in list(texts)[1:]:
        assert all(part in texts[name] for part in ("n = 40", "majority 85.7"))
    assert "85.7 \u00b1" in texts["arms-pets"] and "without seed noise" in texts["arms-pets"]
    assert "median \u00b1 SE" in texts["prompts-pets-generate-f1"]
    assert Path("page.html").read_text().count("<svg") == 3
    assert "<b>&" not in Path("page.html").read_text()
