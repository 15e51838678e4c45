import shutil

import pytest
import torch
import transformers as hf
from peft import PeftConfig, PeftModel

from promptmix.models.loading import ModelFiles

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


@pytest.mark.parametrize(("tied", "lora"), [(True, LORA), (False, LORA), (False, LORA[2:])])
def test_a_chosen_templates_new_tokens_are_trained_and_saved(
    cli, causal_arguments, write_experiment, pets, tiny_chat, tmp_path, tied, lora
):
    start, out = shutil.copytree(tiny_chat, tmp_path / "start"), tmp_path / "run"
    config = hf.AutoConfig.from_pretrained(start, tie_word_embeddings=tied)
    (base := hf.AutoModelForCausalLM.from_config(config)).save_pretrained(start)
    template = hf.AutoTokenizer.from_pretrained(start).chat_template.replace("|im_", "|my_")
    (tmp_path / "mine.jinja").write_text(template)
    write_experiment(rows=pets, toml='chat_template = "mine.jinja"')
    for steps in (2, 12):
        options = ("--model", start, "--lr-schedule", "constant", "--eval-every", 0)
        run = cli(*causal_arguments("run", steps, *options), *lora)
        assert run.status == 0, run.err

    turns = [{"role": "user", "content": "pet 1?"}, {"role": "assistant", "content": "dog"}]
    for folder in (out, out / "step-000012"):
        tokenizer, files = hf.AutoTokenizer.from_pretrained(folder), ModelFiles(str(folder))
        model = files.model(files.architecture(), "float32", "cpu")
        assert tokenizer.chat_template == template
        *ids, stop, _ = tokenizer.apply_chat_template(turns)["input_ids"]
        assert stop >= config.vocab_size
        assert stop in hf.GenerationConfig.from_pretrained(folder).eos_token_id
        assert model(torch.tensor([ids])).logits[0, -1].argmax() == stop
        old = model.lm_head.weight[: config.vocab_size]
        assert old.equal(base.lm_head.weight) == (lora == LORA)


def test_lora_trains_the_embeddings_of_a_template_only_until_the_model_knows_it(
    cli, causal_arguments, tmp_path
):
    def trained_tokens(out, *more):
        cli(*causal_arguments(out, 1, "--eval-every", 0, *more), *LORA)
        return PeftConfig.from_pretrained(tmp_path / out / "step-000001").trainable_token_indices

    cli(*causal_arguments("tuned", 12, "--eval-every", 0), *LORA[2:])

    assert trained_tokens("first") == {"model.embed_tokens": [1, 2], "lm_head": [1, 2]}
    assert trained_tokens("later", "--model", tmp_path / "tuned") is None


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
