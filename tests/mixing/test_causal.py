import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import promptmix

FEW_SHOT = '[mixtures.train]\ngroups = ["train"]\nshots = 2'


@pytest.fixture(scope="module")
def tokenizer(tiny_chat):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(tiny_chat)


def by_row(name, sheet, **options):
    return sorted(promptmix.stream(name, sheet, epochs=1, **options), key=lambda x: x["row"])


def texts(tokenizer, example):
    """All its text, and the part with a loss."""
    labels = [label for label in example["labels"] if label != -100]
    return tokenizer.decode(example["input_ids"]), tokenizer.decode(labels)


def unpack(batch):
    for ids, labels, segments in zip(
        batch["input_ids"], batch["labels"], batch["segment_ids"], strict=True
    ):
        for number in range(1, segments.max() + 1):
            yield {"input_ids": ids[segments == number], "labels": labels[segments == number]}


def test_chat_has_the_loss_on_the_answer_and_its_end(write_experiment, tiny_chat, tokenizer):
    example = by_row("pets_kind", write_experiment(toml='system = "Hi."'), model=tiny_chat)[1]
    assert list(example) == ["task", "row", "input_ids", "labels"]
    assert texts(tokenizer, example) == (
        "<|im_start|>system\nHi.<|im_end|>\n<|im_start|>user\npet 1?<|im_end|>\n"
        "<|im_start|>assistant\ndog<|im_end|>\n",
        "dog<|im_end|>",
    )


def test_in_completion_the_space_belongs_to_the_answer(write_experiment, tiny_chat, tokenizer):
    sheet = write_experiment(toml=f'model = "{tiny_chat}"\nprompt_format = "completion"')
    assert texts(tokenizer, by_row("pets_kind", sheet)[1]) == (
        "pet 1? dog<|im_end|>",
        " dog<|im_end|>",
    )


@pytest.mark.parametrize(("prompt_format", "turns"), [("chat", 6), ("completion", 1)])
def test_demonstrations_carry_no_loss(write_experiment, tiny_chat, tokenizer, prompt_format, turns):
    sheet = write_experiment(toml=FEW_SHOT)
    example = by_row("pets_kind_2shot", sheet, model=tiny_chat, prompt_format=prompt_format)[1]
    text, trained = texts(tokenizer, example)
    assert (text.count("?"), text.count("<|im_end|>"), trained) == (3, turns, "dog<|im_end|>")


def test_a_twin_has_each_choice_as_its_answer(write_experiment, tiny_chat, tokenizer):
    examples = by_row("pets_kind_score_eval", write_experiment(), model=tiny_chat)[:2]
    answers = {(texts(tokenizer, x)[1], x["is_correct"]) for x in examples}
    assert answers == {("cat<|im_end|>", True), ("dog<|im_end|>", False)}


def test_the_store_holds_the_same_tokens_under_another_fingerprint(
    write_experiment, tiny_chat, cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    sheet = write_experiment()
    lazy = by_row("pets_*", sheet, model=tiny_chat)
    options = [(), ("--model", tiny_chat), ("--model", tiny_chat, "--prompt-format", "completion")]
    prepared = [cli("prepare", "train", "-e", sheet, *more, "--json").json for more in options]
    assert len({each["tasks"][0]["fingerprint"] for each in prepared}) == 3
    assert promptmix.stream("train", sheet, model=tiny_chat).order.members[0].stored is not None
    assert by_row("pets_*", sheet, model=tiny_chat) == lazy


def test_packed_rows_hold_the_streams_examples_apart(tiny_chat):
    options = {"model": tiny_chat, "epochs": 2}
    stream = promptmix.batches("sample_train", "sample", batch_size=4, **options)
    batches = list(stream)

    def counted(examples):
        return Counter((tuple(x["input_ids"]), tuple(x["labels"])) for x in examples)

    examples = list(promptmix.stream("sample_train", "sample", **options))
    assert counted(x for batch in batches for x in unpack(batch)) == counted(examples)
    for batch in batches:
        assert batch["input_ids"].shape == (4, 2048)
        assert (batch["labels"][batch["position_ids"] == 0] == -100).all()
        starts = np.diff(batch["segment_ids"], prepend=0) > 0
        assert ((batch["position_ids"] == 0) == (starts | (batch["segment_ids"] == 0))).all()
    assert stream.counts.loss_tokens == sum(y != -100 for x in examples for y in x["labels"])


def test_a_step_is_the_same_from_any_start(tiny_chat):
    options = {"model": tiny_chat, "batch_size": 2, "lengths": {"tokens": 128}}
    third = list(islice(promptmix.batches("sample_train", "sample", **options), 3))[-1]
    np.testing.assert_equal(
        next(promptmix.batches("sample_train", "sample", start_step=2, **options)), third
    )


def test_a_long_example_loses_demonstrations_and_keeps_its_answer(
    write_experiment, tiny_chat, tokenizer
):
    sheet = write_experiment(toml=FEW_SHOT)
    lengths = [len(x["input_ids"]) for x in by_row("pets_kind", sheet, model=tiny_chat)]

    def read(length):
        stream = promptmix.batches(
            *("pets_kind_2shot", sheet),
            **{"model": tiny_chat, "batch_size": 10, "lengths": {"tokens": length}, "epochs": 1},
        )
        return [texts(tokenizer, x) for x in unpack(next(stream))], stream.counts

    whole, counts = read(max(lengths))
    assert all(text.count("?") == 1 for text, _ in whole)
    assert (counts.dropped_demonstrations, counts.truncated_inputs) == (10, 0)
    # A question is never cut, so nothing fits.
    cut, counts = read(min(lengths) - 2)
    assert (cut, counts.too_long, counts.examples, counts.truncated_targets) == ([], 10, 0, 0)
    with pytest.raises(promptmix.PromptmixError, match="too short"):
        read(5)


def test_a_format_that_the_model_cannot_have_is_refused(write_experiment, tiny_t5):
    for options, told in [
        ({"prompt_format": "chat"}, "needs a model"),
        ({"model": tiny_t5, "prompt_format": "chat"}, "encoder-decoder"),
        ({"model": tiny_t5, "prompt_format": "chatml"}, "Did you mean 'chat'"),
    ]:
        with pytest.raises(promptmix.PromptmixError, match=told):
            promptmix.stream("train", write_experiment(), **options)


def test_a_template_without_tools_gets_them_as_text(write_experiment, tiny_chat, tokenizer):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    tools = [{"type": "function", "function": {"name": "wave"}}]
    sheet = write_experiment(
        rows={"d": [{"messages": turns, "tools": tools}, {"messages": turns}] * 2},
        templates={},
        toml='system = "Wave."\n[datasets.d]\nshape = "messages"',
    )
    with_tools, without, *_ = by_row("train", sheet, model=tiny_chat)
    listed = f"Wave.\n\n<tools>\n{json.dumps(tools[0])}\n</tools>"
    assert texts(tokenizer, with_tools)[0] == texts(tokenizer, without)[0].replace("Wave.", listed)
