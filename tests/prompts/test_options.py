"""`{{ options }}`: the listed choices, their order and their marks."""

import random
import re
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest

import promptmix
from promptmix.prompts.prompt import Prompt, Template
from promptmix.prompts.renderer import Renderer
from promptmix.prompts.rows import RowBatch

PICK = {
    "name": "pick",
    "jinja": "{{ question }}\n{{ options }} ||| {{ answer_choices[label] }}",
    "answer_choices": "{{ options | join('|||') }}",
}
CITIES = {"question": "Where?", "options": ["Oslo", "Rome", "Bern"], "label": 1, "why": "Rome!"}


def render(rows, order=0, **keys):
    table = pa.Table.from_pylist(rows)
    prompt = Prompt(Template(**PICK | keys), order=order)
    return Renderer(prompt).render(RowBatch(table, range(len(rows)), table.column_names))


def listed(text):
    """The mark and the text of each option in an input."""
    return re.findall(r"(?m)^(?:(\w+)\.|-) (.*)$", text)


@pytest.mark.parametrize(
    ("keys", "options", "target"),
    [
        ({"options": "letters"}, "A. Oslo\nB. Rome\nC. Bern", "Rome"),
        ({"options": "letters", "answer": "mark"}, "A. Oslo\nB. Rome\nC. Bern", "B"),
        ({"options": "numbers", "answer": "mark"}, "1. Oslo\n2. Rome\n3. Bern", "2"),
        ({"options": "dashes"}, "- Oslo\n- Rome\n- Bern", "Rome"),
        ({}, "['Oslo', 'Rome', 'Bern']", "Rome"),
    ],
)
def test_the_list_is_printed_only_with_the_key(keys, options, target):
    made = render([CITIES], **keys)
    assert (made.inputs, made.targets, made.gold) == ([f"Where?\n{options}"], [target], [[1]])


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("{{ answer_choices[label] }}. {{ why }}", "B. Rome!"),
        ("{{ why }} So ({{ answer_choices[label + 1] }})", "Rome! So (C)"),
        ("It is {{ answer_choices[city] }}", "It is B"),
        ("{{ city }}", "B"),
    ],
)
def test_a_mark_stands_for_the_choice_in_any_target(target, text):
    jinja, row = "{{ options }} ||| " + target, CITIES | {"city": "Rome"}
    assert render([row], jinja=jinja, options="letters", answer="mark").targets == [text]


def test_a_target_that_names_no_choice_has_no_mark():
    made = render([CITIES], jinja="{{ options }} ||| {{ why }}", options="letters", answer="mark")
    assert (made.rows, made.outside) == ([], {0: ("Rome!", 3)})


def test_letters_go_on_after_z():
    row = CITIES | {"options": list(map(str, range(28))), "label": 27}
    assert render([row], options="letters", answer="mark").targets == ["AB"]


def test_a_shuffle_favours_no_order():
    made = render([CITIES] * 1200, options="random", shuffle_choices=True)
    orders = Counter(map(tuple, made.choices))
    assert len(orders) == 6
    assert all(150 < count < 250 for count in orders.values())
    assert {tuple(marks) for marks in made.option_marks} == {(), tuple("ABC"), tuple("123")}


@pytest.mark.parametrize("shuffles", [False, True])
def test_further_orders_put_the_answer_in_every_place(shuffles):
    keys = {"options": "letters", "answer": "mark", "shuffle_choices": shuffles}
    assert sorted(render([CITIES], order, **keys).targets[0] for order in range(3)) == list("ABC")


def drawn_rows(rng, count):
    for number in range(count):
        options = [f"o{rng.randrange(99)}x{n}" for n in range(rng.randint(2, 6))]
        label = rng.randrange(len(options))
        if rng.random() < 0.3:  # An empty choice is not listed, and moves no label.
            options.insert(0, None)
            label += 1
        yield {"question": f"Find {options[label]} {number}", "options": options, "label": label}


@pytest.mark.parametrize("seed", range(8))
def test_the_gold_answer_stays_gold(write_experiment, seed):
    rng, answer = random.Random(seed), ["text", "mark"][seed % 2]
    style = rng.choice(["letters", "numbers", "random", *["dashes"] * (answer == "text")])
    template = PICK | {"options": style, "answer": answer, "shuffle_choices": seed > 1}
    toml = f'seed = {seed}\n[mixtures.few]\ngroups = ["train"]\nshots = 2'
    rows = list(drawn_rows(rng, 30))
    sheet = write_experiment(rows={"d": rows}, templates={"d": [template]}, toml=toml)

    def right_answer(text):
        (wanted,) = re.findall(r"Find (\w+)", text)
        (mark,) = (mark for mark, option in listed(text) if option == wanted)
        return mark if answer == "mark" else wanted

    examples = {x["row"]: x for x in promptmix.stream("d_pick", sheet, epochs=1)}
    assert len(examples) == len(rows)
    for row, example in examples.items():
        shown = listed(example["inputs_pretokenized"])
        assert sorted(text for _, text in shown) == sorted(filter(None, rows[row]["options"]))
        assert example["targets_pretokenized"] == right_answer(example["inputs_pretokenized"])
        assert list(example["answer_choices"]) == [each[answer == "text"] for each in shown]
    for twin in promptmix.stream("d_pick_score_eval", sheet, epochs=1):
        own = examples[twin["row"]]
        assert twin["inputs_pretokenized"] == own["inputs_pretokenized"]
        assert twin["is_correct"] == (twin["targets_pretokenized"] == own["targets_pretokenized"])
    for example in promptmix.stream("few", sheet, epochs=1):
        *shots, own = example["inputs_pretokenized"].split("\n\n")
        assert (len(shots), own) == (2, examples[example["row"]]["inputs_pretokenized"])
        for inputs, _, target in (shot.rpartition("\n") for shot in shots):
            assert target == right_answer(inputs)
            assert listed(inputs)[0][0] == listed(own)[0][0]


def test_a_copy_in_another_order_is_no_demonstration(write_experiment):
    rows = [CITIES] * 9 + [CITIES | {"question": "Which?"}]
    template = PICK | {"options": "letters", "answer": "mark", "shuffle_choices": True}
    toml = '[mixtures.few]\ngroups = ["train"]\nshots = 1'
    sheet = write_experiment(rows={"d": rows}, templates={"d": [template]}, toml=toml)
    for example in promptmix.stream("few", sheet, epochs=1):
        assert example["inputs_pretokenized"].count("Where?") == 1


def test_a_shortened_input_keeps_its_list():
    row = CITIES | {"question": "Where, oh where? " * 9}
    table = pa.Table.from_pylist([row])
    template = replace(Template(**PICK), options="random", shuffle_choices=True)
    renderer, batch = Renderer(Prompt(template)), RowBatch(table, [7], table.column_names)
    short = renderer.fields(batch)(7).within(40, 999).text
    assert len(short) < 80
    assert listed(short) == listed(renderer.render(batch).inputs[0])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"options": "leters"}, "options is 'leters'. Did you mean 'letters'"),
        ({"answer": "mark"}, "needs the key 'options'"),
        ({"shuffle_choices": True}, "needs the key 'options'"),
        ({"options": "dashes", "answer": "mark"}, "dashes have none"),
        ({"options": "letters", "answer_choices": None}, "no answer_choices"),
        ({"options": "letters", "jinja": "Pick from options ||| {{ a }}"}, "does not print them"),
        ({"options": "letters", "jinja": "{{ options }} ||| {{ options[0] }}"}, "takes an item"),
    ],
)
def test_keys_that_could_have_no_effect_are_refused(write_experiment, keys, message):
    sheet = write_experiment(rows={"d": [CITIES]}, templates={"d": [PICK | keys]})
    with pytest.raises(promptmix.PromptmixError, match=rf"templates.yaml:\d+: .*{message}"):
        promptmix.load(sheet)


def test_draws_with_one_name_agree_between_the_input_and_the_choices():
    draw = "{% set pair = [options[:2], options[1::-1]] | choice('order') %}"
    jinja = draw + "{{ ['Say', 'Name'] | choice }} {{ pair[0] }} ||| {{ answer_choices[0] }}"
    made = render([CITIES] * 100, jinja=jinja, answer_choices=draw + "{{ pair | join('|||') }}")
    assert [text.split()[1] for text in made.inputs] == made.targets
    assert len(set(made.inputs)) == 4
