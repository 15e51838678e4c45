"""Several answers to a row: samples, and orders of its options."""

import json
import random
import statistics
from collections import Counter
from itertools import combinations

import pytest

import promptmix
from promptmix.models.backend import Generated
from promptmix.models.torch_backend import TorchBackend
from promptmix.system.errors import UsageError

SUMS = {"d": [{"name": "ask", "jinja": "{{ q }} ||| {{ a }}"}]}
PICK = {
    "name": "pick",
    "jinja": "{{ q }}\n{{ options }} ||| {{ answer_choices[label] }}",
    "answer_choices": "cat ||| dog ||| fish",
    "options": "letters",
    "answer": "mark",
}


def saved(folder, task):
    lines = map(json.loads, (folder / task / "test.jsonl").read_text().splitlines())
    return {(line["row"], line["repeat"]): line for line in lines}


@pytest.fixture
def sums(write_experiment):
    rows = [{"q": f"pet {n}", "a": "1"} for n in range(6)]
    return write_experiment(templates=SUMS, rows={"d": {"test": rows}})


@pytest.fixture
def picks(write_experiment):
    rows = [{"q": f"pet {n}", "label": n % 3} for n in range(6)]
    return write_experiment(templates={"d": [PICK]}, rows={"d": {"test": rows}})


@pytest.mark.parametrize("seed", range(6))
def test_samples_score_as_by_counting(sums, tmp_path, seed):
    draw, values = (
        random.Random(seed),
        {"1": 1, "It is 1.0": 1, "2": 2, "$2": 2, "3": 3, "No": None},
    )
    rows = [draw.choices(list(values), k=5) for _ in range(6)]
    lines = [{"row": n, "prediction": row[k]} for k in range(5) for n, row in enumerate(rows)]
    draw.shuffle(lines)
    forms = [lines, rows, [{"prediction": row} for row in rows]]
    (path := tmp_path / "d_ask.json").write_text(json.dumps(forms[seed % 3]))
    (task,) = promptmix.evaluate("d_ask", sums, predictions=tmp_path, out=tmp_path / "o").tasks

    def vote(row):
        counts = Counter(filter(None, row))
        winners = [value for value in counts if counts[value] == max(counts.values())]
        return (1 in winners) / max(len(winners), 1)

    said = [[values[text] for text in row] for row in rows]
    expected = {"accuracy": [row.count(1) / 5 for row in said]}
    for k in (1, 2, 4, 5):
        expected[f"pass@{k}"] = [statistics.mean(1 in x for x in combinations(r, k)) for r in said]
    expected["maj@5"] = list(map(vote, said))
    assert (list(task.metrics), task.examples, task.samples) == (list(expected), 6, 5)
    assert task.unparsable == sum(row.count(None) for row in said)
    for key, each in expected.items():
        assert task.metrics[key] == pytest.approx(100 * statistics.mean(each))
        assert task.errors[key] == pytest.approx(100 * statistics.stdev(each) / 6**0.5, abs=1e-9)

    path.write_text(json.dumps([["2"] * 5] * 6))
    promptmix.evaluate("d_ask", sums, predictions=path, out=tmp_path / "wrong")
    for key in expected:
        compared = promptmix.compare({"a": tmp_path / "wrong", "b": tmp_path / "o"}, metric=key)
        assert compared.overall.differences[0].value == pytest.approx(task.metrics[key])
    assert promptmix.evaluate("d_ask", sums, predictions=tmp_path / "o").tasks == [task]


def test_rows_need_equally_many_answers(sums, tmp_path):
    (path := tmp_path / "p.json").write_text(json.dumps([["1", "1"]] + ["1"] * 5))

    assert (
        "p.json:1: this row has 2"
        in promptmix.evaluate("d_ask", sums, predictions=path).failures["d_ask"]
    )


def test_the_seed_alone_decides_the_samples_and_more_can_be_added(cli, sums, tiny_chat, tmp_path):
    def sample(out, *more):
        options = ["--model", tiny_chat, "--max-new-tokens", 4, "--out", tmp_path / out, *more]
        result = cli("eval", "d_ask", "-e", sums, "--temperature", 0.8, *options)
        return result, {key: x["prediction"] for key, x in saved(tmp_path / out, "d_ask").items()}

    result, three = sample("a", "--samples", 3)
    assert "pass@3" in result.out and "maj@3" in result.out
    assert len(set(three.values())) == 18
    sample("b", "--samples", 2, "--batch-size", 1)
    assert sample("b", "--samples", 3)[1] == three
    assert not {*sample("c", "--samples", 3, "--seed", 1)[1].values()} & {*three.values()}
    assert "another seed" in sample("a", "--samples", 3, "--seed", 1)[0].err


def test_a_model_that_always_says_a_is_right_in_one_order_of_three(
    picks, tiny_chat, tmp_path, monkeypatch
):
    def say(text):
        def generate(self, queries, stop, advance):
            return [Generated(tuple(self.tokenizer.encode(text)), True) for _ in queries]

        monkeypatch.setattr(TorchBackend, "generate", generate)
        options = {"model": tiny_chat, "orders": 3, "out": tmp_path / text}
        return promptmix.evaluate("d_pick", picks, **options).tasks[0]

    by_place, by_text = say("A"), say("dog")
    keys = "accuracy", "worst_order", "best_order", "order_gap"
    assert [by_place.metrics[key] for key in keys] == pytest.approx([100 / 3, 0, 100, 100])
    assert [by_text.metrics[key] for key in keys] == pytest.approx([100 / 3] * 3 + [0])
    compared = promptmix.compare({"a": tmp_path / "A", "b": tmp_path / "dog"}, metric="order_gap")
    assert compared.overall.differences[0].value == -100
    again = promptmix.evaluate("d_pick", picks, predictions=tmp_path / "dog", orders=3)
    assert again.tasks == [by_text]
    assert (
        "orders="
        in promptmix.evaluate("d_pick", picks, predictions=tmp_path / "A").failures["d_pick"]
    )


def test_the_first_order_is_that_of_a_plain_run(picks, tiny_chat, tmp_path):
    twin = "d_pick_score_eval"
    for orders in (1, 3):
        out = tmp_path / str(orders)
        (task,) = promptmix.evaluate(twin, picks, model=tiny_chat, orders=orders, out=out).tasks
    one, three = saved(tmp_path / "1", twin), saved(tmp_path / "3", twin)

    assert all(three[key]["scores"] == pytest.approx(one[key]["scores"], abs=1e-4) for key in one)
    assert {three[0, order]["gold"][0] for order in range(3)} == {0, 1, 2}
    right = [line["picked"] in line["gold"] for line in three.values()]
    assert task.metrics["accuracy"] == pytest.approx(100 * statistics.mean(right))


@pytest.mark.parametrize(
    "options", [{"orders": 2}, {"samples": 2, "temperature": 0}, {"served_name": "m"}]
)
def test_options_that_could_have_no_effect_are_refused(sums, options):
    with pytest.raises(UsageError):
        promptmix.evaluate("d_ask", sums, model="never-opened", **options)
