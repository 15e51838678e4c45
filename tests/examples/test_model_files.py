"""How the data gets a model's tokenizer."""

import base64
import json
import os
import shutil
import subprocess
import sys

import pytest

import promptmix
from promptmix.examples.kinds.causal import CausalFormat
from promptmix.prompts.conversation import Conversation
from promptmix.system.errors import ModelError
from promptmix.vocabulary import HuggingFaceTokenizer, ModelSpec
from promptmix.vocabulary.huggingface.pretrained import open_pretrained

from .chat_models import STOCK, encode, open_model, trained, write_model


def test_a_recipe_follows_the_files_and_not_their_place(tmp_path):
    def recipe(folder):
        return CausalFormat(ModelSpec(str(folder), "chat")).recipe()

    first = recipe(write_model(tmp_path / "a", STOCK["qwen2"]))
    assert recipe(shutil.copytree(tmp_path / "a", tmp_path / "b")) == first
    other_template = recipe(write_model(tmp_path / "a", STOCK["smollm2"]))
    other_tokens = recipe(write_model(tmp_path / "a", STOCK["qwen2"], "pieces"))
    assert [name for name in first if first[name] != other_template[name]] == ["prompt format"]
    assert [name for name in first if first[name] != other_tokens[name]] == ["vocabulary"]


def test_an_encoder_decoder_has_the_tokens_of_transformers(tiny_t5):
    from transformers import AutoTokenizer

    ours = open_pretrained(str(tiny_t5)).tokenizer
    theirs = HuggingFaceTokenizer(AutoTokenizer.from_pretrained(tiny_t5))
    text = "good  food</s> <extra_id_0>\né"
    assert ours.encode(text) == theirs.encode(text)
    assert ours.decode(ours.encode(text)) == theirs.decode(ours.encode(text))
    assert (ours.special, ours.fingerprint) == (theirs.special, theirs.fingerprint)
    assert ours.eos_id not in ours.encode_literally(text)


def test_a_tokenizer_in_python_gives_the_same_loss(tmp_path):
    from transformers import ByT5Tokenizer

    template = "{% for m in messages %}{{ m.role }}:{{ m.content }}</s>\n{% endfor %}"
    template += "{{ 'assistant:' if add_generation_prompt }}"
    ByT5Tokenizer(chat_template=template).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    format = CausalFormat(ModelSpec(str(tmp_path), "chat"))
    plain, spelled = (encode(format, Conversation.of_pair(q, "no")) for q in ("a", "a</s>"))
    assert trained(format, plain) == trained(format, spelled) == ["no</s>"]
    assert (len(spelled["input_ids"]) - len(plain["input_ids"]), spelled["spelled"]) == (4, 1)


@pytest.mark.parametrize(
    ("config", "told"),
    [
        ({"model_type": "bert"}, "an encoder-only bert model"),
        ({"model_type": "whisper"}, "a whisper model"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Mine"}}, "code of its own"),
    ],
)
def test_a_model_that_cannot_answer_is_refused(config, told, tmp_path):
    with pytest.raises(ModelError, match=told):
        open_model(tmp_path, None, **config)


@pytest.mark.slow
def test_the_stream_imports_no_framework(tmp_path):
    program = """if True:
        import sys, promptmix
        next(iter(promptmix.stream("sample_train", "sample", model=sys.argv[1])))
        try:
            promptmix.stream("sample_train", "sample", model=sys.argv[2])
        except promptmix.PromptmixError as error:
            print(error)
        assert not {"torch", "tensorflow", "transformers"} & {*sys.modules}
    """
    chat = write_model(tmp_path / "chat", STOCK["qwen2"])
    bert = write_model(tmp_path / "bert", None, model_type="bert")
    env = os.environ | {"PROMPTMIX_HOME": str(tmp_path / "home")}
    command = [sys.executable, "-c", program, chat, bert]
    assert "encoder-only" in subprocess.check_output(command, env=env, text=True)


@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_an_adapter_has_its_own_tokens_or_its_bases(has_tokenizer, tmp_path):
    base, adapter = write_model(tmp_path / "base", None), tmp_path / "adapter"
    (tmp_path / "base/generation_config.json").write_text('{"eos_token_id": 7}')
    adapter.mkdir()
    if has_tokenizer:
        write_model(adapter, STOCK["qwen2_5"])
        (adapter / "config.json").unlink()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": base}))

    model = open_pretrained(str(adapter))

    assert model.prompt_format(None) == ("chat" if has_tokenizer else "completion")
    assert model.stop_ids == {7}


@pytest.mark.parametrize("kind", ["mistral3", "qwen2_5_vl", "qwen3_vl"])
def test_a_chat_model_that_also_takes_images_gives_its_tokens(kind, tmp_path):
    write_model(tmp_path, STOCK["qwen2"], model_type=kind)
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    # Its template may be its processor's.
    template = {"chat_template": settings.pop("chat_template")}
    (tmp_path / "chat_template.json").write_text(json.dumps(template))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    example = next(promptmix.stream("reviews_is_positive", "sample", model=tmp_path))
    format = CausalFormat(ModelSpec(str(tmp_path), "chat"))
    assert trained(format, example) in (["Yes<|im_end|>"], ["No<|im_end|>"])


@pytest.mark.slow
def test_an_older_mistral_tokenizer_gets_its_right_pattern(tmp_path):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers

    # transformers looks only at large vocabularies.
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "aB", *map("#{}".format, range(10**5))]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, [("a", "B")]))
    wrong = pre_tokenizers.Split(Regex(r"\p{L}+|."), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([wrong, pre_tokenizers.ByteLevel(False)])
    for kind, count in (("mistral", 2), ("llama", 1)):
        folder = write_model(tmp_path / kind, None, model_type=kind, transformers_version="4.50.0")
        tokenizer.save(f"{folder}/tokenizer.json")
        assert len(open_pretrained(folder).tokenizer.encode("aB")) == count


def test_a_model_with_only_tekken_json_has_its_tokens(tmp_path):
    pieces = [*(bytes([n]) for n in range(256)), b"no"]
    special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
    sizes = {"default_vocab_size": 262, "default_num_special_tokens": 5, "num_vocab_tokens": 257}
    tekken = {
        "config": {"pattern": r" ?\p{L}+|[^\p{L}]", "version": "v7", **sizes},
        "vocab": [
            {"rank": n, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for n, piece in enumerate(pieces)
        ],
        "special_tokens": [
            {"rank": n, "token_str": text, "is_control": True} for n, text in enumerate(special)
        ],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}')
    (tmp_path / "chat_template.jinja").write_text(STOCK["mistral"])

    format = CausalFormat(ModelSpec(str(tmp_path), "chat"))
    example = encode(format, Conversation.of_pair("no", "yes"))

    assert [text.strip() for text in trained(format, example)] == ["yes</s>"]
    assert [id_ for id_ in example["input_ids"] if id_ < len(special)] == [1, 3, 4, 2]
    assert format.tokenizer.encode("no") == [261]
    assert format.tokenizer.special.before_input == (1,)
