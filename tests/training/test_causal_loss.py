import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from promptmix.training import causal
from promptmix.training.causal import CausalLoss
from promptmix.training.packed_attention import TokenTrie

SMALL = {"vocab_size": 60, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.3}
HEADS = {"num_attention_heads": 4}
GROUPED = HEADS | {"num_key_value_heads": 2, "intermediate_size": 16, "head_dim": 4}
# The settings of each family, and whether its examples can run as one sequence.
FAMILIES = {
    "llama": (GROUPED, True),
    "gpt2": (HEADS | {"n_positions": 24}, True),
    "mistral": (GROUPED | {"sliding_window": 8}, True),
    "gemma3_text": (GROUPED | {"sliding_window": 8, "final_logit_softcapping": 1.0}, True),
    "granite": (GROUPED | {"logits_scaling": 4.0}, True),
    "cohere": (GROUPED | {"logit_scale": 0.25}, True),
    "opt": (HEADS | {"ffn_dim": 16, "word_embed_proj_dim": 8}, True),
    "llama4_text": (GROUPED | {"intermediate_size_mlp": 16, "num_local_experts": 2}, False),
    "gemma2": (GROUPED | {"sliding_window": 8, "final_logit_softcapping": 1.0}, False),
    "bloom": (HEADS, False),
    "falcon": (HEADS | {"alibi": True}, False),
    "mamba": ({"state_size": 4}, False),
    # Its attention would do, but its convolutions reach across examples.
    "lfm2": (GROUPED | {"layer_types": ["conv", "full_attention"]}, False),
}


def examples():
    """Some share a beginning, two are the same, and one has two answers."""
    random = np.random.default_rng(0)
    ids = [random.integers(3, 60, length) for length in (20, 4, 9, 11, 12)]
    ids[2][:7], ids[3][:3] = ids[0][:7], ids[0][:3]
    for own in [*ids, ids[1]]:
        places = np.arange(len(own))
        has_loss = (places >= len(own) - 3) & (places < len(own) - 1) | (places == 5)
        yield own, np.where(has_loss, own, -100)


def drawn_examples(seed):
    """Of few distinct ids, so that some share a beginning by chance and others do not."""
    random = np.random.default_rng(seed)
    for length in random.integers(2, 9, 6):
        ids = random.integers(3, 7, length)
        has_loss = (np.arange(length) > 0) & (random.random(length) < 0.7)
        has_loss[-1] = True
        yield ids, np.where(has_loss, ids, -100)


def packed(per_row, given=None):
    rows = np.zeros((3, len(per_row), 48), np.int64)
    rows[1] = -100
    remaining = iter(given or examples())
    for row, count in enumerate(per_row):
        start = 0
        for segment in range(1, count + 1):
            ids, labels = next(remaining)
            rows[:, row, start : start + len(ids)] = ids, labels, [segment] * len(ids)
            start += len(ids)
    return dict(zip(("input_ids", "labels", "segment_ids"), rows, strict=True))


def build(family):
    torch.manual_seed(0)
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(family, **SMALL | ids | FAMILIES[family][0])
    return AutoModelForCausalLM.from_config(config).eval()


def take_gradients(model):
    gradients = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    model.zero_grad()
    return gradients


def assert_as_alone(loss, given, layouts):
    """Compares with one forward pass for each example."""
    model, alone = loss.model, []
    for ids, labels in given:
        mean = model(input_ids=torch.tensor(ids)[None], labels=torch.tensor(labels)[None]).loss
        alone.append(mean * int((labels[1:] != -100).sum()))
    sum(alone).backward()
    expected = take_gradients(model)

    for per_row in layouts:
        with loss.running():
            total = sum(loss(part) for part in loss.parts(packed(per_row, given)))
        total.sum().backward()
        assert total.tolist() == pytest.approx([each.item() for each in alone], rel=1e-4)
        tolerance = 1e-4 * float(expected.abs().max())
        torch.testing.assert_close(take_gradients(model), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_have_the_loss_and_gradients_of_their_examples_alone(family, monkeypatch):
    loss = CausalLoss(build(family))
    assert loss.one_sequence == FAMILIES[family][1]
    assert CausalLoss(build(family).bfloat16()).one_sequence == loss.one_sequence
    assert_as_alone(loss, list(examples()), [[4, 2, 0], [1] * 6])
    monkeypatch.setattr(causal, "LOGITS_AT_ONCE", 7 * SMALL["vocab_size"])
    for seed in range(12 if loss.one_sequence else 2):
        assert_as_alone(loss, list(drawn_examples(seed)), [[seed % 7, 6 - seed % 7]])


def test_an_example_that_sorts_first_and_is_not_the_longest_sees_no_other():
    ids = [np.array([*own, 9]) for own in ([5, 6, 7, 8], [6, 7, 8], [1, 2])]
    given = [(own, np.array([-100, *own[1:]])) for own in ids]
    assert_as_alone(CausalLoss(build("llama")), given, [[3]])


@pytest.mark.parametrize("family", ["llama", "bloom"])
@pytest.mark.parametrize(("per_row", "tokens"), [([4, 2], 16), ([0], 0)])
def test_logits_are_computed_only_where_there_is_a_loss(family, per_row, tokens):
    loss, batch, made = CausalLoss(build(family)), packed(per_row), []
    loss.model.lm_head.register_forward_hook(lambda *call: made.append(call[-1].shape[1]))
    with loss.running():
        sum(loss(part) for part in loss.parts(batch)).sum().backward()

    assert sum(made) == loss.tokens(batch).sum() == tokens


def test_logits_come_in_chunks_from_one_pass_through_the_layers(monkeypatch):
    monkeypatch.setattr(causal, "LOGITS_AT_ONCE", 7 * SMALL["vocab_size"])
    loss, made, passes = CausalLoss(build("llama")), [], []
    loss.model.lm_head.register_forward_hook(lambda *call: made.append(call[-1].shape[1]))
    loss.model.model.layers[0].register_forward_hook(lambda *_: passes.append(1))
    loss.measure(packed([4, 2]))

    assert (made, passes) == ([7, 7, 2], [1])


def test_a_common_beginning_is_read_once():
    trie = TokenTrie([np.array(ids) for ids in ([7, 8, 9], [5], [7, 8, 6, 4], [7])], "cpu")

    assert trie.ids.tolist() == [[5, 7, 8, 6, 4, 9]]
    assert trie.positions.tolist() == [[0, 0, 1, 2, 3, 2]]
    assert [places.tolist() for places in trie.places] == [[1, 2, 5], [0], [1, 2, 3, 4], [1]]
