"""Rates count the rows that are kept, and `plan` prints what the stream does."""

import itertools
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import promptmix
from promptmix.experiment.selection import select_mixture
from promptmix.shares.rates import task_rates, task_shares
from promptmix.system.migrations import with_old_defaults

SAY = {"name": "say", "jinja": "Say ||| {{ text }}"}
ROWS = [{"text": f"row {number}", "n": number} for number in range(100)]
FEW = '[datasets.few]\nwhere = "n < 10"'


def multiples_of(divisor):
    jinja = f"{{% if n % {divisor} == 0 %}}Say ||| {{{{ text }}}}{{% endif %}}"
    return {"name": f"by{divisor}", "jinja": jinja}


@pytest.fixture
def write(write_experiment):
    def write(toml=FEW, sheet=None, few=(SAY,)):
        templates = {"all": [SAY], "few": list(few)}
        return write_experiment(sheet, toml, templates, {"all": ROWS, "few": ROWS})

    return write


@pytest.mark.parametrize("name", ["train", "*"])
def test_equal_datasets_mix_equally_whatever_their_prompts(write, name):
    experiment = promptmix.load(write("", few=[SAY | {"name": f"s{n}"} for n in range(9)]))
    assert task_shares(select_mixture(experiment, name))["all_say"] == pytest.approx(0.5)
    old = select_mixture(with_old_defaults(experiment), name)
    assert task_shares(old)["all_say"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("rule", "rate"),
    [
        *((f'rate = "{kind}"', 10) for kind in ("by_dataset", "capped", "examples")),
        ('rate = "temperature"\ntemperature = 1', 10),
        ('rate = "unimax"\nbudget = 1000', 10),
        ('rate = "t0"', 100),
        ('count_rows = "all"', 100),
    ],
)
def test_every_rule_but_t0_counts_kept_rows(write, rule, rate):
    path = write(f'{FEW}\n[mixtures.m]\ngroups = ["train"]\n{rule}')
    assert task_rates(promptmix.load(path).mixtures["m"]) == {"all_say": 100, "few_say": rate}


def test_the_sheets_size_is_not_counted_again(write):
    path = write(sheet="dataset,source,train_size\nall,all,\nfew,few,70\n")
    assert task_rates(promptmix.load(path).mixtures["train"])["few_say"] == 70


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(1, 9), min_size=1, max_size=3, unique=True), st.integers(1, 100))
def test_a_row_counts_once_if_any_task_keeps_it(write, divisors, end):
    toml = f"""[mixtures.first]\ngroups = ["train"]\ninclude = ["few_by{divisors[0]}"]
        [datasets.few]\nwhere = "n < {end}" """
    experiment = promptmix.load(write(toml, few=map(multiples_of, divisors)))
    kept = sum(any(n % divisor == 0 for divisor in divisors) for n in range(end))
    assert list(task_rates(experiment.mixtures["first"]).values()) == [kept]


def test_the_stream_gives_the_shares_and_epochs_of_the_plan(write, cli):
    path = write(few=[SAY, multiples_of(2)])
    planned = cli("plan", "train", "-e", path, "--examples", 220, "--json").json["tasks"]
    assert {task["name"]: task["epochs"] for task in planned} == pytest.approx(
        {"all_say": 2, "few_say": 1, "few_by2": 2}
    )
    assert not any(task["at_least"] for task in planned)
    examples = itertools.islice(promptmix.stream("train", path, text_only=True), 2200)
    counts = Counter(example["task"] for example in examples)
    expected = {task["name"]: 2200 * task["share"] for task in planned}
    assert counts == pytest.approx(expected, abs=30)  # Three standard deviations.


def test_a_plan_says_at_least_of_rows_that_are_not_here(write_experiment, cli):
    path = write_experiment("dataset\ntrec\n", templates={"trec": [SAY]}, rows={})
    out = cli("plan", "train", "-e", path, "--examples", 10_904).out
    assert "at least 2.00" in out
    assert "The rates count all rows of trec" in out


ENTY = "trec_fine_grained_ENTY"
WRONG = {ENTY, "race_high_Is_this_the_right_answer", "race_middle_Is_this_the_right_answer"}


def test_my_mixtures_leave_out_the_known_wrong_prompts(tmp_path, cli):
    (path := tmp_path / "mine.toml").write_text(
        f"""extends = "t0"
        mixtures.mine.groups = ["train", "gpt"]
        mixtures.asked = {{ groups = ["train", "gpt"], include = ["{ENTY}", "race_*"] }}"""
    )
    experiment = promptmix.load(path)

    def names(name, of=experiment):
        return {task.name for task in select_mixture(of, name).tasks}

    assert names("t0+_train") - names("mine") == WRONG
    assert names("mine", with_old_defaults(experiment)) == names("t0+_train")
    assert names("trec_*", promptmix.load("t0")) - names("trec_*") == {ENTY}
    assert names("asked") & WRONG == names(ENTY) == {ENTY}
    assert "known to be wrong: it always shows" in cli("plan", "mine", "-e", path).out
