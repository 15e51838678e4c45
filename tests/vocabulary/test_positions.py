import pytest

from promptmix.vocabulary.huggingface.pretrained import positions_in

T5 = {"is_encoder_decoder": True, "relative_attention_num_buckets": 32, "n_positions": 512}


@pytest.mark.parametrize(
    ("config", "positions"),
    [
        ({"n_positions": 1024}, 1024),
        ({"text_config": {"max_position_embeddings": 8192}}, 8192),
        ({"max_encoder_position_embeddings": 16384, "is_encoder_decoder": True}, 16384),
        ({"max_position_embeddings": -1}, None),
        (T5, None),
    ],
)
def test_a_models_limit_is_read_under_any_of_its_names(config, positions):
    assert positions_in(config) == positions
