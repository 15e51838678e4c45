"""Nulls in inputs, and rows without a target."""

import pyarrow as pa
import pytest

import promptmix
from promptmix.examples.lazy import count_kept_rows
from promptmix.prompts.prompt import Prompt, Template
from promptmix.prompts.renderer import Renderer
from promptmix.prompts.rows import RowBatch

NAN = float("nan")
FULL = {"t": "x", "n": 1, "f": 0.5, "b": True, "l": ["a"], "s": {"k": "v", "l": ["w"]}}
EMPTY = {"t": None, "n": None, "f": NAN, "b": None, "l": ["a", None], "s": None}


def render(jinja, choices=None, **settings):
    """Renders a row with values, and one without."""
    table = pa.Table.from_pylist([FULL, EMPTY])
    prompt = Prompt(Template("t", jinja, choices), **settings)
    return Renderer(prompt).render(RowBatch(table, [0, 1], table.column_names))


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        *((name, "") for name in ("t", "n", "f", "s", "s.k", "s.l[0]", "l[1]", "l[n]", "(n + 1)")),
        *((f"t | {name}", "") for name in ("upper", "trim", "string", "title", "truncate(9)")),
        *((f"n | {name}", "") for name in ("int", "float", "round", "abs", "tojson")),
        ("'a' ~ t ~ f", "a"),
        ("('a' + t + 'b')", "ab"),
        ("l | join('-')", "a-"),
        ("'-'.join(l)", "a-"),
        ("l | map('upper') | join", "A"),
        ("l | reject('none') | join('-')", "a"),
        ("l | tojson", '["a", null]'),
        ("('%s!' % t)", "!"),
        ("'{:.1f}!'.format(f)", "!"),
        ("'ab' | replace('b', t)", "a"),
        ("t.strip()", ""),
        ("{}.get('k') ~ '!'", "!"),
        ("t if t else none", ""),
        ("t | default('?')", "?"),
        ("n | int(7)", "7"),
        ("t is none and t == none and not t and t is not string", "True"),
    ],
)
def test_a_null_prints_nothing(expression, text):
    assert render("<{{ " + expression + " }}> ||| x").inputs[1] == f"<{text}>"


def test_the_original_prints_its_nulls():
    rendered = render("{{ t }} {{ f }} {{ l | join }} ||| {{ n }}", prints_missing=True)
    assert (rendered.inputs[1], rendered.targets[1]) == ("None nan aNone", "None")


@pytest.mark.parametrize(
    "target",
    [
        *("{{ t }}", "{{ f }}", "{{ s.l[0] }}", "{{ t | upper }}", "{{ '%.1f' | format(f) }}"),
        *("{{ answer_choices[n] }}", "{{ answer_choices[n - 1] }}"),
        *("{{ answer_choices[n | int] }}", "It is {{ t }}.", "It is {{ l[n - 1] }}."),
        *("{{ 'yes' if b else 'no' }}", "{% if n == 1 %}yes{% else %}no{% endif %}"),
        "{% if f > 0 %}yes{% else %}no{% endif %}",
        *("{{ 'It is ' ~ t ~ '.' }}", "{{ 'It is ' + t + '.' }}"),
    ],
)
def test_a_row_without_a_target_is_dropped(target):
    rendered = render(f"Q ||| {target}", "no ||| yes")
    assert (rendered.rows, rendered.dropped) == ([0], {"unlabelled": 1})


@pytest.mark.parametrize(
    "jinja",
    [
        "{% if n == 1 %}Q ||| yes{% else %}Q ||| no{% endif %}",
        "{% if b %}Q ||| {{ answer_choices[1] }}{% else %}Q ||| {{ answer_choices[0] }}{% endif %}",
        "{% if n == 1 %}Q ||| yes{% endif %}{% if n != 1 %}Q ||| no{% endif %}",
        "{% if f > 0 %}Q ||| {{ l[0] }}{% else %}Q ||| no{% endif %}",
        "{% if l %}{% if n != 0 %}Q ||| yes{% else %}Q ||| no{% endif %}{% endif %}",
        "{% set y = 'yes' if b else 'no' %}Q ||| {{ y }}",
        "{% set y = 'no' %}{% if n == 1 %}{% set y = 'yes' %}{% endif %}Q ||| {{ y }}",
        "{% if n == 1 %}{% set y = 'yes' %}{% else %}{% set y = 'no' %}{% endif %}Q ||| {{ y }}",
        "{% set y = n %}{% set z = y == 1 %}Q ||| {{ 'yes' if z else 'no' }}",
        "{% set y = t | upper %}Q ||| It is {{ y }}.",
        "Q ||| {{ l[0] if n == 1 else 'no' }}",
        "Q ||| It is {{ t | replace('a', '') }}.",
        "{% if n != 0 %}Q ||| yes{% endif %}",
        "Q ||| {{ 'yes' if t.lower().startswith('x') else 'no' }}",
    ],
)
def test_a_null_label_is_noticed_wherever_it_picks_the_target(jinja):
    rendered = render(jinja, "no ||| yes")
    assert (rendered.rows, rendered.dropped) == ([0], {"unlabelled": 1})


@pytest.mark.parametrize(
    "jinja",
    [
        "{% if n == 1 %}Q ||| {{ l[0] }}{% else %}R ||| {{ l[0] }}{% endif %}",
        "{% if n == 1 %}\nQ ||| a\n{% else %}R |||a{% endif %}",
        "{% if n != 0 %}Q ||| {{ l[0] }}{% endif %}",
        "{% if n is none %}Q ||| a{% else %}Q ||| b{% endif %}",
        "{% if t %}Q ||| b{% else %}Q ||| a{% endif %}",
        "{% set y = 'yes' if b else 'no' %}{{ y }} ||| {{ l[0] }}",
        "{% set y = n %}{% set y = l[0] %}Q ||| {{ y }}",
    ],
)
def test_a_null_that_is_no_label_drops_no_row(jinja):
    assert render(jinja).targets[1] == "a"


@pytest.mark.parametrize(
    "target",
    [
        *("{{ t or 'no' }}", "{{ t | default('no') }}", "{{ 'no' if n is none else 'yes' }}"),
        *("{% if t %}{{ t }}{% else %}no{% endif %}", "{{ 'yes' if t else 'no' }}"),
    ],
)
def test_a_template_may_give_a_null_a_meaning(target):
    assert render(f"Q ||| {target}").targets[1] == "no"


@pytest.mark.parametrize("blank", [None, NAN, "", " "])
@pytest.mark.parametrize(
    "target",
    [
        *(
            "{{ why }} Answer: {{ a }}",
            "{{ why }}. So {{ a | upper }}",
            "{{ why ~ ' So ' ~ a | upper }}",
        ),
        *("{{ 'It is %s' % a }}", "{{ ('%s: %s' % (why, a)) }}", "{{ why }} So {{ s.k }}"),
        *("{{ 'It is {}'.format(a) }}", "{{ 'It is {x}'.format(x=a) }}", "{{ '%s!' | format(a) }}"),
        *("{% if why %}{{ why }} {% endif %}So {{ a }}", "{{ why }} {{ answer_choices[a | int] }}"),
        *("{{ a }}. {{ why }}", "{{ a.strip() }} {{ why }}", "{{ why }} {{ l[0] }}"),
        *("{% if why %}{{ why }} So {{ a }}{% else %}none{% endif %}", "So {{ l | first }}"),
        *("{% set x = 'So ' ~ a %}{{ x }}", "{% set x = a | title %}{{ x }}! {{ why }}"),
        *("{{ ('So ' + a + '.') }}", "{% macro m() %}So {{ a }}{% endmacro %}{{ m() }}"),
    ],
)
def test_a_target_that_lacks_one_of_its_fields_is_dropped(target, blank):
    prompt = Prompt(Template("t", "Q ||| " + target, "no ||| yes"))
    for value, dropped in (("1", {}), (blank, {"unlabelled": 1})):
        table = pa.Table.from_pylist([{"why": "Hm.", "a": value, "s": {"k": value}, "l": [value]}])
        assert Renderer(prompt).render(RowBatch(table, [0], table.column_names)).dropped == dropped


@pytest.mark.parametrize(
    "jinja",
    [
        *("Q ||| {{ t or '' }} {{ l[0] }}", "Q ||| {% if t %}{{ t }}{% endif %} {{ l[0] }}"),
        *("Q ||| {{ t | default('') }} {{ l[0] }}", "Q ||| {{ [l[0], t][0] }}"),
        *("Q ||| {{ l | join }}", "Q ||| {% for x in l %}{{ x }}{% endfor %}"),
        *("Q ||| {% if t | trim %}{{ t }}{% endif %}a", "Q ||| {% if n %}{{ n }}{% endif %}a"),
        *("Q ||| {{ (n or '') }}a", "Q ||| {% if u is defined %}{{ u }}{% endif %}a"),
        *("Q {{ t }} {{ u }} ||| a", "Q ||| So {{ t }} ||| a"),
        *("Q ||| {{ s.k or l[0] }}", "Q ||| {{ t if t else 'a' }}"),
        "{% if l[1:] == [] %}Q ||| {{ t }}{% endif %}{% if l[1:] != [] %}Q ||| a{% endif %}",
        *("Q ||| {{ t }} ||| {{ l[0] }}", "Q ||| {{ t }}{% for x in l %} ||| {{ x }}{% endfor %}"),
    ],
)
def test_a_target_may_do_without_a_field(jinja):
    assert render(jinja, several_targets=True).targets[1] == "a"


@pytest.mark.parametrize("item", ["l[2]", "l[2] | upper", "l[:0] | first", "answer_choices[7]"])
def test_a_target_that_lacks_an_item_is_dropped(item):
    assert render("Q ||| Hm. So {{ " + item + " }}", "no ||| yes").rows == []


def test_a_null_that_fails_only_the_input_is_an_error():
    with pytest.raises(promptmix.PromptmixError, match="fails on row 1"):
        render("{% if n > 0 %}Q{% endif %} ||| a")


def test_a_missing_option_is_no_choice_and_moves_no_other():
    rendered = render("Q ||| {{ answer_choices[2] }}", "a ||| {{ t }} ||| c")
    assert (rendered.choices, rendered.gold) == ([["a", "x", "c"], ["a", "c"]], [[2], [1]])


ASK = {
    "name": "ask",
    "jinja": "{{ text }} ||| {{ answer_choices[label - 1] }}",
    "answer_choices": "no ||| yes",
}
ROWS = [{"text": f"t{n}", "label": label} for n, label in enumerate([1, None, 2])]


def targets(sheet, split, name="d_ask"):
    examples = promptmix.stream(name, sheet, split, epochs=1)
    return sorted((x["row"], x["targets_pretokenized"]) for x in examples)


@pytest.mark.parametrize("stored", [False, True])
def test_only_a_test_set_without_any_label_keeps_its_rows(write_experiment, cli, caplog, stored):
    splits = {"train": ROWS, "validation": ROWS, "test": [{"text": "new"}]}
    sheet = write_experiment(rows={"d": splits}, templates={"d": [ASK]})
    if stored:
        cli("prepare", "d_ask", "-e", sheet, "--workers", 1)

    assert targets(sheet, "train") == targets(sheet, "validation") == [(0, "no"), (2, "yes")]
    assert "d drops 1 of its 3 rows in split train, which have no target" in caplog.text
    assert targets(sheet, "test") == [(0, "<NO LABEL>")]
    assert [row for row, _ in targets(sheet, "validation", "d_ask_score_eval")] == [0, 0, 2, 2]


@pytest.mark.parametrize("missing", [None, " ", "<NO LABEL>"])
def test_a_shape_drops_and_keeps_alike(write_experiment, missing):
    rows = [{"prompt": "a", "completion": "b"}, {"prompt": "c", "completion": missing}]
    splits, toml = {"train": rows, "test": rows[1:]}, '[datasets.d]\nshape = "pairs"'
    sheet = write_experiment(rows={"d": splits}, templates={}, toml=toml)

    assert targets(sheet, "train", "d_pairs") == [(0, "b")]
    assert targets(sheet, "test", "d_pairs") == [(0, "<NO LABEL>")]


def test_a_row_counts_if_any_task_keeps_it(write_experiment):
    last = {"name": "last", "jinja": "{% if text != 't0' %}Q ||| {{ text }}{% endif %}"}
    sheet = write_experiment(rows={"d": ROWS}, templates={"d": [ASK, last]})
    tasks = promptmix.load(sheet).tasks

    assert count_kept_rows([tasks["d_ask"], tasks["d_ask_score_eval"]], "train") == 2
    assert count_kept_rows([tasks["d_ask"], tasks["d_last"]], "train") == 3
