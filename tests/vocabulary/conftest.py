import functools
import io
import random

import pytest
import sentencepiece

WORDS = "the cat sat on a mat and then there was another banana naïve café 1999 ... ab ba!"


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """Trains a small model, once for each set of SentencePiece options, and gives its path."""

    @functools.cache
    def trained(**options):
        rng, words = random.Random(0), WORDS.split()
        lines = [" ".join(rng.choices(words, k=8)) for _ in range(200)]
        model = io.BytesIO()
        defaults = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "vocab_size": 60}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            hard_vocab_limit=False,
            minloglevel=2,
            num_threads=1,
            **defaults | options,
        )
        path = tmp_path_factory.mktemp("model") / "small.model"
        path.write_bytes(model.getvalue())
        return path

    return trained
