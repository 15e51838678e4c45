"""Shares, budgets and phases, against counting what the stream gives."""

import random
import re
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import promptmix
from promptmix.experiment.selection import select_mixture
from promptmix.shares.plan import dataset_shares

from ..examples.chat_models import STOCK, write_model

SAY = {"name": "say", "jinja": "{{ text }} ||| {{ answer }}"}
SHEET = """dataset,subset,groups,source,category
chat,,train,chat,talk
glue,rte,train,rte,nli
glue,cb,train,cb,nli
math,,train,math,
"""
SIZES = {"chat": 300, "rte": 100, "cb": 50, "math": 20}
LENGTHS = {"inputs": 64, "targets": 32}


@pytest.fixture
def design(write_experiment, tmp_path):
    """chat has three prompts. math has long answers, whose lengths vary a lot."""
    (tmp_path / "templates/glue").mkdir(parents=True)

    def write(settings):
        draw, rows = random.Random(0), {}
        for name, size in SIZES.items():
            words = [draw.choice([2, 9, 70]) if name == "math" else 1 for _ in range(size)]
            rows[name] = [
                {"text": "the " * draw.randint(1, 9) + f"{n}", "answer": "good " * count}
                for n, count in enumerate(words)
            ]
        templates = {name: [SAY] for name in ("glue/rte", "glue/cb", "math")}
        templates["chat"] = [SAY | {"name": name} for name in ("one", "two", "three")]
        toml = f'[mixtures.mix]\ngroups = ["train"]\n{settings}'
        return write_experiment(SHEET, toml=toml, rows=rows, templates=templates)

    return write


def dataset_of(example):
    return example["task"].split("_")[-2]


def counted(examples):
    return Counter(map(dataset_of, examples))


def examples_of(sheet, **options):
    return list(promptmix.stream("mix", sheet, text_only=True, **options))


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ("chat = 0.1, math = 0.3", {"chat": 120, "math": 360, "rte": 480, "cb": 240}),
        ('"glue/*" = 0.6, math = 0.1', {"chat": 360, "math": 120, "rte": 480, "cb": 240}),
        ("glue = 0.6, math = 0.1", {"chat": 360, "math": 120, "rte": 480, "cb": 240}),
        ("NLI = 3, talk = 2, math = 1", {"chat": 400, "math": 200, "rte": 400, "cb": 200}),
        ('nli = 0.5, "glue/cb" = 0.1, chat = 0', {"math": 480, "rte": 600, "cb": 120}),
    ],
)
def test_shares_are_by_dataset_glob_or_category(design, shares, expected):
    examples = examples_of(design(f'shares = {{ {shares} }}\nbudget = "1.2k"'))
    assert counted(examples) == expected
    prompts = Counter(each["task"] for each in examples if dataset_of(each) == "chat")
    assert all(abs(count - expected["chat"] / 3) < 1 for count in prompts.values())


def test_what_a_small_dataset_cannot_give_goes_to_its_key_and_then_to_the_others(design):
    sheet = design(
        'rate = "equal"\nshares = { nli = 0.3, math = 0.3 }\nbudget = 600\nmax_epochs = 2'
    )
    # math stops at 40. The other 560 go 3 to 4, and cb stops at 100 of nli's 240.
    assert counted(examples_of(sheet)) == {"math": 40, "cb": 100, "rte": 140, "chat": 320}
    shares = dataset_shares(select_mixture(promptmix.load(sheet), "mix"))
    assert shares["glue/rte"] == pytest.approx((140 / 600, 200 / 600))
    assert shares["chat"] == pytest.approx((320 / 600, 1))


@pytest.mark.parametrize("phases", ["", "phases = [{ until = 0.3 }, { shares = { math = 0.5 } }]"])
def test_a_budget_of_all_there_is_gives_every_example_once_and_one_more_is_refused(design, phases):
    examples = examples_of(design(f"budget = 1070\nmax_epochs = 1\n{phases}"))
    assert len({(each["task"], each["row"]) for each in examples}) == len(examples) == 1070
    sheet = design(f"budget = 1071\nmax_epochs = 1\n{phases}")
    for read in (promptmix.plan, promptmix.stream):
        with pytest.raises(promptmix.PromptmixError, match=r"1,071 examples.* give only 1,070"):
            read("mix", sheet)


def test_an_early_phase_leaves_a_later_one_what_it_needs(design):
    phases = "phases = [{ until = 0.9 }, { shares = { math = 1 } }]"
    examples = examples_of(
        design(f"shares = {{ math = 0.5 }}\nbudget = 300\nmax_epochs = 2\n{phases}")
    )
    assert (counted(examples[:270])["math"], counted(examples[270:])) == (10, {"math": 30})
    with pytest.raises(promptmix.PromptmixError, match="the tasks of phase 2 give too few"):
        examples_of(design(f"budget = 300\nmax_epochs = 1\n{phases}"))


def test_unimax_ends_only_with_a_unit_or_phases(design):
    settings = 'rate = "unimax"\nbudget = 470'
    assert len(list(islice(promptmix.stream("mix", design(settings)), 999))) == 999
    given = counted(examples_of(design(f'{settings}\nunit = "examples"')))
    assert given == {"math": 20, "cb": 50, "rte": 100, "chat": 300}


@pytest.mark.parametrize("unit", ["tokens", "loss_tokens"])
def test_shares_and_budgets_of_tokens_hold_after_the_cut(design, unit):
    sheet = design(f'unit = "{unit}"\nshares = {{ math = 0.6, chat = 0.1 }}\nbudget = "8k"')
    batches, given = (
        promptmix.batches("mix", sheet, batch_size=8, lengths=LENGTHS, pack=False),
        Counter(),
    )
    for step, batch in enumerate(batches):
        tokens = (batch["decoder_target_tokens"] > 0).sum(axis=1)
        tokens += (batch["encoder_input_tokens"] > 0).sum(axis=1) * (unit == "tokens")
        for source, count in zip(batches.sources(step), tokens, strict=False):
            given[dataset_of(source)] += count
    assert batches.counts.truncated_targets
    assert given.total() == pytest.approx(8000, rel=0.005)
    assert [given["math"], given["chat"]] == pytest.approx([4800, 800], abs=40)
    plan = promptmix.plan("mix", sheet, inputs_length=64, targets_length=32)
    assert {each.name: each.share_in(unit) for each in plan.datasets} == pytest.approx(
        {"math": 0.6, "chat": 0.1, "glue/rte": 0.2, "glue/cb": 0.1}, abs=0.02
    )


def test_an_endless_stream_of_text_has_the_shares_of_tokens(design):
    sheet = design('unit = "loss_tokens"\nrate = "equal"\ndatasets = ["math", "glue/rte"]')
    examples = list(islice(promptmix.stream("mix", sheet), 4096))
    tokens = [len(each["targets"]) for each in examples]
    is_math = [dataset_of(each) == "math" for each in examples]
    assert np.average(is_math, weights=tokens) == pytest.approx(0.5, abs=0.01)
    texts = islice(promptmix.stream("mix", sheet, text_only=True), 4096)
    assert [each["row"] for each in texts] == [each["row"] for each in examples]


def test_a_phase_of_longer_examples_loses_none_and_any_step_is_reached(design):
    phases = "[{ until = 0.5, shares = { math = 0 } }, { shares = { math = 1 } }]"
    sheet = design(f"budget = 20000\nphases = {phases}")
    options = {"batch_size": 64, "lengths": LENGTHS}
    stream = promptmix.batches("mix", sheet, **options)
    batches = list(stream)
    assert (stream.counts.examples, stream.counts.overflow) == (20000, 0)
    late = promptmix.batches("mix", sheet, start_step=len(batches) - 9, **options)
    np.testing.assert_equal(list(late), batches[-9:])


def test_a_mixture_of_mixtures_may_have_a_budget(design):
    parts = '[mixtures.math]\ngroups = ["train"]\nshares = { math = 1 }\n'
    sheet = design(f"{parts}[mixtures.all]\nmixtures = {{ mix = 1, math = 1 }}\nbudget = 940")
    given = counted(promptmix.stream("all", sheet, text_only=True))
    assert given == {"math": 490, "chat": 300, "rte": 100, "cb": 50}


def test_categories_select(design):
    mixture = promptmix.load(design('categories = ["NLI"]')).mixtures["mix"]
    assert [task.name for task in mixture.tasks] == ["glue_rte_say", "glue_cb_say"]
    assert {(each.name, each.reason) for each in mixture.left_out} == {
        ("chat", "not in categories"),
        ("math", "not in categories"),
    }


def test_plan_leads_with_each_phase_by_dataset(design, cli):
    phases = "phases = [{ until = 0.9 }, { shares = { math = 0.6 } }]"
    sheet = design(f"shares = {{ chat = 0.5 }}\nbudget = 1000\n{phases}")
    first, second = cli("plan", "mix", "-e", sheet, "--json").json["phases"]
    examples = list(promptmix.stream("mix", sheet))
    for phase, own in ((first, examples[:900]), (second, examples[900:])):
        planned = {each["name"].split("/")[-1]: each["examples"] for each in phase["datasets"]}
        assert planned == pytest.approx(counted(own), abs=1)
    shown = cli("plan", "mix", "-e", sheet).out
    assert re.search(r"Phase 2, until 100%.*?math +1 +60 +60.0% .*? 3\.00\n", shown, re.DOTALL)
    assert shown.index("Loss tokens") < shown.index("By task")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("shares = { caht = 0.5 }", r"toml:\d+: the share for 'caht' gets no dataset.*'chat'"),
        ('shares = { glue = 0.5, "glue/*" = 0.1 }', "Other keys have all that it matches"),
        ("shares = { chat = 60, math = 30 }", "add up to 90, which leaves nothing for glue/cb"),
        ('shares = { "*" = 0 }', "every share is 0"),
        ("shares = { chat = -1 }", "chat must be a number above 0, or 0"),
        ('budget = "2G"', "budget must be a whole number, or text such as"),
        ("budget = 0.5", "budget must be a whole number"),
        ("budget = inf", "budget must be a whole number"),
        ("budget = true", "budget must be a number"),
        ('unit = "words"', "Choose from examples, tokens, loss_tokens"),
        ("max_epochs = 2", "max_epochs has no effect without a budget"),
        ("phases = [{ until = 0.5 }, {}]", "phases has no effect without a budget"),
        ("budget = 9\nphases = [{ until = 0.5 }]", "phase 1 would last from 0 until 0.5"),
        ("budget = 9\nphases = [{}, {}]", "phase 1 would last from 0 until 1"),
        ("budget = 9\nphases = [{ until = 0.5 }, { until = 0.4 }, {}]", "phase 2 would last"),
        ("budget = 9\nphases = [{ until = 900 }, {}]", "until must be a fraction of the budget"),
        ("budget = 9\nphases = [{ budget = 3 }]", "unknown setting 'budget'"),
        ("budget = 9\n[mixtures.all]\nmixtures = { mix = 1 }", "'mix' has a budget or a unit"),
        ('categories = ["nil"]', "unknown category 'nil'"),
    ],
)
def test_a_wrong_setting_is_refused(design, settings, message):
    with pytest.raises(promptmix.PromptmixError, match=message):
        promptmix.load(design(settings))


@pytest.mark.parametrize("key", ["shares = { chat = 0.5 }", "budget = 10"])
def test_epochs_are_refused_where_they_would_ignore_the_design(design, key):
    with pytest.raises(promptmix.PromptmixError, match=f"would ignore the {key.split()[0]} of mix"):
        promptmix.stream("mix", design(key), epochs=1)


def test_a_share_that_no_example_can_fill_is_refused(design):
    sheet = design('shares = { math = 0.5 }\n[datasets.math]\nwhere = "false"\ngate = false')
    with pytest.raises(promptmix.PromptmixError, match="for the share of math"):
        promptmix.stream("mix", sheet)


def test_a_stream_file_ends_at_the_budget(design, cli, tmp_path):
    arguments = ("stream", "mix", "--out", tmp_path / "mix.jsonl", "--json", "-e")
    assert cli(*arguments, design("budget = 77")).json["examples"] == 77
    assert "no budget" in cli(*arguments, design("")).err


@pytest.mark.parametrize("has_store", [False, True])
def test_rows_that_give_several_examples_or_none_are_counted_as_delivered(
    write_experiment, tmp_path, cli, has_store
):
    def talk(number, answers):
        texts = [text for n in range(answers) for text in (f"Ask {number}", "Yes " * (n + 1))]
        texts[-1] *= 300 if number == 7 else 1  # Too long to train on.
        roles = ["user", "assistant"] * answers
        return {"messages": [{"role": r, "content": x} for r, x in zip(roles, texts, strict=True)]}

    rows = {name: [talk(n, answers) for n in range(60)] for name, answers in (("a", 3), ("b", 1))}
    model = write_model(tmp_path / "model", STOCK["gptoss"])  # It gives an example for each answer.
    toml = (
        f'model = "{model}"\n[datasets.a]\nshape = "messages"\n[datasets.b]\nshape = "messages"\n'
    )
    toml += '[mixtures.mix]\ngroups = ["train"]\nunit = "loss_tokens"\nbudget = 2000\n'
    sheet = write_experiment(toml=f"{toml}shares = {{ a = 0.7 }}", rows=rows, templates={})
    if has_store:
        assert cli("prepare", "mix", "-e", sheet, "--workers", 1).status == 0
    batches, given = (
        promptmix.batches("mix", sheet, batch_size=4, lengths={"tokens": 600}),
        Counter(),
    )
    for step, batch in enumerate(batches):
        losses = [
            (labels[segments == number] != -100).sum()
            for labels, segments in zip(batch["labels"], batch["segment_ids"], strict=True)
            for number in range(1, segments.max() + 1)
        ]
        for source, count in zip(batches.sources(step), losses, strict=True):
            given[source["task"][0]] += count

    assert batches.counts.too_long
    assert given == pytest.approx({"a": 1400, "b": 600}, abs=20)
    planned = promptmix.plan("mix", sheet, length=600).datasets[0]
    assert (planned.name, planned.epochs) == ("a", pytest.approx(planned.examples / 180))


@pytest.mark.parametrize("budget", [600, 700, 800])
def test_short_examples_make_up_for_the_rounding_of_long_ones(design, budget):
    sheet = design(f'unit = "loss_tokens"\nbudget = {budget}\nshares = {{ math = 0.05 }}')
    given = sum(len(example["targets"]) for example in promptmix.stream("mix", sheet))
    assert given == pytest.approx(budget, rel=0.01)
