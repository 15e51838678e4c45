import pyarrow as pa
import pytest

from promptmix.prompts.prompt import Answers, Prompt, Template
from promptmix.prompts.renderer import Renderer
from promptmix.prompts.rows import RowBatch
from promptmix.system.errors import TemplateError


def batch_of(rows, numbers=None):
    table = pa.Table.from_pylist(rows)
    return RowBatch(table, numbers or range(len(rows)), table.column_names)


def render(jinja, rows, choices=None, numbers=None, **settings):
    prompt = Prompt(Template("t", jinja, choices, path="t.yaml", line=7), **settings)
    return Renderer(prompt).render(batch_of(rows, numbers))


def test_choices_are_rendered_from_the_row_and_offered_to_the_template():
    rendered = render(
        " {{ answer_choices | join(' or ') }}?\n||| {{ answer_choices[label] }} ",
        [{"a": " x", "b": "y ", "label": 1}],
        choices="{{ a }} ||| {{ b }}",
    )
    assert (rendered.inputs, rendered.targets) == (["x or y?"], ["y"])
    assert (rendered.choices, rendered.gold) == ([["x", "y"]], [[1]])


def test_each_dropped_row_has_a_reason():
    rendered = render(
        "{% if n == 1 %}a{% elif n == 2 %}|||b"
        "{% elif n == 3 %}a|||b|||c{% elif n %}a|||{% endif %}",
        [{"n": n} for n in range(5)],
    )
    assert rendered.dropped_rows == {
        "skipped_by_template": [0],
        "no_separator": [1],
        "empty_input": [2],
        "too_many_separators": [3],
        "unlabelled": [4],
    }


def test_the_limit_binds_to_the_last_operand_and_is_counted():
    long = "one two three four five six"
    rendered = render(
        "{{ a + b }} ||| x", [{"a": long, "b": long}, {"a": "", "b": "c"}], field_limit=12
    )
    assert rendered.inputs == [long + "one two...", "c"]
    assert len(rendered.cuts) == 1
    assert render("{{ a }} ||| x", [{"a": long}], field_limit=0).inputs == [long]


def test_braces_that_close_a_dict_are_not_taken_for_the_end_of_an_expression():
    assert render("{{ {'a': {'b': 1}}['a'].b }} ||| }}", [{"n": 0}]).inputs == ["1"]


def test_gold_is_found_from_the_unclipped_target():
    long = "one two three four five six"
    rendered = render("q ||| {{ a }}", [{"a": long}], choices="no ||| {{ a }}", field_limit=12)
    assert (rendered.targets, rendered.gold) == (["one two..."], [[1]])


def test_gold_holds_every_reference_and_every_duplicate():
    rendered = render(
        "q ||| {{ right | choice }}",
        [{"right": ["a", "c"], "all": ["a", "b", "c", "a"]}],
        choices="{{ all | join('|||') }}",
        answers=Answers(references="{{ right | join('|||') }}", group="g{{ all | length }}"),
    )
    assert (rendered.gold, rendered.references, rendered.groups) == (
        [[0, 2, 3]],
        [["a", "c"]],
        ["g4"],
    )


def test_a_prompt_that_asks_for_the_question_does_not_take_the_answers_as_references():
    answers = Answers(references="{{ right | join('|||') }}")
    rendered = render(
        "{{ right[0] }} ||| {{ q }}", [{"q": "why?", "right": ["a"]}], answers=answers
    )
    assert rendered.references == [["why?"]]


def test_a_separator_in_the_data_never_splits_at_any_depth():
    row = {"top": "a|||b", "deep": {"list": ["c|||d"]}}
    rendered = render(
        "{{ top }} {{ answer_choices[0] }} ||| {{ deep.list[0] }}",
        [row],
        choices="{{ deep.list[0] }} ||| e",
    )
    assert (rendered.inputs, rendered.targets) == (["a|||b c|||d"], ["c|||d"])
    assert (rendered.choices, rendered.gold) == ([["c|||d", "e"]], [[0]])


def test_jinja_in_the_data_is_text():
    assert render("{{ a }} ||| x", [{"a": "{{ 7 * 7 }}"}]).inputs == ["{{ 7 * 7 }}"]


@pytest.mark.parametrize("draw", ["range(1000) | choice", "range(1000) | list | random"])
def test_draws_depend_on_seed_task_and_row_alone(draw):
    def drawn(numbers, **settings):
        rows = [{"n": 0}] * len(numbers)
        return render("{{ " + draw + " }} ||| x", rows, numbers=numbers, **settings).inputs

    first = drawn([0, 1, 2])
    assert len(set(first)) == 3
    assert drawn([2, 0]) == [first[2], first[0]]
    assert drawn([0, 1, 2], seed=1) != first
    assert drawn([0, 1, 2], dataset_key=("other",)) != first


def test_a_draw_from_a_literal_list_differs_between_rows():
    assert set(render("{{ ['a', 'b'] | choice }} ||| x", [{"n": 0}] * 30).inputs) == {"a", "b"}


def test_extra_filters_and_undefined_names():
    rendered = render(
        "{{ a | most_frequent }}{{ [] | most_frequent }}{{ nothing }}"
        "{% for x, y in zip(a, 'pq') %}{{ x }}{{ y }}{% endfor %} ||| {{ 'z' | highlight }}",
        [{"a": [2, 1, 1, 2, 3]}],
    )
    assert rendered.inputs == ["[2, 1][]2p1q"]
    assert rendered.targets == ["<span style='color: #F08080'>z</span>"]


@pytest.mark.parametrize(
    ("jinja", "answers", "label", "target"),
    [
        ("q ||| {{ answer_choices[label] }}", Answers(), -1, "<NO LABEL>"),
        ("q ||| {{ answer_choices[label] }}", Answers(unlabelled=()), -1, "b"),
        ("q ||| {{ answer_choices[label | int] }}", Answers((("label", ""),)), "", "<NO LABEL>"),
        ("q ||| a", Answers((("label", -1),)), -1, "a"),
    ],
)
def test_unlabelled_rows(jinja, answers, label, target):
    rows, is_labelled = [{"label": label}], target != "<NO LABEL>"
    printed = render(jinja, rows, choices="a ||| b", answers=answers, prints_missing=True)
    assert printed.targets == [target]
    assert bool(printed.gold[0]) == is_labelled
    assert render(jinja, rows, choices="a ||| b", answers=answers).targets == [target] * is_labelled


def test_a_template_that_changes_a_list_leaves_the_row_as_it_was():
    batch = batch_of([{"a": [1]}])
    renderer = Renderer(Prompt(Template("t", "{% set _ = a.append(2) %}{{ a }} ||| x")))
    assert [renderer.render(batch).inputs for _ in range(2)] == [["[1, 2]"], ["[1, 2]"]]


def test_nor_does_a_change_through_a_renamed_method_reach_the_row():
    batch = batch_of([{"a": [1]}])
    Renderer(Prompt(Template("t", "{% set add = a['append'] %}{{ add(2) }} ||| x"))).render(batch)
    assert batch.values == [{"a": [1]}]


def test_any_error_on_a_shortened_row_means_that_it_gives_no_input():
    renderer = Renderer(Prompt(Template("t", "{{ (1 / text.count('.')) }} ||| x")))
    assert renderer.fields(batch_of([{"text": "a b."}]))(0).render({"text": "a"}) is None


@pytest.mark.parametrize("value", ["9" * 5000, "0x" + "f" * 5000, r"'\ud83d\ude00'"], ids=len)
def test_a_literal_that_python_cannot_print_is_named(value):
    with pytest.raises(TemplateError, match=r"t\.yaml:7: "):
        render("{{ " + value + " }} ||| x", [{"a": 1}])


def test_a_variable_set_for_one_row_does_not_reach_the_next():
    rows = [{"n": 1}, {"n": 0}]
    assert render("{% if n %}{% set x = 'X' %}{% endif %}a{{ x }} ||| b", rows).inputs == [
        "aX",
        "a",
    ]


def test_python_internals_are_out_of_reach():
    with pytest.raises(TemplateError, match="unsafe"):
        render("{{ a.__class__.__mro__ }} ||| x", [{"a": "text"}])


def test_a_failure_names_the_template_the_row_and_the_nearest_column():
    with pytest.raises(TemplateError, match=r"t\.yaml:7.*line 2.*row 5.*'answer'.*'answers'"):
        render("q\n||| {{ answer.text }}", [{"answers": {"text": "a"}}], numbers=[5])


def test_an_unknown_filter_is_named():
    with pytest.raises(TemplateError, match=r"t\.yaml:7.*No filter named 'shout'"):
        render("{{ a | shout }} ||| x", [{"a": 1}])


@pytest.mark.parametrize("label", [1, 1.0, True, "1", " 1.0", "Dog", " dog"])
def test_a_label_is_a_number_in_any_form_or_the_name_of_a_choice(label):
    rendered = render("q ||| {{ answer_choices[label] }}", [{"label": label}], "Cat ||| Dog")
    assert (rendered.targets, rendered.gold) == (["Dog"], [[1]])


@pytest.mark.parametrize("label", [2, 0.5, "bird", "", None])
def test_any_other_label_picks_nothing(label):
    rendered = render("q ||| {{ answer_choices[label] }}", [{"label": label}], "Cat ||| Dog")
    assert rendered.dropped == {"unlabelled": 1}
    assert rendered.outside == ({0: (label, 2)} if label else {})


def test_a_computed_position_outside_the_choices_is_noted():
    rows = [{"stars": stars} for stars in (0, 1, 3, None)]
    rendered = render("q ||| {{ answer_choices[stars - 1] | lower }}", rows, "Bad ||| Good")
    assert rendered.outside == {0: (-1, 2), 2: (2, 2)}
    assert not render("q ||| {{ answer_choices[stars] | default('?') }}", rows, "a ||| b").outside


def test_a_sequence_that_would_print_as_an_address_is_refused():
    with pytest.raises(TemplateError, match=r"t\.yaml:7.*needs \| join or \| list"):
        render("{{ words | map('upper') }} ||| x", [{"words": ["a", "b"]}])


def test_a_method_that_hides_a_field_is_refused():
    with pytest.raises(TemplateError, match=r"\.items is a method.*\['items'\]"):
        render("{{ order.items }} ||| x", [{"order": {"items": "tea"}}])


def test_sentences_in_a_datasets_references_count_as_a_use_of_the_segmenter():
    template = Template("t", "a ||| b", None)

    assert not Prompt(template).uses_segmenter
    assert Prompt(template, answers=Answers(references="{{ (a | sentences)[0] }}")).uses_segmenter
