import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

import promptmix
from promptmix.training.t5 import T5Loss

TEMPLATES = {"pets": [{"name": "say", "jinja": "{{ text }} ||| {{ answer }}"}]}


def drawn_rows(seed):
    random = np.random.default_rng(seed)

    def words():
        return " ".join(random.choice(["cat", "dog", "pet", "7"], random.geometric(0.4)))

    return [{"text": words(), "answer": words()} for _ in range(random.integers(8, 14))]


def loss_and_gradients(model, loss):
    loss.backward()
    gradients = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    model.zero_grad()
    return loss.item(), gradients


@pytest.mark.parametrize(("attention", "seed"), [("sdpa", 0), ("sdpa", 1), ("eager", 2)])
@pytest.mark.parametrize("family", ["t5", "mt5", "umt5"])
def test_packed_and_padded_rows_have_the_loss_and_gradients_of_their_examples_alone(
    write_experiment, tiny_t5, family, attention, seed
):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    size = AutoConfig.from_pretrained(tiny_t5).vocab_size
    config = AutoConfig.for_model(family, vocab_size=size, decoder_start_token_id=0, **sizes)
    torch.manual_seed(seed)
    model = AutoModelForSeq2SeqLM.from_config(config, attn_implementation=attention).eval()
    sheet = write_experiment(rows={"pets": drawn_rows(seed)}, templates=TEMPLATES)

    each = []
    for example in promptmix.stream("train", sheet, epochs=1):
        inputs, labels = (torch.tensor([example[side]]) for side in ("inputs", "targets"))
        each.append(model(input_ids=inputs, labels=labels).loss * labels.numel())
    expected, gradients = loss_and_gradients(model, sum(each))

    options = {"batch_size": 16, "lengths": {"inputs": 70, "targets": 60}, "epochs": 1}
    for pack in (True, False):
        (batch,) = promptmix.batches("train", sheet, pack=pack, **options)
        assert not pack or batch["encoder_segment_ids"].max() > 2
        loss, actual = loss_and_gradients(model, T5Loss(model)(batch).sum())
        assert loss == pytest.approx(expected, rel=1e-5)
        measured = sorted(T5Loss(model).measure(batch))
        assert measured == pytest.approx(sorted(one.item() for one in each), rel=1e-4)
        tolerance = 1e-4 * float(gradients.abs().max())
        torch.testing.assert_close(actual, gradients, rtol=0, atol=tolerance)


def test_padding_beside_a_full_input_has_something_to_attend_to(tiny_t5):
    model = AutoModelForSeq2SeqLM.from_pretrained(tiny_t5)
    masks = []
    model.register_forward_pre_hook(
        lambda module, _, named: masks.append(named["attention_mask"]), with_kwargs=True
    )
    targets = np.array([[7, 1], [1, 0]])
    batch = {
        "encoder_input_tokens": np.array([[5, 0], [5, 6]]),
        "decoder_input_tokens": np.array([[0, 7], [0, 1]]),
        "decoder_target_tokens": targets,
        "decoder_loss_weights": targets != 0,
    }
    # A tensor that is made without the model's device would land on this one, and fail.
    with torch.device("meta"):
        assert T5Loss(model)(batch).isfinite().all()

    assert (masks[0][:, 0] == 0).tolist() == [[[True, False]] * 2, [[True, True]] * 2]
