"""A run's end, a change of its mixture, and what it records of both."""

import json
import shutil
from collections import Counter
from itertools import islice

import pytest
import torch
from transformers import AutoModelForCausalLM

import promptmix
from promptmix.training.state import finished_run

ROWS = {
    name: [{"text": f"{name} {n}", "label": n % 2} for n in range(count)]
    for name, count in (("pets", 30), ("birds", 20))
}
MIX = '[mixtures.mix]\ngroups = ["train"]\n'
SHEET = "dataset,groups,source,license\npets,train,pets,MIT\n"
BOTH = SHEET + "birds,train,birds,ODC-By\n"


@pytest.fixture
def train(cli, write_experiment, tiny_chat, tmp_path):
    def run(*more, sheet=BOTH, toml="", out="run"):
        command = ("train", "mix", "-e", write_experiment(sheet, MIX + toml, rows=ROWS))
        sizes = ("--batch-size", 2, "--length", 64, "--eval-every", 0, "--workers", 0)
        return cli(*command, "--model", tiny_chat, "--out", tmp_path / out, *sizes, *more, "--json")

    return run


@pytest.fixture
def batches(tiny_chat, tmp_path):
    options = {"batch_size": 2, "lengths": {"tokens": 64}, "model": tiny_chat}
    return lambda: promptmix.batches("mix", tmp_path / "mine.csv", **options)


def sources(run, *steps):
    traced = (promptmix.trace(run, step=step).examples for step in steps)
    return [{"task": each.task, "row": each.row} for examples in traced for each in examples]


def test_a_budget_or_epochs_end_a_run(train, tmp_path, scalars):
    endless = train()
    assert (endless.status, "Give --steps or --epochs" in endless.err) == (2, True)

    run = train(toml="budget = 40\nshares = { pets = 0.25 }").json
    assert run["counts"]["examples"] == 40
    assert (run["recipe"]["warmup_steps"], len(scalars("run", "train/loss"))) == (1, run["steps"])
    assert finished_run(tmp_path / "run").mixture == "mix"
    assert "| MIT | 10 (25.0%) |" in (tmp_path / "run/README.md").read_text()
    assert "already" in train("--steps", 999, toml="budget = 40\nshares = { pets = 0.25 }").err

    steps = train("--epochs", 1, out="epoch").json["steps"]
    seen = Counter(
        tuple(each.values()) for each in sources(tmp_path / "epoch", *range(1, steps + 1))
    )
    assert (len(seen), set(seen.values())) == (100, {1})
    assert train("--epochs", 2, "--allow-change", out="epoch").json["counts"]["examples"] == 200


def test_a_run_goes_on_under_a_change_and_is_traced_across_it(train, batches, cli, tmp_path):
    out = tmp_path / "run"
    train("--steps", 3)
    stream = batches()
    before = [each for step in range(3) for each in stream.sources(step)]
    state = stream.state_dict(consumed=3)

    assert "lost birds_kind, birds_say" in train("--steps", 6, sheet=SHEET).err
    assert "--seed was 0" in train("--steps", 6, "--allow-change", "--seed", 1, sheet=SHEET).err
    run = train("--steps", 6, "--allow-change", sheet=SHEET).json
    [change] = run["changes"]
    assert (change["step"], change["what"][0]) == (3, "the mixture lost birds_kind, birds_say")
    assert train("--steps", 7, sheet=SHEET).json["changes"] == [change]

    optimizer = torch.load(out / "step-000007/optimizer.pt")
    assert {float(each["step"]) for each in optimizer["state"].values()} == {7}
    (stream := batches()).load_state_dict(state, allow_change=True)
    after = [each for step in range(3, 7) for each in stream.sources(step)]
    assert sources(out, *range(1, 8)) == before + after
    assert len({tuple(each.values()) for each in before + after}) == len(before + after)

    examples = promptmix.trace(out, step=2).examples
    assert any(each.task.startswith("birds") for each in examples)
    for each in examples:
        assert f"{each.task.partition('_')[0]} {each.row}" in each.inputs + each.targets
    card = (out / "README.md").read_text()
    birds = sum(each["task"].startswith("birds") for each in before)
    assert f"| ODC-By | {birds} ({birds / len(before + after):.1%}) |" in card
    assert "After step 3: the mixture lost birds_kind, birds_say" in card
    assert cli("verify", out).status == 0

    (tmp_path / "birds/train.jsonl").write_text(json.dumps(ROWS["birds"][0]))
    printed = cli("trace", out, "--step", 2)
    assert "its data or template has changed since" in printed.err
    assert "Step 2 of the log, or batches.sources(1):" in printed.out
    assert all(f"{each.task}, row {each.row}: loss" in printed.out for each in examples)
    assert "no record of step 8" in cli("trace", out, "--step", 8).err


def test_the_losses_by_example_and_by_dataset_are_the_models_own(
    train, batches, tiny_chat, tmp_path, scalars
):
    train("--steps", 2, "--learning-rate", 0.01, "--micro-batch-size", 1)
    traced = promptmix.trace(tmp_path / "run", step=1, model=tmp_path / "run").examples
    [batch] = islice(batches(), 1)
    parts = [
        [torch.tensor(batch[name][row][own == number])[None] for name in ("input_ids", "labels")]
        for row, own in enumerate(batch["segment_ids"])
        for number in range(1, own.max() + 1)
    ]

    for folder, key in ((tiny_chat, "training_loss"), (tmp_path / "run", "loss")):
        model = AutoModelForCausalLM.from_pretrained(folder)
        alone = [model(ids, labels=labels).loss.item() for ids, labels in parts]
        assert [getattr(each, key) for each in traced] == pytest.approx(alone, abs=1e-4)
    for dataset in ROWS:
        own = [each for each in traced if each.task.startswith(dataset)]
        total = sum(each.training_loss * each.loss_tokens for each in own)
        mean = total / sum(each.loss_tokens for each in own)
        assert scalars("run", f"training_loss/{dataset}")[0] == (1, pytest.approx(mean))


def test_a_skipped_example_shifts_no_other_in_the_trace_or_the_validation(
    cli, causal_arguments, write_experiment, tiny_chat, tmp_path
):
    def chat(words):
        turns = ("user", "Say it"), ("assistant", " ".join(["pet"] * words))
        return {"messages": [{"role": role, "content": text} for role, text in turns]}

    rows = {"train": [chat(n) for n in (1, 200, 2, 3, 300)], "validation": [chat(400)]}
    write_experiment(rows={"c": rows}, templates={}, toml='[datasets.c]\nshape = "messages"')
    run = cli(*causal_arguments("run", 1, "--workers", 0, "--json"))

    assert run.json["evaluations"][0]["validation_loss"] == {}
    examples = promptmix.trace(tmp_path / "run", step=1).examples
    assert {each.row for each in examples} == {0, 2, 3}
    options = {"batch_size": 4, "lengths": {"tokens": 64}, "model": tiny_chat}
    stream = promptmix.batches("train", tmp_path / "mine.csv", **options)
    assert stream.sources(0) == sources(tmp_path / "run", 1)
    for each in examples:
        assert each.loss_tokens == sum(piece.tokens for piece in each.pieces if piece.loss)


def test_a_t5_is_traced_up_to_the_step_that_diverged(cli, arguments, tiny_t5, tmp_path):
    run = cli(*arguments("run", 5, "--learning-rate", 1e30, "--dropout", 0, "--workers", 0))
    last = int(run.err.partition("The loss of step ")[2].split()[0])

    assert finished_run(tmp_path / "run") is None
    assert "loss nan" in cli("trace", tmp_path / "run", "--step", last).out
    for each in promptmix.trace(tmp_path / "run", step=1, model=tiny_t5).examples:
        assert f"pet {each.row}" in each.inputs + each.targets
        assert each.loss == pytest.approx(each.training_loss, abs=1e-4)


def test_steps_that_a_resumed_run_made_again_replace_the_old_record(train, tmp_path):
    train("--steps", 3, "--save-every", 1, "--keep", 3)
    for step in (2, 3):
        shutil.rmtree(tmp_path / f"run/step-{step:06d}")
    train("--steps", 2, "--allow-change", sheet=SHEET)

    assert {each["task"][:4] for each in sources(tmp_path / "run", 2)} == {"pets"}
    with pytest.raises(promptmix.PromptmixError, match="no record of step 3"):
        promptmix.trace(tmp_path / "run", step=3)


def test_a_dataset_may_leave_if_the_others_can_give_the_rest_of_the_budget(train):
    design = "budget = 61\nmax_epochs = 1"
    train("--steps", 4, toml=design)
    assert train("--allow-change", sheet=SHEET, toml=design).json["counts"]["examples"] == 61
