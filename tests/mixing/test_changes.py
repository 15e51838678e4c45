"""Going on under a changed mixture, against counting the examples one by one."""

import json
import random
from collections import Counter, defaultdict
from itertools import islice

import pytest

import promptmix
from promptmix.mixing.examples import ExampleStream

SAY = [{"name": "say", "jinja": "{{ text }} ||| {{ text }}"}]


@pytest.fixture
def open_stream(write_experiment):
    def open_(sizes, rate, settings="", **options):
        rows = {
            name: [{"text": f"{n}" + " the" * (n % 13)} for n in range(size)]
            for name, size in sizes.items()
        }
        toml = f'[mixtures.mix]\ngroups = ["train"]\nrate = "{rate}"\n{settings}'
        sheet = write_experiment(toml=toml, rows=rows, templates=dict.fromkeys(rows, SAY))
        if "batch_size" in options:
            return promptmix.batches("mix", sheet, lengths={"inputs": 24, "targets": 24}, **options)
        return promptmix.stream("mix", sheet, text_only=True, **options)

    return open_


def take(stream, count=None):
    return [(example["task"], example["row"]) for example in islice(stream, count)]


def by_task(examples):
    rows = defaultdict(list)
    for task, row in examples:
        rows[task].append(row)
    return rows


def after(old, new):
    new.load_state_dict(json.loads(json.dumps(old.state_dict())), allow_change=True)
    return new


@pytest.mark.parametrize("seed", range(6))
def test_each_task_goes_on_from_its_own_place_through_two_changes(open_stream, seed):
    draw = random.Random(seed)
    sizes = {name: draw.randint(3, 400) for name in "abcd"}
    stream, seen = open_stream({name: sizes[name] for name in "abc"}, "equal"), []
    for names, rate in (("abd", "by_dataset"), ("abd", "temperature")):
        seen += take(stream, draw.choice([1, 777, 4096, 5000]))
        stream = after(stream, open_stream({name: sizes[name] for name in names}, rate))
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
    assert take(after(old, new), 5000) == take(old, 5000)


def test_a_restarted_task_starts_a_new_epoch(open_stream):
    old = open_stream({"a": 10, "b": 10}, "equal")
    begun = -(-len(by_task(take(old, 55))["a_say"]) // 10)
    rows = by_task(take(after(old, open_stream({"a": 7, "b": 10}, "equal")), 99))

    alone = take(open_stream({"a": 7}, "equal", start=begun * 7), 14)
    assert rows["a_say"][:14] == [row for _, row in alone]


@pytest.mark.parametrize("place", [0, 45, 119, 120])
def test_a_stream_that_ends_gives_what_each_task_has_left(open_stream, place):
    old = open_stream({"a": 10, "b": 30}, "equal", epochs=3)
    seen = by_task(take(old, place))
    new = after(old, open_stream({"a": 7, "b": 30}, "equal", epochs=3))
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


def steps(batches, count=None):
    """The sources of each of the next steps."""
    return [batches.sources(batches.step - 1) for _ in islice(batches, count)]


def test_a_change_needs_permission_and_is_recorded(open_stream):
    old = open_stream({"a": 10, "b": 10}, "equal", batch_size=2)
    steps(old, 3)
    new = open_stream({"a": 10, "c": 10}, "equal", "shares = { a = 0.9 }", batch_size=2)
    with pytest.raises(promptmix.PromptmixError, match=r"gained c_say.* allow_change=True"):
        new.load_state_dict(old.state_dict())
    what = ["the mixture gained c_say", "the mixture lost b_say", "the share of a_say changed"]
    assert (after(old, new).step, new.changes) == (3, [{"step": 3, "what": what}])
    with pytest.raises(promptmix.PromptmixError, match="seed was 0 and is now 1"):
        after(old, open_stream({"a": 10}, "equal", batch_size=2, seed=1))
    with pytest.raises(promptmix.PromptmixError, match="b_say, which the experiment has since"):
        new.sources(2)


@pytest.mark.parametrize("seed", range(3))
def test_packed_batches_repeat_and_skip_nothing_and_keep_their_sources(open_stream, seed):
    sizes, draw = {"a": 300, "b": 200, "c": 100}, random.Random(seed)
    limit = "budget = {}\nmax_epochs = 1\n{}".format
    # b leaves and comes back. Some changes come before the last one's debts are paid.
    designs = [limit(300, 'datasets = ["a", "b"]'), limit(400, 'datasets = ["a", "c"]')]
    designs += [limit(600, "shares = { b = 0.8 }"), limit(600, "")]
    stream, seen = None, []
    for design in designs:
        new = open_stream(sizes, "equal", design, batch_size=2, seed=seed)
        stream = after(stream, new) if stream else new
        seen += steps(stream, draw.choice([1, 2, 12]))
    resumed = open_stream(sizes, "equal", designs[-1], batch_size=2, seed=seed, shard=(1, 2))
    resumed.load_state_dict(stream.state_dict())
    seen += steps(stream)

    given = sorted((each["task"], each["row"]) for step in seen for each in step)
    assert given == [(f"{name}_say", row) for name in sizes for row in range(sizes[name])]
    assert [resumed.sources(step) for step in range(len(seen))] == seen
    assert len(resumed.changes) == 3
    for step in (-1, len(seen)):
        with pytest.raises(ValueError, match=f"no step {step}"):
            resumed.sources(step)


def test_a_budget_of_tokens_and_its_phases_go_on_across_a_change(open_stream):
    design = 'unit = "tokens"\nbudget = 9000\nphases = [{ until = 0.5 }, { shares = { a = 1 } }]'
    old = open_stream({"a": 200, "b": 50}, "equal", design, batch_size=4)
    steps(old, 10)
    new = after(old, open_stream({"a": 200, "c": 70}, "equal", design, batch_size=4))
    tasks = [{each["task"] for each in step} for step in steps(new)]

    tokens = sum(each.counts.input_tokens + each.counts.target_tokens for each in (old, new))
    assert tokens == pytest.approx(9000, abs=24)
    assert set().union(*tasks[:5]) == {"a_say", "c_say"}
    assert set().union(*tasks[len(tasks) // 2 :]) == {"a_say"}
    with pytest.raises(promptmix.PromptmixError, match="was not counted in loss_tokens"):
        after(new, open_stream({"a": 9}, "equal", 'unit = "loss_tokens"\nbudget = 9', batch_size=4))


def test_a_stream_that_has_ended_goes_on_for_more_epochs(open_stream):
    old = open_stream({"a": 30, "b": 9}, "equal", batch_size=2, epochs=1)
    seen = steps(old)
    new = after(old, open_stream({"a": 30, "b": 9}, "equal", batch_size=2, epochs=3))
    seen += steps(new)

    counts = Counter((each["task"], each["row"]) for step in seen for each in step)
    assert (len(counts), set(counts.values())) == (39, {3})
    assert new.changes == [{"step": old.step, "what": ["epochs was 1 and is now 3"]}]
    assert new.sources(0) == seen[0]


def test_sources_are_found_where_a_task_started_anew(open_stream):
    stream, seen = open_stream({"a": 30, "b": 40}, "equal", batch_size=2), []
    for design in ("budget = 70\nmax_epochs = 1", "budget = 71\nmax_epochs = 2"):
        steps(stream, 0 if seen else 3)
        stream = after(stream, open_stream({"a": 31, "b": 40}, "equal", design, batch_size=2))
        seen += steps(stream, 3)
    assert [stream.sources(step) for step in range(3, 9)] == seen


@pytest.mark.parametrize(("start", "sizes"), [("start", {}), ("start_step", {"batch_size": 2})])
def test_a_changed_mixture_has_to_meet_only_what_is_left_of_the_budget(open_stream, start, sizes):
    design = "budget = 100\nmax_epochs = 1\nshares = { a = 0.1 }"
    old = open_stream({"a": 90, "b": 90}, "equal", design, **sizes)
    list(islice(old, 10 if sizes else 50))
    state = old.state_dict()
    with pytest.raises(promptmix.PromptmixError, match="give only 90"):
        open_stream({"a": 90}, "equal", design, **sizes)
    sizes = sizes | {start: 10}
    with pytest.raises(promptmix.PromptmixError, match="give only 90"):
        next(open_stream({"a": 90}, "equal", design, **sizes))

    new = after(old, open_stream({"a": 90}, "equal", design, **sizes))
    list(new)
    spent = [each["progress"]["spent"]["examples"] for each in (state, new.state_dict())]
    assert 10 < spent[0] < spent[1] == 100
