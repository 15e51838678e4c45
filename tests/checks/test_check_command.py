import json
import re

import pytest

import promptmix
from promptmix.store.entry import store_root

PETS = [{"text": f"pet {number}", "label": number % 2} for number in range(10)]
UNLABELLED = {"pets": [*PETS, {"text": "[red]pet[/red] \x1b[2J {{ 7 * 7 }}", "label": -1}]}
PRINTING = 'missing = "print"\n'


def codes(result):
    return [finding["code"] for finding in result.json["findings"]]


def test_the_sample_has_no_findings(cli):
    result = cli("check", "-e", "sample")

    assert result.status == 0
    assert result.out.endswith("no findings.\n")


def test_an_error_fails_the_command_and_data_is_shown_as_text(cli, write_experiment):
    result = cli("check", "-e", write_experiment(rows=UNLABELLED, toml=PRINTING), "--workers", 1)

    assert result.status == 1
    assert "  pets_kind (train): " in result.out
    assert "1 of 11 examples train the model to say <NO LABEL>." in result.out
    assert r"[red]pet[/red] \x1b[2J {{ 7 * 7 }}" in result.out


@pytest.mark.parametrize(("glob", "status"), [("pets", 0), ("pets_k*", 0), ("pets_say", 1)])
def test_an_accepted_error_passes(cli, write_experiment, glob, status):
    sheet = write_experiment(rows=UNLABELLED, toml=f'{PRINTING}[accept]\nunlabelled = ["{glob}"]')

    result = cli("check", "-e", sheet, "--json", "--workers", 1)

    assert result.status == status
    assert (codes(result)[0], result.json["findings"][0]["accepted"]) == ("unlabelled", not status)


def test_an_unknown_code_cannot_be_accepted(cli, write_experiment):
    result = cli("check", "-e", write_experiment(toml='[accept]\nunlabeled = ["*"]'))

    assert result.status == 1
    assert re.search(
        r"toml:\d+: .* unknown code 'unlabeled'. Did you mean 'unlabelled'", result.err
    )


def test_a_broken_source_stops_no_other_check(cli, write_experiment):
    sheet = "dataset,source\ncows,gone.csv\npets,pets\n"
    path = write_experiment(sheet, rows=UNLABELLED | {"cows": PETS})

    found = codes(cli("check", "-e", path, "--json", "--workers", 2))

    assert found[:2] == ["source-unreadable", "unlabelled"]


def test_names_narrow_the_check_and_a_twin_counts_once(cli, write_experiment):
    sheet = write_experiment(rows=UNLABELLED, toml='exclude = ["nothing"]')

    result = cli("check", "pets_kind*", "-e", sheet, "--json", "--workers", 1)

    assert codes(result).count("unlabelled") == 1
    assert "exclusion-unused" not in codes(result)
    assert {finding["task"] for finding in result.json["findings"]} == {"pets_kind"}


def test_findings_of_one_dataset_are_folded(cli, write_experiment):
    templates = [{"name": name, "jinja": "{{ txt }}? ||| {{ text }}"} for name in ("a", "b", "c")]
    arguments = ("check", "-e", write_experiment(templates={"pets": templates}), "--workers", 1)

    folded = cli(*arguments).out

    assert folded.count("reads 'txt'") == 1
    assert "and 2 more in pets" in folded
    assert cli(*arguments, "--all").out.count("reads 'txt'") == 3


def test_overlapping_rows_are_left_out_and_a_stale_list_is_made_again(
    cli, write_experiment, tmp_path
):
    leaked = {"text": "the small brown dog sleeps by the door", "label": 1}
    sheet, file = "dataset,groups,source\npets,train;eval,pets\n", tmp_path / "leaks.json"

    def check(train, toml, *more):
        templates = {"pets": [{"name": "kind", "jinja": "{{ text }}? ||| {{ label }}"}]}
        path = write_experiment(
            sheet, toml, templates, {"pets": {"train": train, "test": [leaked]}}
        )
        return cli("check", "-e", path, "--json", "--workers", 1, *more)

    first = check([*PETS, leaked], "", "--leave-out", file)
    assert codes(first) == ["text-overlap"]
    assert 'Put leave_out = "leaks.json"' in first.err

    setting = 'leave_out = "leaks.json"'
    assert codes(check([*PETS, leaked], setting)) == []
    assert "source-unreadable" in codes(check([leaked, *PETS], setting))
    assert codes(check([leaked, *PETS], setting, "--leave-out", file)) == []
    assert json.loads(file.read_text())["datasets"]["pets"]["rows"] == [0]


def test_swapped_choices_are_found_in_what_init_wrote(
    cli, tmp_path, monkeypatch, sample_vocabulary
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROMPTMIX_VOCABULARY", str(sample_vocabulary))
    lines = (f"story {number},{('sports', 'world')[number % 2]}\n" for number in range(20))
    (tmp_path / "news.csv").write_text("text,section\n" + "".join(lines))
    cli("init", "news.csv", "--target", "section")
    arguments = ("check", "-e", "experiment.csv", "--json", "--workers", 1)
    assert "label-order" not in codes(cli(*arguments))

    path = tmp_path / "templates/news/templates.yaml"
    path.write_text(path.read_text().replace("sports ||| world", "world ||| sports"))

    assert codes(cli(*arguments)).count("label-order") == 2


def test_nothing_is_stored_and_a_store_changes_nothing(cli, write_speech, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    options = ("-e", write_speech(), "--workers", 1)

    def outputs():
        report = ("report", "--out", tmp_path / "page.html")
        return [cli(*c, *options, "--inputs-length", 3, "--json").json for c in (["check"], report)]

    without = outputs()
    assert without[0]["findings"] and without[1]["lengths"]["inputs"]
    assert not store_root().exists()

    assert cli("prepare", "train", *options).status == 0
    assert outputs() == without


def test_a_store_of_several_shards_with_dropped_rows_gives_the_same_findings(cli, write_experiment):
    rows = [
        {"text": "猫" if n % 997 == 0 else f"p {n}", "label": n % 3 - 1 or n % 2}
        for n in range(9000)
    ]
    sheet = write_experiment(rows={"pets": rows})
    without = promptmix.check("pets_kind", sheet, inputs_length=6, workers=1).findings

    assert cli("prepare", "pets_kind", "-e", sheet, "--workers", 1).status == 0

    assert {finding.code for finding in without} == {
        "unlabelled",
        "truncated",
        "unknown-tokens",
        "repeated-rows",
    }
    assert promptmix.check("pets_kind", sheet, inputs_length=6, workers=1).findings == without


def unreadable(result):
    found = [f for f in result.json["findings"] if f["code"] == "source-unreadable"]
    return [(f["dataset"], f["split"], f["message"]) for f in found]


def test_a_broken_clip_is_a_finding(cli, write_speech, tmp_path):
    sheet = write_speech()
    (tmp_path / "1-1.0.wav").write_text("no sound")

    result = cli("check", "-e", sheet, "--split", "train", "--json", "--workers", 2)

    ((dataset, split, message),) = unreadable(result)
    assert (dataset, split) == ("tones", "train")
    assert "1-1.0.wav" in message


def test_a_vocabulary_without_room_for_speech_is_a_finding(cli, write_speech):
    sheet = write_speech(toml="vocabulary_shift = 0")

    result = cli("check", "-e", sheet, "--split", "train", "--json", "--workers", 1)

    ((dataset, _, message),) = unreadable(result)
    assert dataset == "tones"
    assert "has no id reserved" in message


def test_show_names_the_class_beside_the_target(cli, write_experiment):
    path = write_experiment(
        rows=UNLABELLED, toml=PRINTING + '[datasets.pets]\nclasses.label = ["a", "b"]'
    )

    (task,) = cli("show", "pets_kind", "-e", path, "-n", 11, "--json").json["tasks"]

    assert [e["classes"] for e in task["examples"][-3:]] == [{"label": "a"}, {"label": "b"}, {}]
    assert re.search(r"Target, .* \(label: b\)\n  dog", cli("show", "pets_kind", "-e", path).out)


@pytest.mark.slow
def test_race_answers_no_to_the_right_option(cli, shared):
    sheet = shared / "cases/race-right-answer/e.csv"

    findings = cli("check", "race_high_*", "-e", sheet, "--json", "--workers", 1).json["findings"]

    found = [(f["task"], f["severity"]) for f in findings if f["code"] == "random-target"]
    assert found == [("race_high_Is_this_the_right_answer", "error")]


def test_a_wrong_prompt_that_mixtures_leave_out_is_still_reported(shared):
    sheet = shared / "cases/race-right-answer/e.csv"
    wrong = "race_high_Is_this_the_right_answer"

    findings = promptmix.check(experiment=sheet, workers=1).findings

    assert all(wrong != t.name for m in promptmix.load(sheet).mixtures.values() for t in m.tasks)
    assert [(f.task, f.severity) for f in findings if f.code == "random-target"] == [
        (wrong, "warning")
    ]


def test_python_gives_what_the_command_prints(cli, write_experiment):
    sheet = write_experiment(rows=UNLABELLED)

    checked = promptmix.check("pets_kind", sheet, inputs_length=2, workers=1)

    printed = cli("check", "pets_kind", "-e", sheet, "--inputs-length", 2, "--json", "--workers", 1)
    assert checked.to_json() == printed.json
    assert repr(checked) == "<Checked 10 examples of 1 task: 2 warnings>"
    assert list(checked.to_pandas()["code"]) == ["unlabelled", "truncated"]
    with pytest.raises(ValueError, match="length=9 has no effect"):
        promptmix.check(experiment=sheet, length=9)


@pytest.mark.long
def test_d4_trains_on_62_unlabelled_questions(cli, shared, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_DATA", str(shared / "data/datasets"))

    result = cli("check", "trec_fine_grained_ENTY", "--split", "train", "--json")

    found = [
        (f["severity"], f["count"]) for f in result.json["findings"] if f["code"] == "unlabelled"
    ]
    assert found == [("error", 62)]
