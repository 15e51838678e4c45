"""As in transformers, a template gets neither private names in a namespace nor `dict` itself."""

import pytest

import promptmix
from promptmix.system.errors import TemplateError
from promptmix.vocabulary.huggingface.chat_template import Chat, ChatTemplate

REFUSED = [
    "{{ namespace(__html__=1) is defined }}",
    "{{ namespace({'_x': 1}) is defined }}",
    "{% set space = namespace() %}{% set space.__class__ = 1 %}",
    "{{ dict.update({}, a=1) }}",
]
ALLOWED = (
    "{% set space = namespace(self=1) %}{% set space.n = dict(a=2).a + space.self %}"
    "{{ space.n }}{{ dict.fromkeys('xy') | join }}"
)


@pytest.fixture(params=["chat", "prompt"])
def render(request, write_experiment):
    def as_prompt(text):
        sheet = write_experiment(templates={"pets": [{"name": "t", "jinja": f"={text} ||| a"}]})
        return next(promptmix.stream("pets_t", sheet))["inputs_pretokenized"][1:]

    def as_chat(text):
        return ChatTemplate("model", {"default": text}, {}).render(Chat([]))

    return as_chat if request.param == "chat" else as_prompt


@pytest.mark.parametrize("text", REFUSED)
def test_a_template_cannot_reach_past_its_values(render, text):
    with pytest.raises(TemplateError, match=r"starts with _|has no attribute 'update'"):
        render(text)


def test_ordinary_uses_work(render):
    assert render(ALLOWED) == "3xy"
