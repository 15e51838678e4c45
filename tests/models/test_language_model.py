import copy

import pytest

from promptmix.models import Generated, LanguageModel, ModelError, ModelOptions

INPUTS = ["is it a cat", "no", "the quick brown fox jumps over it", "is it a dog", "x"]
CHOICES = [
    ["yes", "no", "yes and no"],
    ["a"],
    ["it does", "it does not", "", "it does"],
    ["b", "c"],
    ["a much longer choice than most", "z"],
]


def prompt(model, tokenizer, text, input_eos=False):
    ids = tokenizer(text).input_ids
    return ids[:-1] if model.config.is_encoder_decoder and not input_eos else ids


def pair_loss(model, tokenizer, text, choice, input_eos=False):
    """The log-probability of a choice and its length, from the library's own loss."""
    import torch

    context = prompt(model, tokenizer, text, input_eos)
    if model.config.is_encoder_decoder:
        target = tokenizer(text_target=choice).input_ids
        start = [model.config.decoder_start_token_id]
        inputs = {"input_ids": context, "decoder_input_ids": start + target[:-1]}
        labels = [-100 if token == tokenizer.bos_token_id else token for token in target]
    else:
        target = tokenizer(f" {choice}" if choice else "</s>", add_special_tokens=False).input_ids
        inputs = {"input_ids": context + target}
        labels = [-100] * len(context) + target
    tensors = {name: torch.tensor([ids]) for name, ids in {**inputs, "labels": labels}.items()}
    count = len(labels) - labels.count(-100)
    return -model(**tensors).loss.item() * count, count


def assert_scores_are_losses(results, model, tokenizer, inputs, choices, input_eos=False):
    for result, text, row in zip(results, inputs, choices, strict=True):
        losses = [pair_loss(model, tokenizer, text, choice, input_eos) for choice in row]
        assert result.scores == pytest.approx([score for score, _ in losses], rel=1e-4, abs=1e-4)
        assert result.tokens == [count for _, count in losses]
        assert not result.truncated


def test_scores_equal_the_loss_of_each_pair_alone(tiny, wrap, family):
    results = wrap(family).rank(INPUTS, CHOICES)

    assert_scores_are_losses(results, *tiny(family), INPUTS, CHOICES)
    assert results[2].scores[0] == results[2].scores[3]


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_inputs_end_in_eos_on_request(tiny, wrap, family):
    results = wrap(family, input_eos=True).rank(INPUTS, CHOICES)

    assert_scores_are_losses(results, *tiny(family), INPUTS, CHOICES, input_eos=True)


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


@pytest.mark.parametrize("family", ["flan", "gpt2"])
def test_neither_order_nor_batch_size_changes_scores(wrap, family):
    counts = []
    together = wrap(family).rank(INPUTS, CHOICES)
    in_twos = wrap(family, batch_size=2).rank(INPUTS, CHOICES, counts.append)

    assert wrap(family).rank(INPUTS[::-1], CHOICES[::-1]) == together[::-1]
    assert [r.scores for r in in_twos] == [pytest.approx(r.scores, rel=1e-5) for r in together]
    assert counts == [2, 2, 1]


@pytest.mark.parametrize(
    ("family", "kept"), [("t5", "abcd"), ("bart", "abc"), ("gpt2", "efgh"), ("llama", "fgh")]
)
def test_a_long_input_loses_its_end_or_for_a_decoder_its_start(wrap, family, kept):
    model = wrap(family, max_input_tokens=4, batch_size=1)
    cut, whole = model.rank(["abcdefgh", kept], [["yes", "no"]] * 2)

    assert cut.scores == whole.scores
    assert (cut.truncated, whole.truncated) == (True, False)


@pytest.mark.parametrize(("family", "tokens"), [("bart", [63, 2]), ("gpt2", [32, 2])])
def test_nothing_runs_past_the_models_positions(wrap, family, tokens):
    model = wrap(family)
    inputs = ["a" * 200, "b" * 60, "c"]
    ranked = model.rank(inputs, [["d" * 200, "e"], ["f"], ["g" * 60]])

    assert ranked[0].tokens == tokens
    assert [result.truncated for result in ranked] == [True, False, False]
    assert model.generate(inputs)[0].truncated


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_empty_inputs_and_choices_are_scored(wrap, family):
    (result,) = wrap(family).rank([""], [[""]])

    assert result.tokens == [1]
    assert result.scores[0] < 0
    assert wrap(family).rank([], []) == wrap(family).generate([]) == []


def greedy_alone(model, tokenizer, text, steps):
    import torch

    context, answer = prompt(model, tokenizer, text), []
    for _ in range(steps):
        inputs = {"input_ids": context + answer}
        if model.config.is_encoder_decoder:
            start = [model.config.decoder_start_token_id, *tokenizer("").input_ids[:-1]]
            inputs = {"input_ids": context, "decoder_input_ids": start + answer}
        logits = model(**{name: torch.tensor([ids]) for name, ids in inputs.items()}).logits
        answer.append(logits[0, -1].argmax().item())
        if answer[-1] == tokenizer.eos_token_id:
            break
    text = tokenizer.decode(answer, skip_special_tokens=True).strip()
    return text if model.config.is_encoder_decoder else text.partition("\n")[0].strip()


def test_answers_are_greedy_whatever_the_model_asks(tiny, wrap, family, monkeypatch):
    model, tokenizer = tiny(family)
    monkeypatch.setattr(model.generation_config, "do_sample", True)
    monkeypatch.setattr(model.generation_config, "no_repeat_ngram_size", 1)

    answers = wrap(family, max_new_tokens=8).generate(INPUTS)

    assert [a.text for a in answers] == [greedy_alone(model, tokenizer, t, 8) for t in INPUTS]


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
        answers = wrap("gpt2", max_new_tokens=4).generate(["a", "c", "e"])

    assert answers == [
        Generated("b", truncated=False, unfinished=False),
        Generated("d", truncated=False, unfinished=False),
        Generated("eeee", truncated=False, unfinished=True),
    ]


def test_a_model_in_training_is_scored_without_dropout_and_left_as_it_was(wrap):
    resting = wrap("t5")
    model = copy.deepcopy(resting.model).train()
    model.encoder.eval()

    results = LanguageModel(model, resting.tokenizer, ModelOptions()).rank(INPUTS, CHOICES)

    assert results == resting.rank(INPUTS, CHOICES)
    assert (model.training, model.decoder.training, model.encoder.training) == (True, True, False)


@pytest.mark.parametrize("family", ["flan", "llama"])
def test_bfloat16_gives_nearly_the_same_scores(wrap, family):
    exact = wrap(family)
    rough = LanguageModel(copy.deepcopy(exact.model).bfloat16(), exact.tokenizer, ModelOptions())

    expected = [pytest.approx(result.scores, rel=0.1) for result in exact.rank(INPUTS, CHOICES)]
    assert [result.scores for result in rough.rank(INPUTS, CHOICES)] == expected


def test_scores_that_are_not_numbers_are_refused(wrap):
    sound = wrap("t5")
    model = copy.deepcopy(sound.model)
    model.lm_head.weight.data.fill_(float("nan"))

    with pytest.raises(ModelError, match="not numbers"):
        LanguageModel(model, sound.tokenizer, ModelOptions()).rank(INPUTS, CHOICES)
    with pytest.raises(ModelError, match="not numbers"):
        LanguageModel(model, sound.tokenizer, ModelOptions(max_new_tokens=2)).generate(INPUTS)


@pytest.mark.parametrize("family", ["t5", "bart", "llama"])
def test_every_tensor_is_made_on_the_models_device(wrap, family):
    """With another default device, the CPU stands in for a GPU."""
    import torch

    model = wrap(family, max_new_tokens=4)
    expected = model.rank(INPUTS, CHOICES), model.generate(INPUTS)

    with torch.device("meta"):
        assert (model.rank(INPUTS, CHOICES), model.generate(INPUTS)) == expected
