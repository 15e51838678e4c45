from collections import Counter

import pytest

import promptmix
from promptmix.shares.rates import task_rates
from promptmix.system.errors import ExperimentError

TEMPLATES = [
    {"name": name, "jinja": "{{ text }} ||| no", "answer_choices": "no ||| yes"} for name in "abcde"
]
ROWS = ["pets,,train,60,pets", "glue,mrpc,train,300,pets", "glue,rte,eval,10,pets"]


@pytest.fixture
def sheet(write_experiment):
    def write(toml, rows=ROWS):
        templates = dict.fromkeys(["pets", "glue", "glue/mrpc", "glue/rte"], TEMPLATES)
        header = "dataset,subset,groups,train_size,source"
        return write_experiment("\n".join([header, *rows]), toml, templates)

    return write


@pytest.fixture
def members(sheet):
    def names(keys, top="", rows=ROWS):
        path = sheet(f'{top}\n[mixtures.m]\ngroups = ["train"]\n{keys}', rows)
        return [task.name for task in promptmix.load(path).mixtures["m"].tasks]

    return names


@pytest.mark.parametrize("name", ["glue", "glue/*", "glue/mrpc"])
def test_a_dataset_is_chosen_by_name_or_glob_and_never_from_another_group(members, name):
    assert members(f'datasets = ["{name}"]') == [f"glue_mrpc_{each}" for each in "abcde"]


def test_include_keeps_tasks_in_any_form_and_exclusions_win(members):
    assert members('include = ["*_a", "pets_b"]', 'exclude = ["glue*"]') == ["pets_a", "pets_b"]
    keys = 'include = ["pets_a", "pets_b_1shot_score_eval"]\nform = "score_eval"\nshots = 1'
    assert members(keys) == ["pets_a_1shot_score_eval", "pets_b_1shot_score_eval"]


def test_a_larger_draw_holds_a_smaller_one_and_never_changes(members):
    draws = [members(f"prompts_per_dataset = {count}") for count in (1, 2, 3, 9)]
    assert [len(draw) for draw in draws] == [2, 4, 6, 10]
    assert set(draws[0]) < set(draws[1]) < set(draws[2]) < set(draws[3])
    # Published ablations name only the seed.
    assert draws[1] == ["pets_a", "pets_c", "glue_mrpc_b", "glue_mrpc_e"]
    assert members("prompts_per_dataset = 2\nprompt_seed = 1") != draws[1]


def test_a_draw_depends_on_no_other_dataset_nor_on_the_form(members):
    keys = "prompts_per_dataset = 2"
    drawn = members(keys)
    assert members(keys, rows=ROWS[::-1]) == drawn[2:] + drawn[:2]
    assert members(keys, rows=ROWS[:1]) == drawn[:2]
    assert members(f'{keys}\nform = "score_eval"') == [f"{name}_score_eval" for name in drawn]


def test_an_excluded_prompt_gives_its_place_to_the_next(members):
    keys = 'datasets = ["pets"]\nprompts_per_dataset ='
    (first,), two = members(f"{keys} 1"), members(f"{keys} 2")
    assert members(f"{keys} 1", f'exclude = ["{first}"]') == [n for n in two if n != first]


def test_a_weight_may_name_a_prompt_that_is_not_drawn(members):
    weights = ", ".join(f"pets_{name} = 1" for name in "abcde")
    assert len(members(f"prompts_per_dataset = 1\nweights = {{ {weights} }}")) == 2


def test_the_keys_choose_from_an_extended_experiment(sheet, tmp_path):
    sheet("")
    (tmp_path / "arm.toml").write_text(
        'extends = "mine.csv"\n[mixtures.m]\ngroups = ["train"]\ndatasets = ["glue/*"]\n'
        'include = ["*_[ab]"]\nprompts_per_dataset = 1'
    )
    mixtures = promptmix.load(tmp_path / "arm.toml").mixtures
    assert [task.name for task in mixtures["m"].tasks] in (["glue_mrpc_a"], ["glue_mrpc_b"])
    assert Counter(item.reason for item in mixtures["m"].left_out) == {
        "not in datasets": 1,
        "not in include": 3,
        "not drawn by prompts_per_dataset": 1,
    }
    assert len(mixtures["train"].tasks) == 10


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('datasets = ["pets", "glue/mprc"]', "'glue/mprc' matches no dataset.*mean 'glue/mrpc'"),
        ('datasets = ["glue/rte"]', ".*To take glue/rte, add 'eval' to its groups"),
        ('include = ["pet_a"]', "'pet_a' matches no task.*mean 'pets_a'"),
        ('datasets = ["PETS"]', ".*Did you mean 'pets'"),
        ('include = ["pest_*"]', r".*Did you mean 'pets_\*'"),
        ('include = ["glue/mrpc"]', ".*name it under datasets"),
        ("include = []", "include must be one or more names"),
        ("prompts_per_dataset = 0", ".*must be a whole number, 1 or more, not 0"),
        ("prompt_seed = 1", "prompt_seed has no effect without"),
    ],
)
def test_a_choice_that_keeps_nothing_is_refused_with_its_line(members, keys, message):
    with pytest.raises(ExperimentError, match=rf"mine\.toml:6: {message}"):
        members(keys)


def test_by_dataset_gives_a_dataset_the_same_weight_whatever_its_prompts(sheet):
    keys = 'rate = "by_dataset"\ncap = 100\ninclude = ["pets_[abc]", "glue_mrpc_a"]'
    mixture = promptmix.load(sheet(f'[mixtures.m]\ngroups = ["train"]\n{keys}')).mixtures["m"]
    assert task_rates(mixture) == {"pets_a": 20, "pets_b": 20, "pets_c": 20, "glue_mrpc_a": 100}
