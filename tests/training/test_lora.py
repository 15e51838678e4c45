import shutil

import pytest
import torch
import transformers as hf
from peft import PeftModel

LORA = ("--lora-rank", 2, "--learning-rate", 0.02, "--workers", 0, "--json")
SCORED = ("--eval", "pets_kind_score_eval")


@pytest.mark.parametrize("kind", ["causal", "t5", "shifted t5"])
def test_checkpoints_hold_the_adapter_and_the_run_a_whole_model(
    cli, arguments, causal_arguments, write_experiment, pets, tiny_t5, tiny_chat, tmp_path, kind
):
    causal, out, start = kind == "causal", tmp_path / "run", tiny_chat
    architecture = hf.AutoModelForCausalLM if causal else hf.AutoModelForSeq2SeqLM
    if not causal:
        start = shutil.copytree(tiny_t5, tmp_path / "start")
        config = hf.AutoConfig.from_pretrained(start)
        config.vocab_size += 8  # Spare rows, as T5 has.
        architecture.from_config(config).save_pretrained(start)
        write_experiment(rows=pets, toml="vocabulary_shift = 3" * (kind == "shifted t5"))
    command = (causal_arguments if causal else arguments)("run", 4, "--model", start)
    run = cli(*command, *LORA, *SCORED)

    assert run.status == 0, run.err
    first, last = run.json["evaluations"]
    assert last["validation_loss"]["pets"] < first["validation_loss"]["pets"]
    checkpoint = out / "step-000004"
    assert [path.name for path in checkpoint.glob("*.safetensors")] == ["adapter_model.safetensors"]
    assert not list(out.glob("adapter*"))

    ids = torch.arange(3, 30)[None]
    adapted = PeftModel.from_pretrained(architecture.from_pretrained(start), checkpoint)
    plain, merged, unmerged = (
        model(input_ids=ids, labels=ids).logits
        for model in (*map(architecture.from_pretrained, (start, out)), adapted)
    )
    torch.testing.assert_close(merged, unmerged, rtol=0, atol=1e-4)
    assert (merged - plain).abs().max() > 0.01
    sheet = tmp_path / "mine.csv"
    for folder in (out, checkpoint):
        scored = cli("eval", SCORED[1], "-e", sheet, "--model", folder, "--json")
        assert scored.json and scored.json["datasets"] == last["datasets"], scored.err


def test_a_kill_before_the_merge_is_made_up_for_with_the_starting_model(
    cli, causal_arguments, tiny_chat, tmp_path, weights
):
    start = shutil.copytree(tiny_chat, tmp_path / "start")
    command = (*causal_arguments("run", 1, "--model", start, "--eval-every", 0), *LORA)
    cli(*command)
    merged = {name: weight.clone() for name, weight in weights("run").items()}
    for name in ("config.json", "model.safetensors"):
        (tmp_path / "run" / name).unlink()

    assert "Writing the whole model of step-000001" in cli(*command).err
    torch.testing.assert_close(weights("run"), merged, rtol=0, atol=0)
    assert "Writing" not in cli(*command).err
    shutil.rmtree(start)
    assert f"There is no folder {start}" in cli(*command).err
