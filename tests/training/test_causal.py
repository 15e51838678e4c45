import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import promptmix
from promptmix.models.records import read_format
from promptmix.system.errors import TrainingError
from promptmix.training.trainer import Trainer
from promptmix.vocabulary.huggingface.location import locate

QUICK = ("--eval-every", 0)


@pytest.fixture
def train(cli, causal_arguments):
    return lambda *more: cli(*causal_arguments(*more), "--workers", 0, "--json")


def test_a_run_learns_and_is_scored_in_its_format(train, cli, tmp_path, scalars, tiny_chat):
    run = train("run", 6, "--learning-rate", 0.02, "--eval", "pets_kind_score_eval")

    assert run.status == 0, run.err
    first, last = run.json["evaluations"]
    assert last["validation_loss"]["pets"] < first["validation_loss"]["pets"] - 1
    counts = run.json["counts"]
    assert counts["tokens"] + counts["padding"] == 6 * 4 * 64
    assert sum(count for _, count in scalars("run", "data/loss_tokens")) == counts["loss_tokens"]
    rates = [rate for _, rate in scalars("run", "train/learning_rate")]
    assert rates == pytest.approx([0.02, 0.02, 0.0181, 0.0131, 0.0069, 0.0019], abs=1e-4)

    out = tmp_path / "run"
    AutoModelForCausalLM.from_pretrained(out)
    templates = (AutoTokenizer.from_pretrained(name).chat_template for name in (out, tiny_chat))
    assert len(set(templates)) == 1
    sheet = tmp_path / "mine.csv"
    scored = cli("eval", "pets_kind_score_eval", "-e", sheet, "--model", out, "--json")
    assert scored.json["datasets"] == last["datasets"]


def test_an_update_is_that_of_a_plain_loop(train, tiny_chat, tmp_path, weights):
    options = ["--learning-rate", 0.01, "--warmup-steps", 2, "--weight-decay", 0.5, "--no-pack"]
    train("run", 3, *QUICK, *options, "--max-grad-norm", 0.1, "--micro-batch-size", 3)

    model = AutoModelForCausalLM.from_pretrained(tiny_chat)
    groups = [
        {"params": [w for w in model.parameters() if w.ndim == ndim], "weight_decay": decay}
        for ndim, decay in ((1, 0), (2, 0.5))
    ]
    optimizer = torch.optim.AdamW(groups)
    batches = promptmix.batches(
        "train", tmp_path / "mine.csv", batch_size=4, lengths={"tokens": 64}, pack=False,
        model=tiny_chat,
    )  # fmt: skip
    for rate, batch in zip((0.005, 0.01, 0.01), batches, strict=False):
        model(
            **{name: torch.tensor(batch[name]) for name in ("input_ids", "labels")}
        ).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(weights("run"), dict(model.state_dict()), rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    "lora", [(), ("--lora-rank", 2), ("--lora-rank", 2, "--mixed-precision", "bf16")]
)
def test_a_stopped_run_resumes_to_the_same_weights(train, weights, monkeypatch, caplog, lora):
    options, update = (*QUICK, "--save-every", 2, *lora), Trainer.update

    def stop_at_4(self, step, *more):
        if step == 4:
            raise TrainingError("Stopped.")
        return update(self, step, *more)

    unbroken = train("unbroken", 5, *options)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "update", stop_at_4)
        assert "Stopped." in train("resumed", 5, *options).err
    resumed = train("resumed", 5, *options)

    assert "Resuming from step 2" in resumed.err
    assert "was to decay" not in caplog.text
    assert resumed.json | {"out": ""} == unbroken.json | {"out": ""}
    torch.testing.assert_close(weights("resumed"), weights("unbroken"), rtol=0, atol=0)


def test_more_steps_stretch_the_decay_without_the_starting_model(
    train, tiny_chat, tmp_path, caplog
):
    start = shutil.copytree(tiny_chat, tmp_path / "start")
    options = (*QUICK, "--model", start, "--lr-schedule", "linear", "--learning-rate", 0.01)
    options += ("--batch-size", 1, "--keep", 1)
    train("run", 3, *options)
    shutil.rmtree(start)
    further = train("run", 41, *options)

    assert further.json["recipe"]["warmup_steps"] == 1
    assert "over 3 steps, and now does over 41. It goes from 0.005 to 0.0095 here" in caplog.text
    changed = train("run", 42, *options, "--prompt-format", "completion")
    assert "--prompt-format was chat and is now completion" in changed.err


def test_the_model_of_the_experiment_stops_where_it_was_trained_to(
    cli, write_experiment, tiny_chat, tmp_path
):
    start, out = shutil.copytree(tiny_chat, tmp_path / "start"), tmp_path / "run"
    (start / "generation_config.json").write_text('{"eos_token_id": 0, "temperature": 0.6}')
    command = ("train", "train", "--out", out, "--steps", 1, "--length", 64, *QUICK, "-e")
    assert "name the model to start from" in cli(*command, write_experiment()).err

    sheet = write_experiment(toml=f'model = "{start}"\nsystem = "Hi."')
    assert cli(*command, sheet).status == 0
    assert GenerationConfig.from_pretrained(out).eos_token_id == [2, 0]
    for folder in (out, out / "step-000001"):
        recorded = read_format(locate(str(folder)))
        assert (recorded.prompt_format, recorded.system) == ("chat", "Hi.")


def test_what_is_cut_is_told_early_and_in_the_summary(
    cli, causal_arguments, write_experiment, caplog
):
    write_experiment(rows={"pets": [{"text": "<|im_end|>" + "pet " * 99, "label": 0}]})
    run = cli(*causal_arguments("run", 1, *QUICK, "--no-pack", "--mixed-precision", "bf16"))

    assert "2 of the 4 examples so far lost part of the input to fit in 64 tokens" in caplog.text
    assert "2 of the 4 examples so far were skipped" in caplog.text
    assert "2 examples got skipped, since no whole answer fits the length." in run.out
    assert "The data spelled 4 special tokens" in run.out


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (
            ["--dropout", 0, "--inputs-length", 9],
            "--inputs-length, --dropout cannot be used with a",
        ),
        (["--preset", "t0"], "--preset t0 is not for a decoder-only model"),
        (["--prompt-format", "seq2seq"], "Use --prompt-format chat or completion"),
        (["--length", 4096], "has only 2,048 positions"),
        (["--scale-updates"], "is for Adafactor"),
        (["--lora-alpha", 4], "give --lora-rank"),
        (["--fsdp"], "there is only one"),
    ],
)
def test_options_that_do_not_suit_are_refused(train, options, told):
    run = train("run", 1, *options)
    assert (run.status, told in run.err) == (1, True), run.err


@pytest.mark.parametrize("option", [("--length", 64), ("--prompt-format", "chat")])
def test_a_t5_refuses_the_options_of_causal_models(cli, arguments, option):
    assert f"{option[0]} cannot be used with a T5" in cli(*arguments("run", 1, *option)).err


def test_conversations_have_a_validation_loss(cli, causal_arguments, write_experiment):
    turns = [{"role": role, "content": "pet"} for role in ("user", "assistant") * 2]
    rows = {"chats": {split: [{"messages": turns}] * 3 for split in ("train", "validation")}}
    write_experiment(rows=rows, templates={}, toml='[datasets.chats]\nshape = "messages"')
    run = cli(*causal_arguments("run", 1, "--workers", 0))

    assert "validation_loss/chats" in run.out, run.err


def test_a_quantized_model_is_refused(cli, causal_arguments, tiny_chat, tmp_path):
    from transformers import BitNetQuantConfig
    from transformers.integrations import replace_with_bitnet_linear

    shutil.copytree(tiny_chat, folder := tmp_path / "quantized")
    model, config = AutoModelForCausalLM.from_pretrained(folder), BitNetQuantConfig()
    replace_with_bitnet_linear(model, ["lm_head"], config)
    model.config.quantization_config = config
    model.to_empty(device="cpu").save_pretrained(folder)

    run = cli(*causal_arguments("run", 1, "--model", folder))
    assert (run.status, "is quantized. Train a copy in bfloat16" in run.err) == (1, True)
