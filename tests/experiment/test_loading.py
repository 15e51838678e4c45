import pytest

import promptmix
from promptmix.experiment.selection import select_tasks
from promptmix.shares.rates import task_rates
from promptmix.system.errors import PromptmixError

ROW = {"text": "a", "label": 0}


def names(tasks):
    return [task.name for task in tasks]


def test_without_mixtures_each_group_is_one(write_experiment):
    sheet = "dataset,groups,source\na,train;eval,a\nb,train,b\nc,,c\n"
    experiment = promptmix.load(write_experiment(sheet, rows={"a": [ROW], "b": [ROW] * 2}))

    assert task_rates(experiment.mixtures["train"]) == {
        "a_kind": 0.5,
        "a_say": 0.5,
        "b_kind": 1,
        "b_say": 1,
    }
    assert names(experiment.mixtures["eval"].tasks) == ["a_kind", "a_say"]
    assert [(notice.code, notice.subject) for notice in experiment.notices] == [("no-group", "c")]


@pytest.mark.parametrize(
    ("rule", "members", "left_out"),
    [
        ("", ["pets_kind", "pets_say"], {}),
        ('prompts = "original"', ["pets_kind"], {"pets_say": "not an original prompt"}),
        ('form = "score_eval"', ["pets_kind_score_eval"], {"pets_say": "no answer choices"}),
        ('exclude = ["*_k*"]', ["pets_say"], {"pets_kind": "excluded"}),
    ],
)
def test_a_mixture_says_what_it_left_out(write_experiment, rule, members, left_out):
    path = write_experiment(toml=f'[mixtures.m]\ngroups = ["train"]\n{rule}')
    mixture = promptmix.load(path).mixtures["m"]
    assert names(mixture.tasks) == members
    assert {item.name: item.reason for item in mixture.left_out} == left_out


def test_a_shared_exclusion_takes_the_twin_too_and_leaves_both_registered(write_experiment):
    toml = """exclude = ["pets_kind", "pets_typo"]
        [mixtures]
        ranked = { groups = ["train"], form = "score_eval" }
        exempt = { groups = ["train"], use_shared_exclude = false }"""
    experiment = promptmix.load(write_experiment(toml=toml))

    assert experiment.mixtures["ranked"].tasks == ()
    assert names(experiment.mixtures["exempt"].tasks) == ["pets_kind", "pets_say"]
    assert list(experiment.tasks) == ["pets_kind", "pets_kind_score_eval", "pets_say"]
    assert [notice.subject for notice in experiment.notices] == ["pets_typo"]


@pytest.mark.parametrize(
    ("rate", "small", "large"),
    [("t0", 100, 50), ("capped", 50, 50), ("examples", 100, 100), ("equal", 1, 1)],
)
def test_rates(write_experiment, rate, small, large):
    path = write_experiment(
        "dataset,groups,train_size,source\ns,train,100,s\nl,train,101,l\n",
        f'[mixtures.m]\ngroups = ["train"]\nrate = "{rate}"\ncap = 100',
        rows={"s": {"test": [ROW] * 3}, "l": [ROW] * 101},
    )
    rates = task_rates(promptmix.load(path).mixtures["m"])
    assert (rates["s_kind"], rates["l_kind"]) == (small, large)


def test_loading_reads_no_dataset(write_experiment):
    path = write_experiment("dataset,source\npets,missing.jsonl\n")
    assert "pets_kind" in promptmix.load(path).tasks


def test_names_are_tasks_mixtures_or_globs(write_experiment):
    experiment = promptmix.load(write_experiment())
    assert names(select_tasks(experiment, ["*_eval", "train", "pets_say"])) == [
        "pets_kind_score_eval",
        "pets_kind",
        "pets_say",
    ]
    with pytest.raises(PromptmixError, match="Did you mean 'pets_kind'"):
        select_tasks(experiment, ["pets_knid"])


def test_settings_override_the_experiment(write_experiment, monkeypatch, tmp_path):
    path = write_experiment(toml='templates = ["absent"]')
    monkeypatch.setenv("PROMPTMIX_TEMPLATES", str(tmp_path / "templates"))
    monkeypatch.setenv("PROMPTMIX_VOCABULARY", "t5-shifted")
    assert promptmix.load(path).tasks["pets_say"].vocabulary.name == "t5-shifted"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('[mixtures.m]\ngroups = ["trian"]', r"mine\.toml:4: .*unknown group 'trian'.*'train'"),
        ('[mixtures.m]\ngroups = ["train"]\nrate = "fast"', r"mine\.toml:5: unknown rate 'fast'"),
        ('[mixtures.m]\ngroups = ["train"]\ncap = "9"', r"mine\.toml:5: cap must be a whole"),
        ('[mixtures.m]\ngroup = ["train"]', r"mine\.toml:4: unknown setting 'group'.*'groups'"),
        ('[mixtures.pets_say]\ngroups = ["train"]', r"mine\.toml:3: .*name of a task"),
        ("[datasets.pest]\ngroup = 'x'", r"mine\.toml:3: .*'pest'.*'pets'"),
        ('without = ["pest"]', r"mine\.toml:3: .*'pest'.*'pets'"),
        ("exclude = [", r"mine\.toml: not valid TOML"),
        ('vocabulary = "t6"', r"mine\.toml:2: .*'t6'"),
        ('templates = ["absent"]', r"mine\.toml:2: .*'absent'"),
        ("[datasets.pets]\nrename = 3", r"mine\.toml:4: rename must be a table"),
        ("[datasets.pets]\nrevison = 'a'", r"mine\.toml:4: .*Did you mean 'revision'"),
        ("[datasets.pets]\nrevision = 7", r"mine\.toml:4: revision must be a commit"),
        ("[datasets.pets]\nsplits = ['train']", r"mine\.toml:4: splits must be a table"),
        ("[datasets.pets]\ncolumns = ['a', 'a']", r"mine\.toml:4: columns must be distinct"),
        ("[datasets.pets]\nseparator = 'tab'", r"mine\.toml:4: separator must be one character"),
        ("[datasets.pets]\nheader_line = 0", r"mine\.toml:4: header_line must be a line number"),
        (
            '[mixtures.m]\ngroups = ["train"]\ndatasets = ["pets"]\n'
            "[datasets.pets]\nrelabel.label.P = 'yes'",
            r"mine\.csv:2: .*List it in classes.label.*mine\.toml:6",
        ),
        pytest.param("seed = " + "9" * 400, r"mine\.toml:3: seed is too large", id="huge"),
        pytest.param("a." * 5000 + "a = 1", r"mine\.toml:3: .*nested too deeply", id="dotted"),
    ],
)
def test_mistakes_in_the_toml_are_named_with_their_line(write_experiment, toml, message):
    with pytest.raises(PromptmixError, match=message):
        promptmix.load(write_experiment(toml=toml))


@pytest.mark.parametrize(
    "phases",
    [
        "phases = [\n\n{ until = 0.5, %s },\n\n{ %s }]",
        "[[mixtures.m.phases]]\nuntil = 0.5\n%s\n[[mixtures.m.phases]]\n%s",
    ],
)
@pytest.mark.parametrize(
    ("good", "bad"),
    [("cap = 1", "cap = 0"), ("shares.pets = 1", "shares.pest = 1"), ("cap = 1", "until = 0.2")],
)
def test_a_mistake_in_a_later_phase_is_named_with_its_own_line(write_experiment, phases, good, bad):
    toml = f'[mixtures.m]\ngroups = ["train"]\nbudget = 9\n{phases % (good, bad)}'
    with pytest.raises(PromptmixError, match=r"mine\.toml:10: "):
        promptmix.load(write_experiment(toml=toml))


@pytest.mark.parametrize("path", ["~nobody-at-all", r"~\u0000", "x" * 300], ids=lambda p: p[:8])
@pytest.mark.parametrize("key", ["vocabulary", "templates", "extends"])
def test_a_path_that_cannot_exist_is_named_with_its_line(write_experiment, key, path):
    with pytest.raises(PromptmixError, match=r"mine\.toml:[23]: "):
        promptmix.load(write_experiment(toml=f'{key} = "{path}"'))


def test_the_folder_that_init_made_leads_to_its_sheet(tmp_path):
    (tmp_path / "experiment.csv").write_text("dataset\npets\n")
    with pytest.raises(PromptmixError, match=r"is a folder\. .*experiment\.csv\.$"):
        promptmix.load(tmp_path)


def test_names_that_are_no_paths(write_experiment):
    with pytest.raises(PromptmixError, match="no such sheet"):
        promptmix.load("~$mine.csv")
    experiment = promptmix.load(write_experiment("dataset\n" + "x" * 300))
    assert [notice.code for notice in experiment.notices] == ["no-templates"]


def test_a_damaged_list_of_rows_to_leave_out(write_experiment, tmp_path):
    (tmp_path / "out.json").write_text(
        '{"format":1,"datasets":{"pets":{"data":"","rows":[1e999]}}}'
    )
    with pytest.raises(PromptmixError, match="damaged"):
        promptmix.load(write_experiment(toml='leave_out = "out.json"'))


def test_a_glob_of_empty_mixtures_is_an_error(write_experiment):
    path = write_experiment(toml='[mixtures.none]\ngroups = ["train"]\nexclude = ["*"]')
    with pytest.raises(PromptmixError, match="'none' has no tasks"):
        select_tasks(promptmix.load(path), ["non*"])


def test_weights_of_zero_are_not_blamed_on_the_data(write_experiment, cli):
    path = write_experiment(toml='[mixtures.m]\ngroups = ["train"]\nweights = { "*" = 0 }')
    assert "Raise one of its weights" in cli("plan", "m", "-e", path).err


def test_templates_whose_names_collide_are_both_named(write_experiment):
    templates = [{"name": name, "jinja": "a ||| b"} for name in ("yes/no", "yes no")]
    with pytest.raises(PromptmixError, match=r"yaml:\d+: .*'yes/no'.*'pets_yes_no'.*'yes no'"):
        promptmix.load(write_experiment(templates={"pets": templates}))


SIZES = "dataset,groups,train_size,source\na,x;all,10,a\nb,y;all,100,b\nc,y;all,1000,c\n"


def sized_experiment(write_experiment, toml):
    templates = {name: [{"name": "t", "jinja": "q ||| a"}] for name in "abc"}
    return write_experiment(SIZES, toml, templates, rows={})


@pytest.mark.parametrize(
    ("rule", "rates"),
    [
        ('rate = "unimax"\nbudget = 600\nmax_epochs = 2', [20, 200, 380]),
        ('rate = "unimax"\nbudget = 30', [10, 10, 10]),
        ('rate = "temperature"\ncap = 400', [10**0.5, 10, 20]),
        ('weights = { a_t = 5, "[ab]_*" = 0.5 }', [5, 0.5, 1000]),
    ],
)
def test_further_rates(write_experiment, rule, rates):
    path = sized_experiment(write_experiment, f'[mixtures.m]\ngroups = ["all"]\n{rule}')
    assert list(task_rates(promptmix.load(path).mixtures["m"]).values()) == pytest.approx(rates)


def test_a_mixture_of_mixtures_has_the_same_shares_in_plan_and_seqio(write_experiment, cli, seqio):
    path = sized_experiment(
        write_experiment,
        """[mixtures]
        top.mixtures = { inner = 1, y = 1 }
        inner.mixtures = { x = 3, y = 1 }
        x.groups = ["x"]
        y = { groups = ["y"], weights = { b_t = 1, c_t = 4 } }""",
    )
    shares = {"a_t": 0.375, "b_t": 0.125, "c_t": 0.5}
    planned = cli("plan", "top", "-e", path, "--json").json["tasks"]
    assert {task["name"]: task["share"] for task in planned} == pytest.approx(shares)

    promptmix.register(path)
    top = seqio.MixtureRegistry.get("top")
    assert {t.name: top.get_rate(t) / top.total_rate for t in top.tasks} == pytest.approx(shares)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[mixtures]\na.mixtures = { b = 1 }\nb.mixtures = { a = 1 }", "contain themselves"),
        ("[mixtures]\nm.mixtures = { n = 1 }", "unknown mixture 'n'"),
        ('[mixtures.m]\ngroups = ["x"]\nrate = "unimax"', "needs a budget"),
        ('[mixtures.m]\ngroups = ["x"]\ntemperature = 3', "has no effect"),
        ('[mixtures.m]\ngroups = ["x"]\nweights = { b_t = 1 }', "'b_t' matches no task"),
        ('[mixtures.m]\ngroups = ["x"]\nweights = { a_t = -1 }', "must be a number above 0"),
    ],
)
def test_mistakes_in_rates(write_experiment, toml, message):
    with pytest.raises(PromptmixError, match=message):
        promptmix.load(sized_experiment(write_experiment, toml))


def test_python_callers_are_told_once_of_a_setting_without_effect(write_experiment, caplog):
    experiment = promptmix.load(write_experiment(toml='exclude = ["pets_knid"]'))
    promptmix.show("pets_kind", experiment)
    next(promptmix.stream("train", experiment))
    assert caplog.text.count("'pets_knid' matches no task") == 1
