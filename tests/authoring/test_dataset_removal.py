from itertools import islice

import pytest

import promptmix
from promptmix.authoring.dataset_removal import remove_datasets

BY_HAND = '[datasets.gone]\nmanual = "Ask for it."\nsplits = { train = 30 }\n'
SHEET = "dataset,groups,source\npets,train,pets\ngone,train,\ngone_too,train,pets\n"


@pytest.fixture
def write(write_experiment, tmp_path):
    """An experiment whose dataset `gone`, of 30 rows, cannot be had. The others have 10."""

    def write(toml=""):
        write_experiment()
        templates = (tmp_path / "templates/pets/templates.yaml").read_text()
        names = ("pets", "gone", "gone_too")
        return write_experiment(SHEET, toml + BY_HAND, dict.fromkeys(names, templates))

    return write


def pasted(text, tmp_path):
    (tmp_path / "without.toml").write_text(text)
    return promptmix.load(tmp_path / "without.toml")


def names(mixture, without=()):
    return [task.name for task in mixture.tasks if task.dataset.label not in without]


def test_fetch_prints_lines_that_leave_the_missing_out(cli, write, tmp_path):
    run = cli("fetch", "train", "-e", write())

    assert run.status == 1
    assert "Missing from the Hub: gone." in run.out
    assert "keeps 4 of 6 tasks. Of its examples, gone had 60.00%." in run.out
    assert "multiplied by 2.500." in run.out
    pasted(run.out[run.out.index("extends =") : run.out.index("train then keeps")], tmp_path)
    again = cli("fetch", "train", "-e", tmp_path / "without.toml", "--json")
    assert again.status == 0
    assert [each["dataset"] for each in again.json["datasets"]] == ["pets", "gone_too"]


def test_every_kind_of_rule_keeps_its_other_tasks(write, tmp_path):
    experiment = promptmix.load(
        write("""
[mixtures."weighted+"]
groups = ["train"]
weights = { gone_kind = 5, "pets*" = 2 }
exclude = "pets_say"
[mixtures.ranked]
groups = ["train"]
form = "score_eval"
shots = 1
[mixtures.drawn]
groups = ["train"]
prompts_per_dataset = 1
[mixtures.all]
mixtures = { "weighted+" = 3, ranked = 1, drawn = 1 }
""")
    )

    without = remove_datasets(experiment, ["all"], ["gone"])

    after = pasted(without.toml, tmp_path)
    for name, mixture in experiment.mixtures.items():
        assert names(after.mixtures[name]) == names(mixture, ["gone"])
    assert [change.mixture for change in without.changes] == ["all"]


def test_an_inherited_mixture_gains_no_dataset(write, tmp_path):
    write()
    (tmp_path / "more.csv").write_text("dataset,groups,source\nextra,train,pets\n")
    (tmp_path / "more.toml").write_text(
        'extends = "mine.csv"\ntemplates = ["templates"]\n[mixtures.own]\ngroups = ["train"]\n'
        '[datasets.extra]\ntemplates_of = "pets"\n'
    )
    experiment = promptmix.load(tmp_path / "more.csv")

    after = pasted(remove_datasets(experiment, ["*"], ["gone"]).toml, tmp_path)

    for name in ("train", "own"):
        assert names(after.mixtures[name]) == names(experiment.mixtures[name], ["gone"])


@pytest.mark.parametrize(
    ("top", "shares", "expected"),
    [
        ("", "gone = 0.5, pets = 0.3", [0.6, 0.4]),
        ("", '"gone*" = 0.8', [0.2, 0.8]),
        ('without = ["gone"]', "pets = 3, gone_too = 1", [0.75, 0.25]),
    ],
)
def test_a_share_goes_to_its_key_or_else_to_all(write, top, shares, expected):
    path = write(f'{top}\n[mixtures.m]\ngroups = ["train"]\nshares = {{ {shares} }}\n')
    experiment = {"extends": path, "without": "gone"}

    plan = promptmix.plan("m", experiment)

    found = {total.name: total.share for total in plan.datasets}
    assert [found["pets"], found["gone_too"]] == pytest.approx(expected)
    assert [item.name for item in plan.left_out] == ["gone"]
    drawn = {each["task"] for each in islice(promptmix.stream("m", experiment), 200)}
    assert drawn == {task.name for task in plan.tasks}


def test_tasks_named_alone_need_no_lines(write):
    assert remove_datasets(promptmix.load(write()), ["gone_*"], ["gone"]) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t0", "d4"])
def test_the_lines_work_for_every_built_in_mixture(name, tmp_path):
    missing = ["quoref", "wiki_bio", "story_cloze/2016", "anli/r1", "crows_pairs"]
    experiment = promptmix.load(name)

    without = remove_datasets(experiment, ["*"], missing)

    after = pasted(without.toml, tmp_path)
    for each, mixture in experiment.mixtures.items():
        assert after.mixtures[each].tasks == tuple(
            task for task in mixture.tasks if task.dataset.label not in missing
        )
        assert after.mixtures[each].rate == mixture.rate
    change = without.changes[0]
    assert (change.mixture, list(change.lost)) == (f"{name}_train", ["quoref", "wiki_bio"])
    assert change.factors == pytest.approx([1 / (1 - sum(change.lost.values()))] * 2)
