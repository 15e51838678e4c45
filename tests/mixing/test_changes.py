"""Going on under a changed mixture, against counting the examples one by one."""

import random
from collections import Counter, defaultdict
from itertools import islice

import pytest

import promptmix
from promptmix.mixing.examples import ExampleStream

SAY = [{"name": "say", "jinja": "{{ text }} ||| {{ text }}"}]


@pytest.fixture
def open_stream(write_experiment):
    def open_(sizes, rate, **options):
        rows = {name: [{"text": f"{n}"} for n in range(size)] for name, size in sizes.items()}
        toml = f'[mixtures.mix]\ngroups = ["train"]\nrate = "{rate}"'
        sheet = write_experiment(toml=toml, rows=rows, templates=dict.fromkeys(rows, SAY))
        return promptmix.stream("mix", sheet, text_only=True, **options)

    return open_


def take(stream, count=None):
    return [(example["task"], example["row"]) for example in islice(stream, count)]


def by_task(examples):
    rows = defaultdict(list)
    for task, row in examples:
        rows[task].append(row)
    return rows


def after(old, new, place, restarted=()):
    position = place - old.order.first_place
    change = old.order.change_to(new.order, place=place, position=position, restarted=restarted)
    return ExampleStream(new.order.continued(change), place)


@pytest.mark.parametrize("seed", range(6))
def test_each_task_goes_on_from_its_own_place_through_two_changes(open_stream, seed):
    draw = random.Random(seed)
    sizes = {name: draw.randint(3, 400) for name in "abcd"}
    stream, seen = open_stream({name: sizes[name] for name in "abc"}, "equal"), []
    for names, rate in (("abd", "by_dataset"), ("abd", "temperature")):
        seen += take(stream, draw.choice([1, 777, 4096, 5000]))
        stream = after(stream, open_stream({name: sizes[name] for name in names}, rate), len(seen))
    last = take(stream, 4096 * 2)

    for name, size in sizes.items():
        rows = by_task(seen + last)[f"{name}_say"]
        alone = open_stream({name: size}, "equal")
        assert rows == [row for _, row in take(alone, len(rows))]
    roots = {f"{name}_say": sizes[name] ** 0.5 for name in "abd"}
    shares = {task: count / len(last) for task, count in Counter(task for task, _ in last).items()}
    expected = {task: root / sum(roots.values()) for task, root in roots.items()}
    assert shares == pytest.approx(expected, abs=0.02)
    assert take(ExampleStream(stream.order, len(seen) + 5000), 9) == last[5000:5009]


@pytest.mark.parametrize("epochs", [None, 30])
def test_a_change_of_nothing_gives_the_unbroken_stream(open_stream, epochs):
    old, new = (open_stream({"a": 200, "b": 7}, "equal", epochs=epochs) for _ in range(2))
    take(old, 4500)
    assert take(after(old, new, 4500), 5000) == take(old, 5000)


def test_a_restarted_task_starts_a_new_epoch(open_stream):
    old = open_stream({"a": 10, "b": 10}, "equal")
    begun = -(-len(by_task(take(old, 55))["a_say"]) // 10)
    rows = by_task(take(after(old, open_stream({"a": 7, "b": 10}, "equal"), 55, ["a_say"]), 99))

    alone = take(open_stream({"a": 7}, "equal", start=begun * 7), 14)
    assert rows["a_say"][:14] == [row for _, row in alone]


@pytest.mark.parametrize("place", [0, 45, 119, 120])
def test_a_stream_that_ends_gives_what_each_task_has_left(open_stream, place):
    old = open_stream({"a": 10, "b": 30}, "equal", epochs=3)
    seen = by_task(take(old, place))
    new = after(old, open_stream({"a": 7, "b": 30}, "equal", epochs=3), place, ["a_say"])
    rest = by_task(take(new))

    assert Counter(seen["b_say"] + rest["b_say"]) == dict.fromkeys(range(30), 3)
    assert sorted(rest["a_say"]) == sorted([*range(7)] * (3 - len(seen["a_say"]) // 10))
    assert new.position == place + sum(map(len, rest.values()))


@pytest.mark.parametrize(
    "mixture", ['groups = ["train"]\nweights = { pets_say = 3 }', "mixtures = { part = 1 }"]
)
def test_epochs_are_refused_where_they_would_ignore_written_weights(write_experiment, mixture):
    sheet = write_experiment(toml=f'[mixtures.part]\ngroups = ["train"]\n[mixtures.mix]\n{mixture}')
    with pytest.raises(promptmix.PromptmixError, match=r"epochs=2 .* would ignore the weights"):
        promptmix.stream("mix", sheet, epochs=2)
