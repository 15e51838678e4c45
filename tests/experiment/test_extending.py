import pytest

import promptmix
from promptmix.shares.rates import task_rates
from promptmix.system.errors import PromptmixError


def test_t0s_mixture_plus_my_dataset_less_one_category(write_experiment):
    toml = """extends = "t0"
        [mixtures.mine]
        groups = ["train"]
        rate = "t0"
        wrong_prompts = "keep"
        exclude_categories = ["Summarization"]"""
    experiment, t0 = promptmix.load(write_experiment(toml=toml)), promptmix.load("t0")
    original = t0.mixtures["t0_train"]
    kept = {task.name for task in original.tasks if task.dataset.category != "summarization"}

    rates = task_rates(experiment.mixtures["mine"])
    assert set(rates) == kept | {"pets_kind", "pets_say"}
    assert all(rates[name] == rate for name, rate in task_rates(original).items() if name in kept)
    assert task_rates(experiment.mixtures["t0_train"]) == task_rates(original)
    assert experiment.notices == ()


def test_a_toml_file_alone_inherits_and_overrides(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'extends = "sample"\nseed = 7\n'
        "[mixtures.both]\nmixtures = { sample_train = 1, sample_eval = 1 }"
    )
    experiment, sample = promptmix.load(tmp_path / "mine.toml"), promptmix.load("sample")
    assert (experiment.vocabulary, list(experiment.tasks)) == (
        sample.vocabulary,
        list(sample.tasks),
    )
    assert {task.prompt.seed for task in experiment.mixtures["both"].tasks} == {7}


@pytest.mark.parametrize("names", [("mine.tsv", "mine.toml"), ("mine.CSV", "mine.TOML")])
def test_either_file_finds_the_other(write_experiment, tmp_path, names):
    sheet = write_experiment(toml='extends = "sample"\nseed = 7')
    paths = [
        sheet.rename(tmp_path / names[0]),
        sheet.with_suffix(".toml").rename(tmp_path / names[1]),
    ]
    assert [promptmix.load(path).tasks["pets_say"].prompt.seed for path in paths] == [7, 7]


@pytest.mark.parametrize(
    ("sheet", "toml", "message"),
    [
        (None, 'extends = "mine.csv"', r"mine\.toml:3: .*in a circle"),
        (None, 'extends = "t1"', r"mine\.toml:3: .*no such sheet"),
        ("dataset\nreviews\n", 'extends = "sample"', r"mine\.csv:2: .*listed at .*sample\.csv:2"),
        (None, '[mixtures.m]\ngroups = "train"\nexclude_categories = "x"', "unknown category 'x'"),
    ],
)
def test_mistakes(write_experiment, sheet, toml, message):
    with pytest.raises(PromptmixError, match=message):
        promptmix.load(write_experiment(sheet, toml))
