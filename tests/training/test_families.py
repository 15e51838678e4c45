"""Models of other kinds than Llama are trained, and saved as they came."""

import json
import shutil

import pytest
import torch
import transformers as hf
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file

from promptmix.models.loading import ModelFiles

QUICK = ("--eval-every", 0, "--workers", 0, "--learning-rate", 0.02, "--json")
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 24, "head_dim": 8}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": 600}
SMALL |= {"pad_token_id": 2, "bos_token_id": 1, "eos_token_id": 2}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
SHARED = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
SHARED |= {"shared_expert_intermediate_size": 8}
DELTA = {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 4}
DELTA |= {"linear_value_head_dim": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
SLOW = pytest.mark.slow
FAMILIES = {
    "gpt_oss": EXPERTS,
    "mamba": {"state_size": 4},
    "llama4_text": EXPERTS | {"intermediate_size_mlp": 16},
    "phimoe": EXPERTS,
    "granitemoe": EXPERTS,
    "mixtral": EXPERTS,
    # With this many layers, peft shortens the names in the adapter's configuration.
    "qwen2_moe": SHARED | {"num_hidden_layers": 4},
    "qwen3_5_moe_text": SHARED | DELTA,
    "jamba": SHARED | {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "mamba2": {"state_size": 4, "num_heads": 4, "n_groups": 1, "chunk_size": 8},
    "falcon_mamba": {"state_size": 4},
}
SIGHT = {"hidden_size": 8, "intermediate_size": 8}
WITH_IMAGES = {
    "qwen3_5": (DELTA, SIGHT | {"depth": 1, "num_heads": 2, "out_hidden_size": 16}),
    "gemma3": ({}, SIGHT | {"num_hidden_layers": 1, "num_attention_heads": 2}),
    "mistral3": ({}, SIGHT | {"num_hidden_layers": 1, "num_attention_heads": 2}),
}
IDS = torch.arange(3, 30)[None]


@pytest.fixture
def write(tiny_chat, tmp_path):
    def save(family, architecture=hf.AutoModelForCausalLM, dtype="float32", **settings):
        folder = shutil.copytree(tiny_chat, tmp_path / "start")
        torch.manual_seed(0)
        config = hf.AutoConfig.for_model(family, **settings)
        architecture.from_config(config, dtype=dtype).save_pretrained(folder)
        return folder

    return save


def assert_adapter_gives_merged_model(architecture, start, checkpoint, within=1e-4):
    files = ModelFiles(str(checkpoint))
    models = [architecture.from_pretrained(each) for each in (start, checkpoint.parent)]
    models.append(PeftModel.from_pretrained(architecture.from_pretrained(start), checkpoint))
    models.append(files.model(files.architecture(), "auto", "cpu"))
    plain, merged, *others = (model(input_ids=IDS).logits for model in models)
    for logits in others:
        torch.testing.assert_close(logits, merged, rtol=0, atol=within)
    assert (merged - plain).abs().max() > 3 * within
    return models[:2]


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[SLOW] * (n > 1)) for n, name in enumerate(FAMILIES)]
)
def test_lora_trains_experts_and_mamba(cli, causal_arguments, write, tmp_path, family):
    start = write(family, **SMALL | FAMILIES[family])
    for steps in (1, 2):
        run = cli(*causal_arguments("run", steps, "--model", start, "--lora-rank", 2, *QUICK))
        assert run.status == 0, run.err

    checkpoint = tmp_path / "run/step-000002"
    before, after = assert_adapter_gives_merged_model(hf.AutoModelForCausalLM, start, checkpoint)
    stacks = [n for n, w in before.named_parameters() if w.ndim == 3 and "conv" not in n]
    assert bool(stacks) == ("mamba" not in family)
    assert not [n for n in stacks if before.get_parameter(n).equal(after.get_parameter(n))]
    adapter = load_file(checkpoint / "adapter_model.safetensors")
    assert all(weight.any() for weight in adapter.values())
    assert f"Training {sum(weight.numel() for weight in adapter.values()):,} of " in run.err


@pytest.mark.parametrize("family", [pytest.param(name, marks=SLOW) for name in WITH_IMAGES])
def test_a_model_that_takes_images_keeps_its_class_and_processor(
    cli, causal_arguments, write, tmp_path, family
):
    (text, vision), architecture = WITH_IMAGES[family], hf.AutoModelForImageTextToText
    start = write(family, architecture, text_config=SMALL | text, vision_config=vision)
    (start / "preprocessor_config.json").write_text('{"size": 7}')
    scored = ("--eval", "pets_kind_score_eval", "--eval-every", 2)
    for out, more in (("lora", ("--lora-rank", 2, *scored)), ("full", ())):
        run = cli(*causal_arguments(out, 2, "--model", start, *QUICK, *more))
        assert run.status == 0, run.err
        assert (tmp_path / out / "preprocessor_config.json").read_text() == '{"size": 7}'
        saved, own = (load_file(each / "model.safetensors") for each in (tmp_path / out, start))
        assert saved.keys() == own.keys()

    assert_adapter_gives_merged_model(architecture, start, tmp_path / "lora/step-000002")


def test_an_adapter_of_the_text_model_alone_still_opens(write, tmp_path):
    text, vision = WITH_IMAGES["qwen3_5"]
    whole = hf.AutoModelForImageTextToText
    start = write("qwen3_5", whole, text_config=SMALL | text, vision_config=vision)
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    adapted = get_peft_model(hf.AutoModelForCausalLM.from_pretrained(start), config)
    adapted.save_pretrained(tmp_path / "adapter")
    files = ModelFiles(str(tmp_path / "adapter"))
    opened = files.model(files.architecture(), "float32", "cpu")

    torch.testing.assert_close(opened(IDS).logits, adapted(IDS).logits, rtol=0, atol=1e-4)


@pytest.mark.parametrize("lora", [(), ("--lora-rank", 2, "--mixed-precision", "bf16")])
def test_the_finished_model_has_its_own_dtype_and_a_checkpoint_float32(
    cli, causal_arguments, write, tmp_path, lora
):
    start = write("llama", dtype="bfloat16", **SMALL)
    for steps in (1, 2):
        assert cli(*causal_arguments("run", steps, "--model", start, *QUICK, *lora)).status == 0

    for folder, dtype in (("run", torch.bfloat16), ("run/step-000002", torch.float32)):
        [file] = (tmp_path / folder).glob("*.safetensors")
        assert {weight.dtype for weight in load_file(file).values()} == {dtype}
    assert json.loads((tmp_path / "run/config.json").read_text())["dtype"] == "bfloat16"


def test_a_run_keeps_the_precision_that_it_started_in(cli, causal_arguments, monkeypatch):
    def precision(out, steps):
        return cli(*causal_arguments(out, steps, *QUICK)).json["recipe"]["mixed_precision"]

    assert precision("old", 1) == "no"
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert (precision("old", 2), precision("new", 1)) == ("no", "bf16")
