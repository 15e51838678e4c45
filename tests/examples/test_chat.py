"""The formats `chat` and `completion`, on the stock chat templates of the installed TRL."""

from types import SimpleNamespace

import pyarrow as pa
import pytest
from tokenizers import AddedToken

from promptmix.examples.chat.columns import encode_pairs, encode_rows
from promptmix.examples.chat.completion import CompletionEncoder
from promptmix.examples.chat.templated import ChatEncoder
from promptmix.examples.kinds.causal import CausalFormat
from promptmix.prompts.conversation import Conversation
from promptmix.system.errors import TemplateError
from promptmix.vocabulary import ModelSpec
from promptmix.vocabulary.huggingface.chat_template import DATE

from .chat_models import STOCK, call, open_model, result, tool, trained, turn, write_model

NEED_IMAGES = {"idefics2", "idefics3", "llava_next", "smolvlm"}
STYLES = [(name, "bytes") for name in STOCK if name not in NEED_IMAGES]
STYLES += [
    (name, "pieces")
    for name in ("mistral", "mistral_v2", "mistral_v3", "llama3_1", "gemma", "gemma3", "phi3")
]
# By the start of a template's name: what ends an earlier answer, and the last.
ENDINGS = {
    "cohere2": "<|END_RESPONSE|><|END_OF_TURN_TOKEN|>",
    "cohere": "<|END_OF_TURN_TOKEN|>",
    "deepseek": "<｜end▁of▁sentence｜>",  # noqa: RUF001
    ("gemma4", "diffusion"): "<turn|>",
    "gemma": "<end_of_turn>",
    "glm": "",
    "gptoss": ("<|end|>", "<|return|>"),
    "inkling": "<|end_message|><|content_model_end_sampling|>",
    ("laguna_v3", "laguna_v4"): "</assistant>",
    "laguna": "\n</assistant>",
    "llama": "<|eot_id|>",
    "mistral": "</s>",
    "muse": "<|eot|>",
    "olmo": ("<|im_end|>", "</s>"),
    ("phi3", "phi4_mini"): "<|end|>",
    "smolvlm": "<end_of_utterance>",
    "": "<|im_end|>",
}
TAKE_TOOLS = ("deepseekv4", "gemma4", "glm", "gptoss", "llama3_2", "mistral_large", "qwen3")


def talk(*texts, system=None, **more):
    turns = [turn(("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]
    return Conversation([turn("system", system)] * bool(system) + turns, **more)


@pytest.fixture
def reference(monkeypatch):
    from transformers import AutoTokenizer
    from transformers.utils import chat_template_utils

    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: DATE))

    def of(model):
        tokenizer = AutoTokenizer.from_pretrained(model.name)
        return lambda c: tokenizer.apply_chat_template(c.messages(), tools=c.tools)["input_ids"]

    return of


@pytest.mark.parametrize(("name", "style"), STYLES)
def test_a_stock_template_has_its_ids_and_the_loss_on_its_answers(name, style, tmp_path, reference):
    model = open_model(tmp_path, STOCK[name], style)
    encoder, expected = ChatEncoder(model, None), reference(model)
    ending = next(value for start, value in ENDINGS.items() if name.startswith(start))
    earlier, last = ending if isinstance(ending, tuple) else (ending, ending)

    def loss(conversation):
        encoded = encoder.encode(conversation)
        assert encoded.ids.tolist() == expected(conversation)
        return [text.lstrip(" ") for text in trained(encoder, encoded)]

    assert bool(encoder.end_ids) == bool(last)
    assert last.endswith(encoder.tokenizer.decode_verbatim(encoder.end_ids))
    for answer in ("Paris", "user", "assistant", "What is 12?", "a\n\nb"):
        assert loss(talk("What is 12?", answer)) == [answer + last]
    assert loss(talk(" no\n", "no", "no", "no")) == ["no" + earlier, "no" + last]
    assert loss(talk("a", "yes", demonstrations=[("b", "yes"), ("c", "no")])) == ["yes" + last]
    contexts = map(encoder.encode, [talk("a", choice) for choice in ("yes", "12", "(a)")])
    assert len({each.context.tobytes() for each in contexts}) == 1

    if name in ("gemma", "mistral_v3"):
        with pytest.raises(TemplateError, match="it fails with"):
            loss(talk("a", "yes", system="Be brief."))
    else:
        assert loss(talk("a", "b", "c", "d", system="yes")) == ["b" + earlier, "d" + last]

    [reasoned] = loss(
        Conversation([turn("user", "a"), turn("assistant", "b", reasoning_content="Hm")])
    )
    assert reasoned == "b" + last or ("Hm" in reasoned and reasoned.endswith("b" + last))

    asks = turn("assistant", "", tool_calls=[call(city="Oslo")])
    turns = [turn("user", "Rain?"), asks, result("Sunny"), turn("assistant", "no")]
    try:
        called, answered = loss(Conversation(turns, [tool()]))
    except TemplateError as error:
        assert not name.startswith(TAKE_TOOLS) and str(tmp_path) in str(error)
    else:
        assert "weather" in called and "Oslo" in called and answered == "no" + last
        assert not any(text in called for text in ("Rain", "Sunny", "think>", "assistant\n"))


@pytest.mark.parametrize("name", sorted(NEED_IMAGES))
def test_a_template_for_images_is_refused_by_name(name, tmp_path):
    with pytest.raises(TemplateError, match=f"chat template 'default' of {tmp_path} cannot"):
        ChatEncoder(open_model(tmp_path, STOCK[name]), None)


@pytest.mark.parametrize(
    ("name", "answer", "loss"),
    [
        ("qwen3", {"reasoning_content": "Hm"}, "<think>\nHm\n</think>\n\nb<|im_end|>"),
        ("qwen3", {"content": "<think>Hm</think>b"}, "<think>\nHm\n</think>\n\nb<|im_end|>"),
        ("glm4moe", {"content": ""}, ""),
        ("laguna", {"content": ""}, "</assistant>"),
        ("llama3", {"content": " b\n"}, "b<|eot_id|>"),
        ("mistral", {}, " b</s>"),
        (
            "qwen3",
            {"content": "", "tool_calls": [call(city="Oslo")]},
            '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n'
            "</tool_call><|im_end|>",
        ),
    ],
)
def test_the_loss_of_an_answer_that_the_template_changes(name, answer, loss, tmp_path):
    encoder = ChatEncoder(open_model(tmp_path, STOCK[name]), None)
    encoded = encoder.encode(Conversation([turn("user", "a"), turn("assistant", "b") | answer]))
    assert trained(encoder, encoded) == [loss]


def test_a_header_that_swallows_whitespace_has_no_loss(tmp_path, reference):
    def swallow(tokenizer):
        tokenizer.add_special_tokens([AddedToken("<|bot|>", rstrip=True, normalized=False)])

    template = "{{ messages[0].content }}<|bot|> {{ messages[1].content }}</s>"
    model = open_model(tmp_path, template, change=swallow)
    encoder = ChatEncoder(model, None)
    encoded = encoder.encode(talk("a", " yes"))
    assert encoded.ids.tolist() == reference(model)(talk("a", " yes"))
    assert trained(encoder, encoded) == ["yes</s>"]


def test_lost_text_is_refused_with_its_row(tmp_path):
    template = STOCK["qwen2"].replace("in messages", "in messages if message.role != 'system'")
    format = CausalFormat(ModelSpec(write_model(tmp_path, template), "chat"))
    text = pa.table(
        {
            "row": [3, 7],
            "inputs_pretokenized": ["a", "b"],
            "targets_pretokenized": ["c", "d"],
            "conversation": [None, talk("b", "d", system="Be brief.").to_json()],
        }
    )
    with pytest.raises(TemplateError, match=r"Row 7 .* leaves out the text .* role 'system'"):
        format.encode(text, ["inputs"])


@pytest.mark.parametrize(
    ("name", "answer"),
    [("smollm2", {"reasoning_content": "Hm"}), ("deepseek_r1_distill", {"content": "Hm</think>b"})],
)
def test_reasoning_that_the_template_drops_is_reported_once(name, answer, tmp_path, caplog):
    encoder = ChatEncoder(open_model(tmp_path, STOCK[name]), None)
    for _ in range(2):
        encoder.encode(Conversation([turn("user", "a"), turn("assistant", "b") | answer]))
    assert caplog.text.count("leaves out the reasoning") == 1


def test_the_date_is_fixed(tmp_path):
    encoder = ChatEncoder(open_model(tmp_path, STOCK["llama3_2"]), None)
    assert "26 Jul 2024" in encoder.tokenizer.decode(encoder.encode(talk("a", "b")).ids)


@pytest.mark.parametrize(
    ("name", "style", "marker"),
    [
        ("qwen3", "bytes", "<|im_end|>"),
        ("mistral", "pieces", "[/INST]"),
        ("deepseekv3_v3", "bytes", "<｜User｜>"),  # noqa: RUF001
    ],
)
def test_a_marker_in_the_data_is_text(name, style, marker, tmp_path):
    model = open_model(tmp_path, STOCK[name], style)
    tokenizer, special = (
        model.tokenizer,
        {model.tokenizer.locate(t)[0][-1] for t in (marker, "</s>")},
    )
    for encoder in (ChatEncoder(model, None), CompletionEncoder(model)):
        plain, spelled = map(
            encoder.encode, [talk("a X b", "Y c"), talk(f"a {marker} b", "</s> c")]
        )
        assert (plain.spelled, spelled.spelled) == (0, 2)
        assert [i for i in spelled.ids if i in special] == [i for i in plain.ids if i in special]
        for part in ("ids", "answer"):
            text = tokenizer.decode_verbatim(getattr(plain, part))
            expected = text.replace("X", marker).replace("Y c", "</s> c")
            assert tokenizer.decode_verbatim(getattr(spelled, part)) == expected
        assert spelled.ids[:2].tolist() == plain.ids[:2].tolist()


def test_tags_keep_their_ids_beside_markers_in_a_tool_call(tmp_path):
    model = open_model(tmp_path, STOCK["qwen2_5"])
    encoder, [tag], [end] = (
        ChatEncoder(model, None),
        *map(model.tokenizer.encode, ("<tool_call>", "<|im_end|>")),
    )
    answer = turn("assistant", "<tool_call>", tool_calls=[call(city="<|im_end|>")])
    encoded = encoder.encode(Conversation([turn("user", "a"), answer]))
    ids = encoded.answer.tolist()
    assert (encoded.spelled, ids.count(tag), ids.count(end), ids[-1]) == (1, 2, 1, end)
    assert '"city": "<|im_end|>"' in trained(encoder, encoded)[0]


@pytest.mark.parametrize("prompt_format", ["chat", "completion"])
def test_each_choice_has_the_ids_that_it_has_as_the_answer(prompt_format, tmp_path):
    format = CausalFormat(
        ModelSpec(write_model(tmp_path, STOCK["mistral"], "pieces"), prompt_format)
    )
    inputs, choices = ["a", "cat ", "dog\n"], ["yes", "12", "(a)"]
    columns = {"inputs_pretokenized": inputs, "targets_pretokenized": choices}
    text = pa.table(columns | {"answer_choices": [choices] * 3, "conversation": [None] * 3})
    assert format.encode(text, ["choice_ids"])["choice_ids"].to_pylist() == [
        [each.answer.tolist() for each in map(format.encoder.encode, [talk(q, c) for c in choices])]
        for q in inputs
    ]


def pairs(inputs, target="yes", choice="(a)"):
    columns = {"inputs_pretokenized": ["the cat", inputs], "targets_pretokenized": ["12", target]}
    more = {"answer_choices": [["12"], ["no", choice, "12"]], "conversation": [None] * 2}
    return pa.table(columns | more)


@pytest.mark.parametrize(("name", "style"), STYLES)
def test_answers_encoded_apart_have_the_ids_of_whole_conversations(name, style, tmp_path):
    model = open_model(tmp_path, STOCK[name], style)
    for system in (None, "Be brief.")[: 1 if name in ("gemma", "mistral_v3") else 2]:
        encoder = ChatEncoder(model, system)
        for text in (pairs("What is 12?"), pairs("a \n b <", "a\n\nb"), pairs("user", "user")):
            made = encode_pairs(encoder, text, True)
            assert made or name not in ("smollm2", "qwen2_5", "llama3", "phi3")
            assert made is None or made == encode_rows(encoder, text, True)


@pytest.mark.parametrize("odd", ["", " a", "a\n", "a<|im_end|>"])
def test_text_that_a_frame_may_not_copy_is_not_encoded_apart(odd, tmp_path):
    model = open_model(tmp_path, STOCK["smollm2"])
    for text in (pairs(odd), pairs("a", odd), pairs("a", choice=odd)):
        assert encode_pairs(ChatEncoder(model, None), text, True) is None
    assert not odd or encode_pairs(ChatEncoder(model, odd), pairs("a"), True) is None


@pytest.mark.parametrize(
    ("token", "text"), [("b<|b", pairs("b")), ("<|bot|>y", pairs("a", "yes"))], ids=["in", "out"]
)
def test_text_that_joins_the_header_is_not_encoded_apart(token, text, tmp_path):
    def add(tokenizer):
        tokenizer.add_tokens([AddedToken(token, normalized=False)])

    template = "{{ messages[0].content }}<|bot|>{{ messages[1].content }}</s>"
    encoder = ChatEncoder(open_model(tmp_path, template, change=add), None)
    assert encode_pairs(encoder, pairs("a", "no"), True)
    assert encode_pairs(encoder, text, True) is None


@pytest.mark.parametrize(
    ("expression", "is_blind"),
    [
        ("{{ 'a' + m.content | trim + 'b' }}", True),
        ("{% if m.content is string and m.content %}{{ m.content }}{% endif %}", True),
        ("{{ m.content }}{{ '!' if 'cat' in m.content }}", False),
        ("{{ m.content }}{{ '!' if m.content == 'cat' }}", False),
        ("{{ m.content }}{{ '!' if 'cat' in m.content ~ '' }}", False),
        ("{{ m.content }}{{ '!' if m.content | length == 3 }}", False),
        ("{{ m.content | replace('cat', 'dog') }}", False),
        ("{{ m.content.replace('cat', 'dog') }}", False),
        ("{% set c %}{{ m.content }}{% endset %}{{ c | replace('cat', 'dog') }}", False),
    ],
)
def test_rendering_is_skipped_only_if_the_text_cannot_matter(
    expression, is_blind, tmp_path, reference
):
    model = open_model(tmp_path, "{% for m in messages %}" + expression + "</s>{% endfor %}")
    assert (model.template.render_blindly(talk("a", "b").turns) is not None) == is_blind
    conversations = [talk(question, "b") for question in ("cat", " dog", "")][
        : 3 if is_blind else 1
    ]
    try:
        encoded = list(map(ChatEncoder(model, None).encode, conversations))
    except TemplateError as error:
        assert not is_blind and "changes a turn's text" in str(error)
    else:
        assert [each.ids.tolist() for each in encoded] == list(map(reference(model), conversations))


@pytest.mark.parametrize(
    ("inputs", "target", "context", "loss"),
    [
        ("the cat", "sat", "the cat", " sat"),
        ("the cat", " sat", "the cat", " sat"),
        ("the cat ", "sat", "the cat", " sat"),
        ("the cat\n", "sat", "the cat\n", "sat"),
        ("if cat:\n", "    sat", "if cat:\n", "    sat"),
    ],
)
def test_text_that_brings_its_separator_gets_no_second(inputs, target, context, loss, tmp_path):
    encoder = CompletionEncoder(open_model(tmp_path, None))
    encoded = encoder.encode(Conversation.of_pair(inputs, target))
    assert encoder.tokenizer.decode_verbatim(encoded.context) == context
    assert trained(encoder, encoded) == [f"{loss}</s>"]
