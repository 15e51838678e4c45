import json
import pickle
import shlex
import shutil

import numpy as np
import pytest

import promptmix
from promptmix.system.errors import PromptmixError

HEADER = "<|im_end|>\n<|im_start|>assistant\n"
LENGTHS = {"inputs": 64, "targets": 16}


@pytest.fixture(scope="module")
def tokenizer(tiny_chat):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(tiny_chat)


@pytest.fixture(scope="module")
def zero_is_text(tiny_chat, tmp_path_factory):
    """As in GPT-2, Llama 3 and Qwen, id 0 is `!`."""
    folder = shutil.copytree(tiny_chat, tmp_path_factory.mktemp("zero") / "model")
    rules = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = rules["model"]["vocab"]
    vocabulary["<|endoftext|>"], vocabulary["!"] = vocabulary["!"], 0
    rules["added_tokens"][0]["id"] = vocabulary["<|endoftext|>"]
    (folder / "tokenizer.json").write_text(json.dumps(rules))
    return folder


def examples(dataset, count=40):
    rows = dataset.take(count).as_numpy_iterator()
    return {(tuple(x["inputs"].tolist()), tuple(x["targets"].tolist())) for x in rows}


def with_loss(batches):
    """Each packed example's ids, and those with a loss."""
    return sorted(
        (tokens[own].tolist(), tokens[own & (x["decoder_loss_weights"] == 1)].tolist())
        for x in batches.as_numpy_iterator()
        for tokens, segments in [(x["decoder_target_tokens"], x["decoder_segment_ids"])]
        for own in (segments == number for number in range(1, segments.max() + 1))
    )


def streamed(sheet, model):
    """The same, from the stream, less the line feed after the last turn."""
    return sorted(
        (x["input_ids"][:-1], [label for label in x["labels"] if label != -100])
        for x in promptmix.stream("pets_say", sheet, epochs=1, model=model)
    )


def test_registering_reads_no_model(seqio, write_experiment, tmp_path):
    promptmix.register(write_experiment(), model=tmp_path)
    with pytest.raises(PromptmixError, match=r"config\.json"):
        seqio.get_mixture_or_task("train").get_dataset(LENGTHS)


def test_every_path_gives_the_same_cut_of_the_end(
    seqio, write_experiment, tiny_chat, tokenizer, cli, tmp_path
):
    sheet = write_experiment(
        toml='cut = "end"', rows={"pets": [{"text": "pet " * 30 + "end", "label": 1}]}
    )
    out = tmp_path / "cache"
    flags = ("-e", sheet, "--out", out, "--model", tiny_chat, "--workers", 1)
    assert cli("cache", "train", *flags).status == 0
    seqio.set_global_cache_dirs([str(out)])
    promptmix.register(sheet, model=tiny_chat)
    mixture, lengths = seqio.get_mixture_or_task("train"), {"inputs": 20, "targets": 4}

    endless = examples(mixture.get_dataset(lengths, seed=0))
    assert examples(mixture.get_dataset(lengths, shuffle=False, seed=0)) == endless
    assert examples(mixture.get_dataset(lengths, use_cached=True, seed=0)) == endless
    assert [max(map(len, side)) for side in zip(*endless, strict=True)] == [20, 4]
    for inputs, targets in endless:
        assert tokenizer.decode(inputs).endswith(HEADER)
        assert targets.index(tokenizer.eos_token_id) == len(targets) - 1
    assert not mixture.output_features["targets"].add_eos
    for options in ({}, {"num_epochs": 1}):
        with pytest.raises(PromptmixError, match="no room"):
            mixture.get_dataset({"inputs": 5, "targets": 4}, **options)


def test_seqios_converter_puts_the_loss_on_the_answer(seqio, write_experiment, tiny_chat, caplog):
    sheet = write_experiment()
    promptmix.register(sheet, model=tiny_chat)
    batches = seqio.get_dataset("pets_say", LENGTHS, seqio.DecoderFeatureConverter())
    assert with_loss(batches) == streamed(sheet, tiny_chat)
    assert "id 0" not in caplog.text


def test_id_0_as_a_real_token(seqio, write_experiment, zero_is_text, caplog):
    from promptmix.registry.converters import DecoderFeatureConverter, EncDecFeatureConverter

    sheet = write_experiment(rows={"pets": [{"text": "! cat!"}, {"text": "dog!"}]})
    promptmix.register(sheet, model=zero_is_text)
    expected = streamed(sheet, zero_is_text)
    assert all(0 in answer for _, answer in expected)

    batches = seqio.get_dataset("pets_say", LENGTHS, DecoderFeatureConverter(bos_id=7))
    assert with_loss(batches) == expected
    assert next(iter(batches))["decoder_input_tokens"][:2].numpy().tolist() == [7, 1]
    assert "id 0 is a real token" in caplog.text
    apart = seqio.get_dataset("pets_say", LENGTHS, EncDecFeatureConverter(pack=False))
    trained = (x["decoder_target_tokens"][x["decoder_loss_weights"] == 1] for x in apart)
    assert sorted(ids.numpy().tolist() for ids in trained) == sorted(ids for _, ids in expected)


def test_the_vocabulary(seqio, write_experiment, tiny_chat, zero_is_text, tokenizer, tmp_path):
    import tensorflow as tf

    def vocabulary(prefix, model):
        promptmix.register(write_experiment(), prefix=prefix, model=model)
        return seqio.get_mixture_or_task(f"{prefix}train").output_features["targets"].vocabulary

    own, copy = vocabulary("a_", tiny_chat), shutil.copytree(tiny_chat, tmp_path / "copy")
    assert len({own, pickle.loads(pickle.dumps(own)), vocabulary("b_", copy)}) == 1
    assert vocabulary("c_", zero_is_text) != own != vocabulary("d_", None)
    assert (own.pad_id, own.eos_id, own.vocab_size) == (2, 2, len(tokenizer))
    ids = tokenizer.encode("née dog")
    assert own.encode("née dog") == own.encode_tf("née dog").numpy().tolist() == ids
    assert own.encode_tf(tf.constant(["née dog", ""])).to_list() == [ids, []]
    assert own.decode([*ids, 9999, -100, 2, *ids]) == "née dog"
    assert own.decode_tf(tf.constant([*ids, 2, 5])).numpy().decode() == "née dog"
    assert own.decode_tf(tf.constant([[*ids, 2, 5]] * 2)).shape == [2]


@pytest.mark.parametrize("prompt_format", ["completion", "seq2seq"])
def test_metrics(seqio, write_experiment, tiny_chat, tiny_t5, prompt_format):
    model = tiny_t5 if prompt_format == "seq2seq" else tiny_chat
    promptmix.register(write_experiment(), model=model, prompt_format=prompt_format)
    converter = seqio.DecoderFeatureConverter(pack=False)

    def answers(dataset):
        rows = dataset.as_numpy_iterator()
        found = [(n, x["decoder_target_tokens"][x["decoder_loss_weights"] == 1]) for n, x in rows]
        return [(n, np.pad(ids, (0, 16 - len(ids)))) for n, ids in found]

    def evaluate(name, **functions):
        evaluator = seqio.Evaluator(name, converter, "train", sequence_length=LENGTHS)
        return evaluator.evaluate(compute_metrics=True, step=0, **functions)[0].result()[name]

    def score(dataset):
        decode = seqio.get_mixture_or_task("train").output_features["targets"].vocabulary.decode
        return [(n, float(decode(ids).strip() == "dog")) for n, ids in answers(dataset)]

    assert evaluate("pets_kind", predict_fn=answers)["accuracy"] == 100
    assert evaluate("pets_kind_score_eval", score_fn=score)["accuracy"] == 50


def test_the_advice_for_a_stale_cache_names_the_model(
    seqio, write_experiment, tiny_chat, cli, tmp_path
):
    sheet, out = write_experiment(toml=f'model = "{tiny_chat}"'), tmp_path / "cache"
    assert cli("cache", "pets_say", "-e", sheet, "--out", out).status == 0
    seqio.set_global_cache_dirs([str(out)])
    for choice in ({"prompt_format": "seq2seq"}, {"prompt_format": "completion"}, {"model": ""}):
        seqio.TaskRegistry.reset()
        seqio.MixtureRegistry.reset()
        promptmix.register(sheet, **choice)
        task = seqio.get_mixture_or_task("pets_say")
        with pytest.raises(PromptmixError, match="stale") as error:
            task.get_dataset(None, use_cached=True)
        assert cli(*shlex.split(str(error.value).partition("it: promptmix")[2])).status == 0
        assert examples(task.get_dataset(None, use_cached=True)) == examples(task.get_dataset())


def test_commands_with_a_model_in_the_toml_file(
    write_experiment, tiny_chat, cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    model = shutil.copytree(tiny_chat, tmp_path / "model")
    sheet = write_experiment(toml=f'model = "{model}"')
    assert "tokenizer" in cli("fetch", "-e", sheet).out
    for flags in ((), ("--model", "")):
        assert cli("prepare", "pets_say", "-e", sheet, *flags).status == 0
    stale = ("store", "--prune", "--stale", "-e", sheet, "--json")
    assert len(cli(*stale).json["entries"]) == 1

    (model / "config.json").unlink()
    result = cli(*stale)
    assert (result.json["entries"], "config.json" in result.err) == ([], True)
