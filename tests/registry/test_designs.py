"""Shares, budgets and phases, as seqio reads them."""

from collections import Counter

import pytest

import promptmix

SAY = [{"name": "say", "jinja": "{{ name }} {{ number }} ||| {{ text }}"}]
PHASES = "budget = 3000\nphases = [{ until = 0.5 }, { shares = { long = 1 } }]"


@pytest.fixture
def register(seqio, write_experiment):
    def register(settings, **options):
        rows = {
            name: [{"name": name, "number": n, "text": "the " * words} for n in range(500)]
            for name, words in (("short", 1), ("long", 19))
        }
        rows["long"] = {
            "train": rows["long"],
            "validation": [rows["long"][0] | {"number": "other"}],
        }
        toml = f'[mixtures.mix]\ngroups = ["train"]\nshares = {{ short = 0.8 }}\n{settings}'
        sheet = write_experiment(toml=toml, rows=rows, templates=dict.fromkeys(rows, SAY))
        promptmix.register(sheet, **options)
        return seqio.get_mixture_or_task("mix")

    return register


def lengths_of(dataset):
    return [len(example["targets"]) for example in dataset.as_numpy_iterator()]


def test_rates_give_the_shares_of_tokens_at_the_lengths_that_are_read(register):
    mixture = register('unit = "loss_tokens"')
    rates = {task.name: mixture.get_rate(task) for task in mixture.tasks}
    assert rates["short_say"] / rates["long_say"] == pytest.approx((0.8 / 2) / (0.2 / 20))
    given = lengths_of(mixture.get_dataset({"inputs": 32, "targets": 8}, seed=0).take(4096))
    assert 2 * given.count(2) / sum(given) == pytest.approx(0.8, abs=0.005)


def test_hosts_divide_the_budget_and_each_goes_through_the_phases(seqio, register):
    mixture, seen = register(f"max_epochs = 4\n{PHASES}"), Counter()
    for host in range(2):
        dataset = mixture.get_dataset(seed=0, shard_info=seqio.ShardInfo(host, 2))
        given = lengths_of(dataset)
        assert (Counter(given[:750]), given[750:]) == ({2: 600, 20: 150}, [20] * 750)
        seen.update(tuple(example["inputs"]) for example in dataset.as_numpy_iterator())
    assert (len(seen), max(seen.values())) == (1000, 4)


def test_phases_are_refused_where_seqio_would_mix_by_fixed_rates(seqio, register):
    mixture = register(PHASES)
    outer = seqio.MixtureRegistry.add("outer", [("mix", 1)])
    for read in (outer.get_dataset, lambda: mixture.get_dataset(shuffle=False)):
        with pytest.raises(promptmix.PromptmixError, match="mix has phases"):
            read()
    assert lengths_of(mixture.get_dataset(split="validation", num_epochs=1, shuffle=False)) == [20]


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_read_that_seqio_mixes_ends_at_the_budget_too(seqio, register, hosts):
    mixture, seen = register("budget = 700\nmax_epochs = 1"), Counter()
    for host in range(hosts):
        dataset = mixture.get_dataset(shuffle=False, shard_info=seqio.ShardInfo(host, hosts))
        examples = dataset.take(1000).as_numpy_iterator()
        seen.update((len(example["targets"]), tuple(example["inputs"])) for example in examples)
    assert (Counter(length for length, _ in seen), set(seen.values())) == ({2: 500, 20: 200}, {1})


@pytest.mark.parametrize("unit", ["tokens", "loss_tokens"])
def test_a_decoders_tokens_are_counted_as_seqio_cuts_them(register, tiny_chat, unit):
    mixture = register(f'unit = "{unit}"', model=tiny_chat)
    dataset = mixture.get_dataset({"inputs": 64, "targets": 8}, seed=0).take(4096)
    sides, tokens = ["targets", "inputs"][: 1 + (unit == "tokens")], Counter()
    for example in dataset.as_numpy_iterator():
        tokens[len(example["targets"]) < 8] += sum(len(example[side]) for side in sides)
    assert tokens[True] / tokens.total() == pytest.approx(0.8, abs=0.005)
