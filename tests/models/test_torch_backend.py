import copy

import pytest

from promptmix.system.errors import ModelError

INPUTS = ["is it a cat", "no", "the quick brown fox jumps over it", "is it a dog", "x"]
CHOICES = [
    ["yes", "no", "yes and no"],
    ["a"],
    ["it does", "it does not", "", "it does"],
    ["b", "c"],
    ["a much longer choice than most", "z"],
]


def prompt(model, tokenizer, text):
    ids = tokenizer(text).input_ids
    return ids[:-1] if model.config.is_encoder_decoder else ids


def pair_score(model, tokenizer, text, choice):
    """The log-probability of a choice and EOS, from the library's own loss."""
    import torch

    context = prompt(model, tokenizer, text)
    if model.config.is_encoder_decoder:
        target = tokenizer(text_target=choice).input_ids
        start = [model.config.decoder_start_token_id]
        inputs = {"input_ids": context, "decoder_input_ids": start + target[:-1]}
        labels = [-100 if token == tokenizer.bos_token_id else token for token in target]
    else:
        target = tokenizer(f"{choice}</s>", add_special_tokens=False).input_ids
        inputs = {"input_ids": context + target}
        labels = [-100] * len(context) + target
    tensors = {name: torch.tensor([ids]) for name, ids in {**inputs, "labels": labels}.items()}
    return -model(**tensors).loss.item() * (len(labels) - labels.count(-100))


def assert_scores_are_losses(results, model, tokenizer, inputs, choices):
    for scores, text, row in zip(results, inputs, choices, strict=True):
        expected = [pair_score(model, tokenizer, text, choice) for choice in row]
        assert scores == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_scores_equal_the_loss_of_each_pair_alone(tiny, wrap, family):
    results = wrap(family).rank(INPUTS, CHOICES)

    assert_scores_are_losses(results, *tiny(family), INPUTS, CHOICES)
    assert results[2][0] == results[2][3]
    assert wrap(family).rank([], []) == wrap(family).generate([]) == []


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_many_long_choices_read_the_input_once_and_stay_within_the_tokens(tiny, wrap, family):
    model, _ = tiny(family)
    choices = [[f"{a}{b} is a long choice" for a in "abcdefghij" for b in "abcdefghij"]]
    seen = []
    hooks = [
        module.register_forward_pre_hook(lambda _, given: seen.append(tuple(given[0].shape)))
        for name, module in model.named_modules()
        if name.endswith("embed_tokens")
    ]
    results = wrap(family, batch_tokens=300).rank([INPUTS[2]], choices)
    for hook in hooks:
        hook.remove()

    assert sum(rows for rows, width in seen if width >= len(INPUTS[2])) == 1
    assert max(rows * (width + len(INPUTS[2])) for rows, width in seen) <= 300
    assert_scores_are_losses(results, *tiny(family), [INPUTS[2]], choices)


def test_what_all_inputs_begin_with_is_read_once(tiny, wrap, family):
    model, _ = tiny(family)
    inputs, read = [f"say {text}" for text in INPUTS], []
    with model.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: read.extend(given[0].tolist())
    ):
        results = wrap(family, batch_size=2).rank(inputs, CHOICES)

    assert_scores_are_losses(results, *tiny(family), inputs, CHOICES)
    if family in ("gpt2", "llama", "sliding"):
        start = list(wrap(family).context("say"))
        assert sum(row[: len(start)] == start for row in read) == 1


@pytest.mark.parametrize("family", ["flan", "gpt2"])
def test_neither_order_nor_batch_size_changes_scores(wrap, family):
    counts = []
    together = wrap(family).rank(INPUTS, CHOICES)
    in_twos = wrap(family, batch_size=2).rank(INPUTS, CHOICES, counts.append)

    assert wrap(family).rank(INPUTS[::-1], CHOICES[::-1]) == together[::-1]
    assert in_twos == [pytest.approx(scores, rel=1e-5) for scores in together]
    assert counts == [2, 2, 1]


def greedy_alone(model, tokenizer, text, steps):
    import torch

    context, answer = prompt(model, tokenizer, text), []
    for _ in range(steps):
        inputs = {"input_ids": context + answer}
        if model.config.is_encoder_decoder:
            start = [model.config.decoder_start_token_id, *tokenizer("").input_ids[:-1]]
            inputs = {"input_ids": context, "decoder_input_ids": start + answer}
        logits = model(**{name: torch.tensor([ids]) for name, ids in inputs.items()}).logits
        if (token := logits[0, -1].argmax().item()) == tokenizer.eos_token_id:
            break
        answer.append(token)
    return tuple(answer)


def test_answers_are_greedy_whatever_the_model_asks(tiny, wrap, family, monkeypatch):
    model, tokenizer = tiny(family)
    monkeypatch.setattr(model.generation_config, "do_sample", True)
    monkeypatch.setattr(model.generation_config, "no_repeat_ngram_size", 1)

    answers = wrap(family).generate(INPUTS)

    assert [a.ids for a in answers] == [greedy_alone(model, tokenizer, t, 8) for t in INPUTS]


def test_an_answer_ends_at_eos_or_a_line_break_after_text_or_is_unfinished(tiny, wrap):
    import torch

    model, tokenizer = tiny("gpt2")
    following = {"a": "\n", "\n": "b", "b": "\n", "c": "d", "d": "</s>", "e": "e"}
    table = torch.zeros(32, 32)
    for pair in following.items():
        table[tuple(tokenizer.convert_tokens_to_ids(list(pair)))] = 1

    def follow_table(module, arguments, named, output):
        output.logits = table[named["input_ids"]]

    with model.register_forward_hook(follow_table, with_kwargs=True):
        lines, whole = (
            wrap("gpt2", new_tokens=4).generate(["a", "c", "e"], line_feed)
            for line_feed in (True, False)
        )

    decoded = [(tokenizer.decode(each.ids), each.finished) for each in lines + whole[:1]]
    assert decoded == [("\nb\n", True), ("d", True), ("eeee", False), ("\nb\nb", False)]


def test_a_model_in_training_is_scored_without_dropout_and_left_as_it_was(wrap):
    resting = wrap("t5")
    model = copy.deepcopy(resting.model).train()
    model.encoder.eval()

    results = wrap("t5", model).rank(INPUTS, CHOICES)

    assert results == resting.rank(INPUTS, CHOICES)
    assert (model.training, model.decoder.training, model.encoder.training) == (True, True, False)


@pytest.mark.parametrize("family", ["flan", "llama"])
def test_bfloat16_gives_nearly_the_same_scores(wrap, family):
    exact = wrap(family)
    rough = wrap(family, copy.deepcopy(exact.model).bfloat16())

    expected = [pytest.approx(scores, rel=0.1) for scores in exact.rank(INPUTS, CHOICES)]
    assert rough.rank(INPUTS, CHOICES) == expected


def test_scores_that_are_not_numbers_are_refused(wrap):
    sound = wrap("t5")
    model = copy.deepcopy(sound.model)
    model.lm_head.weight.data.fill_(float("nan"))

    with pytest.raises(ModelError, match="not numbers"):
        wrap("t5", model).rank(INPUTS, CHOICES)
    with pytest.raises(ModelError, match="not numbers"):
        wrap("t5", model).generate(INPUTS)


@pytest.mark.parametrize("family", ["t5", "bart", "llama"])
def test_every_tensor_is_made_on_the_models_device(wrap, family):
    """With another default device, the CPU stands in for a GPU."""
    import torch

    model = wrap(family, new_tokens=4)
    expected = model.rank(INPUTS, CHOICES), model.generate(INPUTS)

    with torch.device("meta"):
        assert (model.rank(INPUTS, CHOICES), model.generate(INPUTS)) == expected
