from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from promptmix.examples.causal import CausalFormat
from promptmix.examples.encoded import Encoded
from promptmix.examples.shortening import shorten
from promptmix.models import LanguageModel, ModelError, ModelOptions
from promptmix.prompts.conversation import Conversation
from promptmix.vocabulary import ModelSpec

SAID = ["Hello", "Hi there", "Name a pet, please", "cat"]
TALK = Conversation(
    [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(SAID)]
)
CHOICES = ["cat", "a dog that is very small and very old"]


@pytest.fixture(scope="module")
def llama(tiny_chat):
    return AutoModelForCausalLM.from_pretrained(tiny_chat)


@pytest.fixture
def ask(llama, tiny_chat):
    def make(prompt_format="chat", change=lambda encoder: encoder, **options):
        encoder = change(CausalFormat(ModelSpec(str(tiny_chat), prompt_format)).encoder)
        return LanguageModel(llama, encoder.tokenizer, ModelOptions(**options), encoder)

    return make


@pytest.fixture
def read(llama):
    """The ids of each call of the model."""
    calls = []
    hook = llama.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: calls.append(ids[0].tolist())
    )
    yield calls
    hook.remove()


@torch.no_grad()
def whole_score(model, encoded):
    logits = model(torch.tensor(encoded.ids)[None].long()).logits[0].log_softmax(-1)
    return float(sum(logits[at - 1, encoded.ids[at]] for at in range(*encoded.answers[-1])))


class HeaderByAnswer:
    """Puts an unscored token before long answers, as a template might."""

    def __init__(self, encoder):
        self._encoder = encoder

    def __getattr__(self, name):
        return getattr(self._encoder, name)

    def encode(self, conversations):
        def changed(each):
            start, stop = each.answers[-1]
            if stop - start < 5:
                return each
            return Encoded(np.insert(each.ids, start - 1, 7), [(start + 1, stop + 1)])

        return list(map(changed, self._encoder.encode(conversations)))


@pytest.mark.parametrize("change", [lambda encoder: encoder, HeaderByAnswer])
def test_each_choice_of_a_conversation_follows_its_own_context(ask, llama, change):
    model = ask(change=change)
    encoded = model.encoder.encode([TALK.with_answer(choice) for choice in CHOICES])

    (ranked,) = model.rank([TALK], [CHOICES])

    assert ranked.scores == pytest.approx([whole_score(llama, each) for each in encoded], abs=1e-4)
    assert ranked.tokens == [len(each.answer) for each in encoded]


def test_a_context_is_read_once_and_the_shared_start_once_for_all(ask, read):
    model = ask(batch_size=1)
    talks = [
        replace(TALK, turns=[*TALK.turns[:2], *Conversation.of_pair(q, "a").turns]) for q in "xy"
    ]
    first, second = model.encoder.encode(talks)
    shared = int(np.argmax(first.ids != second.ids))
    answers = model.encoder.encode([TALK.with_answer(choice) for choice in ("x", "y")])

    model.rank(talks, [["x", "y"]] * 2)

    own = len(first.context) - shared + sum(len(each.answer) - 1 for each in answers)
    assert sum(len(row) for call in read for row in call) == shared + 2 * own


def test_all_choices_get_the_context_that_fits_the_longest(ask, llama):
    encoder = ask().encoder
    limit = len(encoder.encode([TALK.with_answer(CHOICES[0])])[0].ids)
    (short,) = shorten(encoder, [TALK.with_answer(CHOICES[1])], limit)
    encoded = encoder.encode([short.conversation.with_answer(choice) for choice in CHOICES])

    cut, whole = ask(max_input_tokens=limit).rank([TALK, TALK], [CHOICES, CHOICES[:1]])

    assert (cut.truncated, whole.truncated) == (True, False)
    assert cut.scores == pytest.approx([whole_score(llama, each) for each in encoded], abs=1e-4)


def test_choices_that_are_too_long_alone_are_cut_and_a_short_frame_is_refused(ask):
    (ranked,) = ask(max_input_tokens=30).rank(["Hi"], [["cat " * 60, "dog " * 50, "cat"]])

    assert ranked.truncated
    assert ranked.tokens[2] < min(ranked.tokens[:2]) <= max(ranked.tokens) < 30
    with pytest.raises(ModelError, match="too short"):
        ask(max_input_tokens=3)


@pytest.mark.parametrize(("prompt_format", "text"), [("chat", "cat\ndog"), ("completion", "cat")])
def test_generation_goes_from_the_trained_context_to_the_end_of_the_turn(
    ask, llama, read, prompt_format, text
):
    model = ask(prompt_format)
    script = iter([*model.tokenizer.encode("cat\ndog"), *model.encoder.end_ids])

    def say(_module, _inputs, logits):
        logits[..., next(script)] += 100

    with llama.lm_head.register_forward_hook(say):
        (answer,) = model.generate([TALK])

    assert (answer.text, answer.unfinished, answer.truncated) == (text, False, False)
    assert read[0] == [model.encoder.encode([TALK])[0].context.tolist()]
