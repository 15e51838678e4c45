import numpy as np
import pytest

import promptmix
from promptmix.experiment.selection import select_mixture
from promptmix.shares.plan import plan_mixture
from promptmix.shares.rates import task_shares
from promptmix.shares.tokens import mean_tokens

ECHO = [{"name": "echo", "jinja": "{% if keep %}{{ question }} ||| {{ answer }}{% endif %}"}]


def rows_of(questions, answers):
    return [
        {"question": "pet " * question, "answer": "cat " * answer, "keep": number % 5 > 0}
        for number, (question, answer) in enumerate(zip(questions, answers, strict=True))
    ]


def exact_means(name, sheet, model):
    examples = list(promptmix.stream(name, sheet, epochs=1, model=model))
    counts = [(len(x["input_ids"]), sum(y != -100 for y in x["labels"])) for x in examples]
    return np.mean(counts, axis=0)


def test_heavy_tails_and_small_tasks_are_estimated_well(write_experiment, tiny_chat):
    random = np.random.default_rng(0)
    # Three rows hold half of the answers' tokens. A plain sample would mostly miss them.
    answers = np.ones(30_000, int)
    answers[[11, 1212, 29_999]] = 15_000
    rows = {
        "tail": rows_of(random.lognormal(2, 1, 30_000).astype(int) + 1, answers),
        "small": rows_of([3] * 10, random.integers(1, 200, 10)),
    }
    sheet = write_experiment(templates=dict.fromkeys(rows, ECHO), rows=rows)
    mixture = select_mixture(promptmix.load(sheet).with_model(tiny_chat), "train")
    means = {name: exact_means(f"{name}_echo", sheet, tiny_chat) for name in rows}
    weighted = {name: task_shares(mixture)[f"{name}_echo"] * means[name] for name in rows}

    samples = [mean_tokens(mixture, {"tokens": 10**5}, seed) for seed in (0, 1, 2, 0)]
    estimates = [plan_mixture(mixture, tokens=sample) for sample in samples]

    assert estimates[0] == estimates[3] != estimates[1]
    assert all(sample.sampled < 4200 for sample in samples)
    for estimate in estimates:
        for name, tolerance in (("tail", 0.02), ("small", 1e-9)):
            (own,) = (total for total in estimate.datasets if total.name == name)
            found = (own.tokens_per_example, own.loss_tokens_per_example)
            assert found == pytest.approx(means[name], rel=tolerance)
            shares = weighted[name] / sum(weighted.values())
            assert (own.token_share, own.loss_token_share) == pytest.approx(shares, rel=0.02)


@pytest.mark.parametrize("name", ["pets_kind", "pets_kind_score_eval"])
def test_the_figures_are_those_of_batches_at_that_length(write_experiment, tiny_chat, cli, name):
    rows = [{"text": "pet " * 5 * number + "?", "label": number % 2} for number in range(10)]
    sheet = write_experiment(rows={"pets": rows})
    stream = promptmix.batches(
        name, sheet, model=tiny_chat, batch_size=4, lengths={"tokens": 40}, epochs=1
    )
    list(stream)
    counts = stream.counts

    plan = cli("plan", name, "-e", sheet, "--model", tiny_chat, "--length", 40, "--json").json

    assert counts.truncated_inputs
    assert (plan["lengths"], plan["prompt_format"]) == ({"tokens": 40}, "chat")
    for own in (*plan["tasks"], *plan["datasets"]):
        assert own["tokens_per_example"] == pytest.approx(counts.tokens / counts.examples)
        assert own["loss_tokens_per_example"] == pytest.approx(counts.loss_tokens / counts.examples)
