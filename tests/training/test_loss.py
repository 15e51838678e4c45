import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

import promptmix
from promptmix.mixing.batches import BatchStream
from promptmix.training.loss import T5Loss


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["t5", "mt5", "umt5"])
def test_packed_and_padded_rows_have_the_loss_of_their_examples_alone(
    write_experiment, tiny_t5, family, attention
):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    size = AutoConfig.from_pretrained(tiny_t5).vocab_size
    config = AutoConfig.for_model(family, vocab_size=size, decoder_start_token_id=0, **sizes)
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(config, attn_implementation=attention).eval()
    order = promptmix.stream("train", write_experiment(), epochs=1).order
    packed, padded = (
        next(BatchStream(order, 21, {"inputs": 40, "targets": 30}, pack)) for pack in (True, False)
    )
    assert packed["encoder_segment_ids"].max() > 2

    with torch.no_grad():
        rows = (padded[name][:20] for name in ("encoder_input_tokens", "decoder_target_tokens"))
        alone = 0
        for row in zip(*rows, strict=True):
            inputs, labels = (torch.tensor(ids[ids != 0][None]).long() for ids in row)
            alone += model(input_ids=inputs, labels=labels).loss.item() * labels.numel()
        tokens = T5Loss.tokens(padded)
        for batch in (packed, padded):
            loss = T5Loss(model)(batch).item() / T5Loss.tokens(batch)
            assert loss == pytest.approx(alone / tokens, abs=1e-4)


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
        assert T5Loss(model)(batch).isfinite()

    assert (masks[0][:, 0] == 0).tolist() == [[[True, False]] * 2, [[True, True]] * 2]
