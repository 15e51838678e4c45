import functools
import string

import pytest

from promptmix.models.backend import ModelOptions, Query, Stop
from promptmix.vocabulary import HuggingFaceTokenizer

SPECIAL = ["<pad>", "</s>", "<s>", "<unk>"]
LETTERS = [*string.ascii_lowercase, "▁", "\n"]
SHARED = {"vocab_size": 32, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 3}
BART = {
    "d_model": 16,
    "max_position_embeddings": 64,
    "init_std": 0.5,
    "decoder_start_token_id": 1,
    **{
        f"{side}_{name}": value
        for side in ("encoder", "decoder")
        for name, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 16}.items()
    },
}
CAUSAL = {"hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.5}
GPT = {**CAUSAL, "num_attention_heads": 2, "max_position_embeddings": 64}
LLAMA = {**GPT, "intermediate_size": 16, "num_key_value_heads": 1}
FLAN = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
# Each with its type, its settings and what its tokenizer puts around a text.
FAMILIES = {
    "t5": ("t5", {**T5, "decoder_start_token_id": 0}, "$A </s>"),
    "flan": ("t5", {**T5, **FLAN, "decoder_start_token_id": 0}, "$A </s>"),
    "mt5": ("mt5", T5, "$A </s>"),
    "bart": ("bart", BART, "<s> $A </s>"),
    "gpt2": ("gpt2", GPT, "$A"),
    "llama": ("llama", LLAMA, "<s> $A"),
    "sliding": ("mistral", {**LLAMA, "sliding_window": 6}, "<s> $A"),
    "alibi": ("bloom", {**CAUSAL, "n_head": 2}, "$A"),
    "recurrent": ("mamba", CAUSAL, "$A"),
    "cacheless": ("openai-gpt", GPT, "$A"),
}


@pytest.fixture(scope="session")
def tiny():
    """Makes a family's model, with random weights, and a tokenizer of one token a character."""
    import tokenizers
    import torch
    import transformers

    @functools.cache
    def make(family):
        kind, settings, template = FAMILIES[family]
        vocabulary = {token: number for number, token in enumerate(SPECIAL + LETTERS)}
        backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>"))
        backend.normalizer = tokenizers.normalizers.Replace(" ", "▁")
        backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="never")
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            single=template, special_tokens=[("</s>", 1), ("<s>", 2)]
        )
        names = dict(
            zip(("pad_token", "eos_token", "bos_token", "unk_token"), SPECIAL, strict=True)
        )
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)
        config = transformers.AutoConfig.for_model(kind, **SHARED, **settings)
        auto = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
        torch.manual_seed(0)
        return getattr(transformers, auto).from_config(config).eval(), tokenizer

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield make
    torch.set_num_threads(threads)


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


class Texts:
    """Asks a backend about texts, with the ids that its tokenizer gives them."""

    def __init__(self, backend, new_tokens=8):
        self.backend, self.model, self._new_tokens = backend, backend.model, new_tokens

    def context(self, text):
        tokenizer = self.backend.tokenizer
        return (*tokenizer.special.before_input, *tokenizer.encode(text))

    def choice(self, text):
        return (*self.backend.tokenizer.encode(text), self.backend.tokenizer.eos_id)

    def rank(self, inputs, choices, advance=lambda count: None):
        encoded = [tuple(map(self.choice, own)) for own in choices]
        pairs = zip(inputs, encoded, strict=True)
        queries = [Query(self.context(text), max(map(len, own)), own) for text, own in pairs]
        return self.backend.score(queries, advance)

    def generate(self, inputs, line_feed=False):
        queries = [Query(self.context(text), self._new_tokens) for text in inputs]
        return self.backend.generate(queries, Stop(line_feed=line_feed), lambda count: None)


@pytest.fixture
def texts():
    return Texts


@pytest.fixture
def wrap(tiny):
    """A family's model, or another `model` with that family's tokenizer."""
    from promptmix.models.torch_backend import TorchBackend

    def make(family, model=None, new_tokens=8, **options):
        own, tokenizer = tiny(family)
        wrapped = HuggingFaceTokenizer(tokenizer)
        return Texts(TorchBackend(model or own, wrapped, ModelOptions(**options)), new_tokens)

    return make


@pytest.fixture
def save(tiny, tmp_path):
    def write(family):
        for part in tiny(family):
            part.save_pretrained(tmp_path / family)
        return tmp_path / family

    return write
