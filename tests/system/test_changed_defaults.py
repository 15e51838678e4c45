"""What was stored under the old defaults stays current if the new ones give the same text."""

import pytest

import promptmix
from promptmix.examples.fingerprints import recipe
from promptmix.examples.lazy import LazySplit
from promptmix.system.migrations import changed_defaults, stale_parts, with_old_defaults

STARS = {
    "name": "t",
    "jinja": "Rate {{ text }} ||| {{ answer_choices[stars] }}",
    "answer_choices": "1 ||| 2 ||| 3",
}
CLEAN = [{"text": "a", "stars": 1}] * 40 + [{"text": "b", "stars": 0}]


@pytest.fixture
def load(write_experiment):
    def run(rows, toml="", template=STARS):
        sheet = write_experiment(toml=toml, rows={"d": rows}, templates={"d": [template]})
        return promptmix.load(sheet).tasks["d_t"]

    return run


def parts(task):
    return recipe(task, text_only=True) | {"data": LazySplit(task, "train").data_fingerprint}


@pytest.mark.parametrize(
    ("rows", "key"),
    [
        (CLEAN, None),
        ([*CLEAN, {"text": "long " * 500, "stars": 1}], "field_limit"),
        ([*CLEAN, {"text": None, "stars": 1}], "missing"),
        ([*CLEAN, {"text": "c", "stars": None}], "missing"),
        (CLEAN[:-1], "integer_labels"),
    ],
)
def test_only_a_default_that_changes_an_example_is_named(load, rows, key):
    task = load(rows)
    recorded, undo = parts(with_old_defaults(task)), changed_defaults(task, "train")

    assert list(undo) == ([key] if key else [])
    assert stale_parts(task, "train", recorded, parts) == [
        f"default of {key} (it was {line})" for line in undo.values()
    ]
    assert stale_parts(load(rows, "\n".join(undo.values())), "train", recorded, parts) == []


def test_another_change_is_named_alone(load):
    recorded = parts(with_old_defaults(load(CLEAN)))
    reworded = {**STARS, "jinja": f"Do {STARS['jinja']}"}

    assert stale_parts(load(CLEAN, template=reworded), "train", recorded, parts) == ["template"]
    assert stale_parts(load(CLEAN[1:]), "train", recorded, parts) == ["data"]


def test_a_default_is_named_beside_a_part_that_may_depend_on_it(load):
    task = load(CLEAN[:-1])
    recorded = parts(with_old_defaults(task)) | {"predictions file": "of other rows"}

    default, other = stale_parts(task, "train", recorded, parts)
    assert (default.split()[2], other) == ("integer_labels", "predictions file")


def test_the_examples_are_compared_once(load, monkeypatch):
    assert changed_defaults(load(CLEAN), "train") == {}
    monkeypatch.delattr(LazySplit, "text_of")
    assert changed_defaults(load(CLEAN), "train") == {}


def test_a_finding_that_is_gone_may_still_be_accepted(cli, write_experiment):
    sheet = write_experiment(toml='[accept]\nlabel-as-position = ["*"]')
    findings = cli("check", "-e", sheet, "--json").json["findings"]

    assert "acceptance-unused" in [finding["code"] for finding in findings]
