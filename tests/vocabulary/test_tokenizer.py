"""What holds for both kinds of `Tokenizer`."""

import pyarrow as pa
import pytest

from promptmix.system.errors import VocabularyError
from promptmix.vocabulary import HuggingFaceTokenizer, VocabularySpec, load_encoder


def letters(alphabet="abcdefghijklmnopqrstuvwxyz </>", **names):
    """Like GPT-2's, it has no padding, and its EOS is the last id."""
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, [])
    )
    backend.decoder = tokenizers.decoders.Fuse()
    return HuggingFaceTokenizer(PreTrainedTokenizerFast(tokenizer_object=backend, **names))


@pytest.fixture(params=["sentencepiece", "hugging face"])
def tokenizer(request, sample_vocabulary):
    if request.param == "sentencepiece":
        return load_encoder(VocabularySpec.from_file(sample_vocabulary))
    return letters(eos_token="</s>")


def test_a_batch_has_the_ids_of_each_text_and_decodes_to_it(tokenizer):
    texts = ["good food", "", "the cat"]
    batch = tokenizer.encode_batch(pa.array(texts), eos=True)

    assert batch.type == pa.list_(pa.int32())
    assert batch.to_pylist() == [[*tokenizer.encode(text), tokenizer.eos_id] for text in texts]
    assert [tokenizer.decode([*ids, tokenizer.pad_id]) for ids in batch.to_pylist()] == texts
    assert tokenizer.encode_batch(pa.array([], pa.string())).to_pylist() == []


def test_literal_text_never_becomes_eos_and_changes_nothing_after_it(tokenizer):
    before = tokenizer.encode("a </s>")

    assert tokenizer.eos_id not in tokenizer.encode_literally("a </s>")
    assert tokenizer.encode("a </s>") == before


def test_padding_and_eos_are_the_tokenizers_own():
    tokenizer = letters("ab", eos_token="</s>")
    assert (tokenizer.pad_id, tokenizer.eos_id, tokenizer.vocab_size) == (2, 2, 3)
    with pytest.raises(VocabularyError, match="no end-of-sequence token"):
        letters("ab").encode_batch(pa.array(["a"]), eos=True)


def test_a_fingerprint_follows_the_ids_and_not_past_calls():
    used = letters("ab", eos_token="</s>")
    used.wrapped("abab", truncation=True, max_length=2)

    assert used.fingerprint == letters("ab", eos_token="</s>").fingerprint
    assert used.fingerprint != letters("ba", eos_token="</s>").fingerprint
