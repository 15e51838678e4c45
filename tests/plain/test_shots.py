"""Few-shot examples of drawn experiments, against the plain model's text of each row."""

import json
import random
import re
from collections import Counter
from itertools import count

import pytest

import promptmix

from .drawn import draw_datasets, write_experiment
from .model import SentencePieceTokens, tasks_of


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_demonstrations_are_other_kept_rows_in_a_drawn_number(seed, tmp_path, sample_vocabulary):
    rng, drawn = random.Random(seed), (x for n in count(10 * seed) for x in draw_datasets(n))
    datasets = [next(x for x in drawn if len(x.rows) > 100 and x.where != "id < 10")]
    del datasets[0].rows[300:]
    counts = sorted(rng.sample(range(5), 3))
    before, between, after = [("", "\n", "\n\n"), ("Q: ", "\nA: ", " ### ")][seed % 2]
    form = json.dumps(f"{before}{{{{ input }}}}{between}{{{{ target }}}}{after}")
    sheet = write_experiment(tmp_path, datasets, sample_vocabulary, seed)
    with sheet.with_suffix(".toml").open("a") as toml:
        toml.write(f'\n[mixtures.few]\ngroups = ["train"]\nshots = {counts}\nshot_format = {form}')
    tasks, tokens = tasks_of(datasets), SentencePieceTokens(sample_vocabulary)
    by_name = {f"{task.name}_{'_'.join(map(str, counts))}shot": task for task in tasks}

    numbers = Counter()
    for example in promptmix.stream("few", sheet, epochs=1, seed=seed):
        task = by_name[example["task"]]
        *shown, row = map(int, re.findall(r"#\d+:(\d+)", example["inputs_pretokenized"]))
        assert len(set(shown) & set(task.kept) - {row}) == len(shown)
        written = [
            f"{before}{asked}{between}{said}{after}" for asked, said in map(task.text, shown)
        ]
        asked, target = task.text(row)
        inputs = "".join([*written, before, asked, between.rstrip()])
        assert example["inputs_pretokenized"] == inputs
        assert (list(example["inputs"]), list(example["targets"])) == tokens.encode(inputs, target)
        numbers[len(shown)] += 1
    assert numbers.total() == sum(len(task.kept) for task in tasks)
    assert sorted(numbers) == counts
    assert min(numbers.values()) > numbers.total() / 5
