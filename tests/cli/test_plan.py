import pytest

SHEET = "dataset,groups,train_size,source\npets,train,10,pets\ncows,train,30,pets\n"
ONE = 'groups = ["train"]\ninclude = ["pets_kind", "cows_*"]'
TOML = f"""
[mixtures.all]
groups = ["train"]
rate = "by_dataset"
[mixtures.one]
{ONE}
rate = "by_dataset"
[mixtures.capped]
{ONE}
rate = "capped"
[mixtures.drawn]
groups = ["train"]
prompts_per_dataset = 1
rate = "t0"
[mixtures.both]
mixtures = {{ capped = 1, one = 1 }}
"""


@pytest.fixture
def plan(cli, write_experiment):
    path = write_experiment(SHEET, TOML, rows={"pets": [], "cows": []})
    return lambda *arguments: cli("plan", *arguments, "-e", path)


def test_by_dataset_leaves_the_datasets_shares_alone(plan):
    compared = plan("one", "--against", "all", "--json").json
    assert [each["difference"] for each in compared["datasets"]] == [0, 0]
    assert [tuple(each.values()) for each in compared["tasks"][:2]] == [
        ("pets_kind", 1, 1, 0.25, 0.125, 0.125),
        ("pets_say", 0, 1, 0, 0.125, -0.125),
    ]


def test_what_another_part_takes_is_not_left_out(cli, write_experiment):
    toml = """[mixtures]
    pets = { groups = ["train"], datasets = ["pets"] }
    cows = { groups = ["train"], include = ["cows_kind"], datasets = ["cows"] }
    both.mixtures = { pets = 1, cows = 1 }"""
    path = write_experiment(SHEET, toml, rows={"pets": [], "cows": []})

    left_out = cli("plan", "both", "-e", path, "--json").json["left_out"]
    assert [item["name"] for item in left_out] == ["cows_say"]


def test_a_comparison_prints_what_differs(plan):
    lines = [line.split() for line in plan("capped", "--against", "all").out.splitlines()]
    assert ["say", "-", "12.500%", "-12.500%"] in lines
    assert ["cows", "2,", "2", "85.714%", "75.000%", "+10.714%"] in lines
    assert "Every task has the same share" in plan("all", "--against", "all").out


@pytest.mark.parametrize("arguments", ["--against all", "one --against all --examples 5"])
def test_against_needs_a_mixture_and_no_estimate(plan, arguments):
    assert plan(*arguments.split()).status == 2


def test_a_note_says_when_capped_counts_absent_templates(plan):
    assert "capped leaves out prompts of pets. Under the rate capped" in plan("capped").out
    assert len(plan("both", "--json").json["notes"]) == 1
    assert plan("one", "--json").json["notes"] == []


def test_a_note_says_when_a_draw_can_move_the_shares(plan):
    assert "drawn leaves out prompts of cows, pets. Under the rate t0" in plan("drawn").out


def test_many_left_out_for_one_reason_are_counted(cli, write_experiment):
    templates = [{"name": f"t{number:02}", "jinja": "a ||| b"} for number in range(20)]
    path = write_experiment(toml='exclude = ["*_t?[1-9]"]', templates={"pets": templates})
    out = cli("plan", "train", "-e", path).out
    assert "Left out (excluded): pets_t01, " in out
    assert "pets_t08 and 10 more" in out
    assert len(cli("plan", "train", "-e", path, "--json").json["left_out"]) == 18
