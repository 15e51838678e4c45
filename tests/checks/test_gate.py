"""The gate refuses each fault at every way in, and lets through what only looks like one."""

import logging

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import promptmix
from promptmix.system.errors import ExperimentError

ASK = "{{ text }}? ||| {{ answer_choices[label] }}"
STARS = "awful ||| bad ||| okay ||| good ||| superb"
MANY = 3000


def labelled(*labels, **fields):
    return [{"text": f"pet {n}", "label": label, **fields} for n, label in enumerate(labels)]


ROWS = labelled(0, 1, 0, 1)
DOCS = labelled(0, 1, doc={"body": "a", "parts": [{"words": "b"}]})
# Values of several types make a column of JSON.
MIXED = [
    row | {"doc": doc} for row, doc in zip(ROWS, [{"body": 1}, {"body": "a"}, [], "b"], strict=True)
]
CLASSES = '[datasets.pets]\nclasses = { label = ["negative", "positive"] }'
SWAPPED = {"choices": "positive ||| negative", "toml": CLASSES}
TRAIN = '[mixtures.train]\ngroups = ["train"]\n'


def saying(*texts):
    return {"jinja": "Say it ||| {{ text }}", "choices": None, "rows": [{"text": t} for t in texts]}


def grouped(*groups, toml=""):
    names = ["pets", "cows", "hens"][: len(groups)]
    rows = "".join(f"{name},{group},{name}\n" for name, group in zip(names, groups, strict=True))
    return {"sheet": f"dataset,groups,source\n{rows}", "names": names, "toml": toml}


@pytest.fixture
def sheet(write_experiment):
    def write(jinja=ASK, choices="cat ||| dog", rows=ROWS, sheet=None, toml="", names=("pets",)):
        template = {"name": "kind", "jinja": jinja}
        template |= {"answer_choices": choices} if choices else {}
        templates = {name: [template] for name in names}
        return write_experiment(sheet, toml, templates, dict.fromkeys(names, rows))

    return write


@pytest.fixture
def first(sheet):
    def read(split="train", text_only=False, **experiment):
        return next(promptmix.stream("pets_kind", sheet(**experiment), split, text_only=text_only))

    return read


DRAW = "{{ ['cat', 'dog'] | choice }} ||| hen"
# The code, words of the message, and the experiment.
FAULTS = [
    ("undefined-variable", "Did you mean 'text'?", {"jinja": "{{ txet }}" + ASK}),
    ("undefined-variable", "'label'?", {"jinja": ASK.replace("label", "lable")}),
    ("undefined-variable", "'txet'", {"jinja": "{% if label == 7 %}{{ txet }}{% endif %}" + ASK}),
    ("undefined-variable", "'hnit'", {"jinja": "{% if hnit %}Hint{% endif %}" + ASK}),
    ("undefined-variable", "'txet'", {"jinja": "{{ txet if text is defined }}" + ASK}),
    ("undefined-variable", "'options'", {"choices": "{{ options | join('|||') }}"}),
    *(
        ("undefined-variable", words, {"jinja": jinja + ASK, "rows": DOCS})
        for words, jinja in [
            ("'doc.bdoy', which the data lacks. Did you mean 'body'?", "{{ doc.bdoy }}"),
            ("'doc.bdoy'", "{% set d = doc %}{{ d['bdoy'] }}"),
            ("Did you mean 'words'?", "{{ doc.parts[0].wrods }}"),
            ("'doc.parts[].wrods'", "{% for part in doc.parts %}{{ part.wrods }}{% endfor %}"),
            ("'doc.parts[].wrods'", "{{ doc.parts | map(attribute='wrods') | join }}"),
            ("'doc.parts' is a list", "{{ doc.parts.words }}"),
            ("has no fields", "{{ text.body }}"),
            # Text has methods of these names.
            ("'doc.title'", "{{ doc.title }}"),
            ("has no fields", "{{ text.title | trim }}"),
        ]
    ),
    ("undefined-variable", "mean 'body'?", {"jinja": "{{ doc.bdoy }}" + ASK, "rows": MIXED}),
    (
        "undefined-variable",
        "reads 'text'",
        {"rows": {"train": ROWS, "test": [{"sentence": "a"}]}, "split": "test"},
    ),
    (
        "undefined-variable",
        "reads 'lable'",
        {"jinja": ASK.replace("label", "lable"), "rows": {"test": ROWS}, "split": "test"},
    ),
    (
        "random-target",
        "choice('order')",
        {"choices": DRAW, "jinja": DRAW.replace("|||", "or") + ASK},
    ),
    ("single-braces", "Write {{ text }}", {"jinja": ASK.replace("{{ text }}", "{text}")}),
    ("single-braces", "{review}", {"jinja": ASK.replace("{{ text }}", "{review}")}),
    ("single-braces", "{doc}", {"jinja": "{doc.body} " + ASK, "rows": DOCS}),
    ("single-braces", "{label}", {"jinja": "{{ text }} {{ label }} ||| {label}"}),
    *(
        ("label-outside-choices", words, {"choices": STARS, "rows": labelled(*labels)})
        for words, labels in [
            ("answer_choices[label - 1]", [1, 2, 3, 4, 5]),
            ("answer_choices[label - 1]", [1] * MANY + [5] + [2] * MANY),
            ("answer_choices[label | int - 1]", "12345"),
            ("row 2: the label 9", [0, 1, 9]),
            ("the label -2", [0, 1, -2]),
            ("the label 'grand'", ["bad"] * MANY + ["grand"]),
            ("answer_choices[label + 1]", [-1, 0, 1, 2, 3]),
        ]
    ),
    ("label-outside-choices", "labels are -1 and 1", {"rows": labelled(-1, 1, 1)}),
    ("label-outside-choices", "labels are -1 and 1", {"rows": labelled(*[1] * MANY, -1)}),
    (
        "label-outside-choices",
        "the label 2",
        {"jinja": "{{ text }} ||| It is {{ answer_choices[label + 1] | lower }}."},
    ),
    (
        "label-outside-choices",
        "'doc.label' holds 1 to 2",
        {
            "jinja": ASK.replace("label", "doc.label"),
            "rows": [{"text": "a", "doc": {"label": 1 + n // MANY}} for n in range(MANY + 1)],
        },
    ),
    *(
        (
            "label-outside-choices",
            words,
            {
                "jinja": f"{{{{ text }}}} ||| {{{{ {target} }}}}",
                "choices": None,
                "rows": labelled(*labels, options=["cat", "dog"]),
            },
        )
        for words, target, labels in [
            ("...[label - 1]", "options[label]", [1] * MANY + [2]),
            ("the label -1", "['cat', 'dog'][label]", [-1, 1]),
            ("the label -1", "('cat', 'dog')[label - 1] | upper", [0, 1]),
            ("...[label - 1]", "'AB'[label]", [1, 2]),
            ("...[label | int]", "options[label]", "01"),
            ("the label 'c'", "{'a': 'cat', 'b': 'dog'}[label]", "abc"),
        ]
    ),
    ("label-order", "'negative' gets 'positive'", SWAPPED),
    ("label-order", "'negative' gets 'positive'", SWAPPED | {"rows": labelled(*[0] * MANY, 1)}),
    *(
        ("label-order", "gets 'positive'", {"jinja": jinja, "choices": None, "toml": CLASSES})
        for jinja in [
            "{{ text }} ||| {{ ['positive', 'negative'][label] }}",
            "{{ text }} ||| {% if label %} negative {% else %} positive {% endif %}",
        ]
    ),
    (
        "class-number",
        "never equals",
        {"jinja": ASK.replace("label", "(label == 'positive') | int"), "toml": CLASSES},
    ),
    *(
        ("undefined-variable", f"'txet' in its {key}", {"toml": f"[datasets.pets]\n{key} = {text}"})
        for key, text in [("references", '"{{ txet | join }}"'), ("group", '"{{ txet }}"')]
    ),
    ("unknown-tokens", 'model = "..."', saying("早上好", "谢谢你")),
    ("unknown-tokens", "'猫'", saying(*["a"] * MANY, *["猫"] * (MANY // 4))),
    ("group-misspelt", "'trian' of cows is a near miss of 'train'", grouped("train", "trian")),
    ("group-misspelt", "'tran' of cows", grouped("train", "tran", toml=TRAIN)),
    ("group-misspelt", "'my-set' of hens", grouped("my_set", "my_set", "my-set")),
    ("group-misspelt", "'d_evl' of pets", grouped("d_evl", "d_eval")),
]
OPTIONAL = {"train": [*labelled(0, hint="a"), *labelled(1)], "test": ROWS}
LOOK_ALIKES = [
    *(
        {"jinja": f"{jinja} {ASK}", "rows": DOCS}
        for jinja in [
            "{% if hint is defined %}{{ hint }}{% endif %}",
            "{% if hint is defined and hint %}{{ hint.words }} {{ hint_source }}{% endif %}",
            "{% if text is defined %}{{ text }}{% else %}{{ sentence }}{% endif %}",
            "{{ hint | default('') }} {{ text | default(sentence) }} {{ doc.title | d('') }}",
            "{% if 'title' in doc %}{{ doc.title }}{% endif %} {{ doc.get('year', '') }}",
            "{% for key, value in doc.items() %}{{ key }}{% endfor %} {{ text.upper() }}",
            "{% for x in doc.parts %}{{ x.words }}{% endfor %}{% for x in [doc] %}{{ x.body }}"
            "{% endfor %}",
            "{% set ns = namespace(n=1) %}{{ ns.n }} {{ TEXT }}",
            'Reply as {"text": "...", "label": 1} or {other}.',
            r"Use \boxed{doc}, \frac{doc}{doc}, \sqrt[3]{doc}, x_{doc} and ${doc}.",
            "{% raw %}f'{doc}'{% endraw %} {{ '{doc}' }} {# {doc} #}",
            "End with {label}.",
        ]
    ),
    {"jinja": "{{ doc.rare }}" + ASK, "rows": MIXED * 700 + labelled(0, doc={"rare": "a"})},
    {"jinja": "{{ doc.rare }}" + ASK, "rows": DOCS * 700 + labelled(0, doc={"rare": "a"})},
    {"jinja": "{{ hint }}" + ASK, "rows": OPTIONAL, "split": "test"},
    {
        "jinja": "{% if hint %}{{ hint }}{% endif %}" + ASK,
        "rows": {"train": labelled(0, 1, hint="a"), "test": ROWS},
        "split": "test",
    },
    # Test sets without their labels.
    {"rows": {"train": ROWS, "test": [{"text": "a"}]}, "split": "test"},
    {"rows": {"test": [{"text": "a"}]}, "split": "test"},
    {"rows": {"train": ROWS, "test": labelled(-1, -1)}, "split": "test"},
    # The class 0 is rare, late, or in another split.
    {"rows": labelled(*[-1, 1] * MANY, 0)},
    {"rows": {"train": labelled(-1, 1), "test": ROWS}},
    {"rows": labelled(-1, 1), "toml": "[datasets.pets]\nunlabelled = { label = -1 }"},
    {"rows": labelled(-1, 1), "jinja": ASK.replace("label", "(label > 0) | int")},
    {"rows": labelled(0, None, 1, -1)},
    {"rows": labelled("cat", "", "dog", " ")},
    {"rows": labelled(1, 2, 3, 4, 5), "choices": "1 ||| 2 ||| 3 ||| 4 ||| 5"},
    {"rows": labelled(1, 2, 3, 4, 5), "choices": STARS, "jinja": ASK.replace("l]", "l - 1]")},
    {"rows": labelled(0, 1, 2), "toml": '[datasets.pets]\nwhere = "label < 2"'},
    {"rows": labelled(0, 1, 2), "jinja": f"{{% if label < 2 %}}{ASK}{{% endif %}}"},
    {"rows": labelled(0, 1, 2), "jinja": ASK.replace("]", "] | default('other')")},
    *(
        {"jinja": jinja, "rows": labelled(-1, 1, None, 1, options=["cat", "dog"], empty=[])}
        for jinja in [
            "{{ text }} ||| {{ {-1: 'cat', 1: 'dog'}[label] }}",
            "{{ text }} {{ options[label] }} ||| cat",
            "{{ text }} ||| {{ options[-1] }}{{ empty[(empty | length) - 1] or '' }}",
            "{{ text }} ||| {% for n in range(2) %}{{ options[n - 1] }}{% endfor %}",
        ]
    ),
    SWAPPED | {"choices": "negative ||| positive"},
    SWAPPED | {"jinja": "What is the opposite of " + ASK},
    # The answer depends on more than the class, as only the last row shows.
    SWAPPED
    | {
        "jinja": "{{ text }} ||| {{ answer_choices[(label + flip) % 2] }}",
        "rows": [*labelled(*[0, 1] * MANY, flip=0), *labelled(0, flip=1)],
    },
    saying(*["the cat and the dog"] * 50, "猫"),
    saying("早上好") | {"text_only": True},
    saying("早上好") | {"jinja": "{{ text }} ||| cat"},
    *(
        grouped(*groups)
        for groups in [
            ("train1", "train2"),
            ("train", "train2"),
            ("train_a", "train_b"),
            ("lang_en", "lang_es"),
            ("nli", "mnli"),
            ("test", "text"),
            ("train", "brain"),
            ("micro", "macro"),
            ("v1.10", "v11.0"),
            ("train", "Train"),
            ("other", "train", "trian"),
        ]
    ),
]


@pytest.mark.parametrize(("code", "words", "fault"), FAULTS, ids=[case[0] for case in FAULTS])
def test_a_fault_is_refused_and_check_finds_it_too(first, sheet, cli, code, words, fault):
    with pytest.raises(ExperimentError) as refusal:
        first(**fault)

    assert f"\n{code}" in str(refusal.value)
    assert words in str(refusal.value)
    path = sheet(**{key: value for key, value in fault.items() if key != "split"})
    found = cli("check", "-e", path, "--json", "--workers", 1).json["findings"]
    assert code in [finding["code"] for finding in found]


@pytest.mark.parametrize("experiment", LOOK_ALIKES)
def test_what_only_looks_like_a_fault_is_read(first, experiment):
    assert first(**experiment)["task"] == "pets_kind"


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([1, 2, 700])), min_size=1, max_size=5))
def test_labels_are_refused_just_if_a_row_has_none_of_the_choices(first, runs):
    labels = [label for label, count in runs for _ in range(count)]
    experiment = {"rows": labelled(*labels), "choices": "cat ||| dog ||| cow", "text_only": True}

    if 3 in labels:
        with pytest.raises(ExperimentError, match="label-outside-choices"):
            first(**experiment)
    else:
        assert first(**experiment)["row"] < len(labels)


def test_the_rows_of_demonstrations_pass_the_gate_too(sheet):
    path = sheet(rows={"train": labelled(1, 2, 1), "test": labelled(1)}, toml=TRAIN + "shots = 1")
    with pytest.raises(ExperimentError, match=r"label-outside-choices in .*, split train"):
        promptmix.stream("train", path, "test")


def test_the_refusal_shows_the_table_that_accepts_it(first):
    with pytest.raises(ExperimentError) as refusal:
        first(**SWAPPED)
    accept = str(refusal.value).partition("TOML file:")[2]

    assert accept == '\n  [accept]\n  label-order = ["pets_kind"]'
    assert first(**SWAPPED | {"toml": CLASSES + accept})["task"] == "pets_kind"
    assert first(**SWAPPED | {"toml": f"gate = false\n{CLASSES}"})["task"] == "pets_kind"
    with pytest.raises(ExperimentError, match="label-order in pets_kind"):
        first(**SWAPPED | {"toml": f'{CLASSES}\n[accept]\nlabel-order = ["cows"]'})
    with pytest.raises(ExperimentError, match="Did you mean 'label-order'"):
        first(**SWAPPED | {"toml": f'{CLASSES}\n[accept]\nlabel-ordre = ["*"]'})


def test_a_split_that_passed_is_looked_at_again_after_any_change(first):
    chinese = saying("早上好")
    first(**chinese, text_only=True)
    first(**SWAPPED | {"toml": ""})

    for changed in (chinese, SWAPPED, {"jinja": "{{ txet }}" + ASK}, {"rows": labelled(0, 2)}):
        first()
        with pytest.raises(ExperimentError, match="would be wrong"):
            first(**changed)


def test_a_split_that_passed_is_looked_at_again_if_another_changes_its_labels(first):
    """A label 0 in any split makes positions of the labels 1 to 3, and then 3 is outside."""
    train, choices = labelled(1, 2, 3), "1 ||| 2 ||| 3"
    first(choices=choices, rows={"train": train, "validation": labelled(1, 2)})

    with pytest.raises(ExperimentError, match="label-outside-choices"):
        first(choices=choices, rows={"train": train, "validation": labelled(0, 2)})


def test_a_models_tokenizer_decides_what_is_unknown(first, tiny_chat):
    assert first(**saying("早上好"), toml=f'model = "{tiny_chat}"')["task"] == "pets_kind"


def test_a_failing_row_hides_no_fault(sheet):
    path = sheet("{{ (1 // label) }}" + ASK, rows=labelled(0, 1, 2))

    with pytest.raises(ExperimentError, match="label-outside-choices"):
        promptmix.stream("train", path, skip_failing_rows=True)


@pytest.mark.parametrize(
    "command",
    [
        "stream train --examples 1 --out {out}.jsonl",
        "prepare train",
        "cache train --out {out}",
        "cache train --out {out} --beam=--runner=DirectRunner",
        "export train --out {out}",
        "export train --out {out} --schema messages",
        "eval pets_kind --split train --predictions {answers}",
    ],
)
def test_each_command_stops_before_it_writes(sheet, cli, tmp_path, command):
    (answers := tmp_path / "answers.txt").write_text("positive\n" * len(ROWS))
    words = command.format(out=tmp_path / "out", answers=answers).split()

    result = cli(*words, "-e", sheet(**SWAPPED))

    assert result.status == 1
    assert "label-order in pets_kind" in result.err
    assert not [
        path
        for path in tmp_path.rglob("*")
        if "out" in str(path.relative_to(tmp_path)) and path.is_file()
    ]


def test_batches_stop_too(sheet):
    with pytest.raises(ExperimentError, match="label-order"):
        promptmix.batches("train", sheet(**SWAPPED), batch_size=1)


def test_looking_at_an_experiment_is_never_refused(sheet, cli, caplog):
    path = sheet(**SWAPPED)

    with caplog.at_level(logging.WARNING):
        assert cli("plan", "train", "-e", path, "--padding").status == 0
        shown = cli("show", "pets_kind", "-e", path)

    assert shown.status == 0
    assert "'negative' gets 'positive'" in " ".join(shown.err.split())


def test_a_placeholder_in_a_test_set_stops_no_export(sheet, cli, tmp_path):
    path = sheet(rows={"train": ROWS, "test": labelled(9, 9)})

    assert cli("export", "train", "-e", path, "--out", tmp_path / "out", "--workers", 1).status == 0


def test_a_template_that_drops_every_row_is_refused_and_not_just_left_out(sheet):
    path = sheet(names=["pets", "cows"])
    (path.parent / "cows/train.jsonl").write_text('{"text": "a", "kind": 1}')

    with pytest.raises(ExperimentError, match="undefined-variable in cows_kind"):
        promptmix.stream("train", path)


def test_an_experiment_in_python_is_told_what_to_add(sample_vocabulary):
    pets = {"source": labelled(0, 1), "templates": [{"name": "say", "jinja": "{{ txet }}. ||| a"}]}
    experiment = {"vocabulary": str(sample_vocabulary), "datasets": {"pets": pets}}

    with pytest.raises(ExperimentError, match=r'"accept": {"undefined-variable": \["pets_say"\]}'):
        promptmix.stream("pets_say", experiment)
    accepting = experiment | {"accept": {"undefined-variable": ["pets_say"]}}
    assert next(promptmix.stream("pets_say", accepting))["inputs_pretokenized"] == "."


def test_training_stops_before_its_first_step(sheet, cli, tiny_t5, tmp_path):
    run = cli(
        "train",
        "train",
        "-e",
        sheet(**SWAPPED),
        "--model",
        tiny_t5,
        "--steps",
        1,
        "--out",
        tmp_path / "run",
    )

    assert run.status == 1
    assert "label-order in pets_kind" in run.err


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pets_kind", {}),
        ("train", {"num_epochs": 1}),
        ("train", {"num_epochs": None}),
        ("pets_kind", {"use_cached": True}),
        ("train", {"use_cached": True, "num_epochs": None}),
    ],
)
def test_seqio_stops_at_the_first_read(sheet, cli, seqio, tmp_path, name, options):
    ungated = sheet(**SWAPPED | {"toml": f"gate = false\n{CLASSES}"})
    assert cli("cache", "train", "-e", ungated, "--out", tmp_path / "c", "--workers", 1).status == 0
    seqio.set_global_cache_dirs([str(tmp_path / "c")])

    promptmix.register(sheet(**SWAPPED))

    with pytest.raises(ExperimentError, match="label-order"):
        seqio.get_mixture_or_task(name).get_dataset(None, "train", **options)
