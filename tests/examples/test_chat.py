"""The formats `chat` and `completion`. `tests/plain/` runs the rule on all stock templates."""

import random

import pyarrow as pa
import pytest
from tokenizers import AddedToken

from promptmix.examples.chat import columns
from promptmix.examples.chat.adapting import AdaptedRule
from promptmix.examples.chat.markers import BREAK
from promptmix.examples.chat.rule import Rule
from promptmix.prompts.conversation import Conversation
from promptmix.system.errors import TemplateError
from promptmix.vocabulary.huggingface.chat_template import Chat

from ..plain.chat import draw_conversation
from .chat_models import (
    NEED_IMAGES,
    STOCK,
    call,
    chat_format,
    encode,
    result,
    text_of,
    tool,
    trained,
    turn,
)
from .test_plain_conversations import ODD, WORDS

EVERYDAY = ("smollm2", "qwen3", "llama3_1", "gptoss", "gemma3", "deepseekv3")


def talk(*texts, system=None, **more):
    turns = [turn(("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]
    return Conversation([turn("system", system)] * bool(system) + turns, **more)


def reference(format, conversation):
    tokenizer = format.pretrained.trained_tokenizer()
    return tokenizer.apply_chat_template(conversation.turns)["input_ids"]


each_template = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in EVERYDAY else pytest.mark.long)
        for name in STOCK
        if name not in NEED_IMAGES
    ],
)


def test_a_frame_writes_json_as_the_template_does(tmp_path):
    format, rng = chat_format(tmp_path, STOCK["qwen3"]), random.Random(0)
    rule = AdaptedRule(Rule(format.pretrained))
    odd = [None, True, [], {}, [[], {"a": [1, {}]}], 2**70, -0.0, 1e16, 1e15, 1e-4, 1e-5, 1 / 3]
    odd += ["".join(map(chr, range(160))), "\u2028😀", ', "a": ']
    for value in odd + [rng.uniform(-1, 1) * 10.0 ** rng.randint(-20, 20) for _ in range(100)]:
        turns = [turn("user", "a"), turn("assistant", "", tool_calls=[call(city=value)])]
        assert [format.encoder.sequence(Conversation(turns))[0]] == rule.sequences(Chat(turns))


@each_template
def test_an_abridged_conversation_gives_what_the_whole_gives(name, tmp_path, monkeypatch):
    model = chat_format(tmp_path, STOCK[name]).pretrained
    rule, rendered = AdaptedRule(Rule(model)), []

    def render(chat, prompt=False):
        rendered.append(len(chat.turns))
        return model.template.render(chat, prompt=prompt)

    def drawn(seed):
        rows = (draw_conversation(f"{name} {seed} {n}", odd_order=seed == 1) for n in range(8))
        return [t for row in rows for t in row["messages"] if seed or t["role"] != "system"]

    calling = [turn("assistant", "", tool_calls=[call(city=str(n))]) for n in range(15)]
    agent = [
        turn("user", "Go."),
        *(t for n, own in enumerate(calling) for t in (own, result(f"{n}"))),
    ]
    plain = talk(*map(str, range(120))).turns
    chats = [Chat(turns, [tool()]) for turns in (drawn(0), drawn(1), [*agent, *plain[1:4]])]
    found = [rule.sequences(chat) for chat in chats] + [rule.sequences(Chat(plain), render)]

    if name in EVERYDAY:
        assert sum(rendered) < 20 * len(plain)
    monkeypatch.setattr("promptmix.examples.chat.rule._MANY_ANSWERS", 10**9)
    assert found == [rule.sequences(chat) for chat in [*chats, Chat(plain)]]


@each_template
def test_pairs_in_arrow_get_the_ids_that_they_get_one_by_one(name, tmp_path, monkeypatch):
    rng, encoder = random.Random(name), chat_format(tmp_path, STOCK[name]).encoder

    def text():
        parts = rng.choices(WORDS, k=rng.randint(1, 2))
        parts.insert(rng.randrange(3), rng.choice(["", *ODD]) if rng.random() < 0.2 else "a")
        # Some templates refuse an answer that is all reasoning.
        return "".join(parts) + "a" * (parts[-1] == "</think>")

    rows = [
        {"inputs_pretokenized": text(), "targets_pretokenized": text(), "conversation": None}
        | {"answer_choices": [text() for _ in range(rng.randrange(3))]}
        for _ in range(120)
    ]
    table, cases = (
        pa.Table.from_pylist(rows),
        [(True, None), (False, len(encoder.encode(talk("a", "a")).context) + 20)],
    )
    found = [columns.encode_text(encoder, table, *case) for case in cases]

    if name in ("smollm2", "qwen3"):
        assert 20 < len(columns.encode_pairs(encoder, table, *cases[0])[0]) < len(rows)
    monkeypatch.setattr(columns, "encode_pairs", lambda *_: None)
    assert found == [columns.encode_text(encoder, table, *case) for case in cases]


@each_template
def test_a_frame_gives_what_rendering_gives(name, tmp_path):
    format = chat_format(tmp_path, STOCK[name])
    rule = AdaptedRule(Rule(format.pretrained))
    for seed in range(40):
        row = draw_conversation(seed, odd_order=seed % 4 == 3)
        turns, tools, kwargs = row["messages"], row["tools"], row.get("chat_template_kwargs", {})
        expected = rule.sequences(Chat(turns, tools, kwargs))
        conversation = Conversation(turns, tools, template_kwargs=kwargs)
        found = [format.encoder.sequence(conversation, part) for part in range(len(expected))]
        assert found == [(sequence, len(expected)) for sequence in expected]


@pytest.mark.parametrize(
    ("expression", "renders"),
    [
        ("{{ 'a' + m.content | trim + 'b' }}", 0),
        ("{% if m.content is string and m.content | length > 0 %}{{ m.content }}{% endif %}", 0),
        ("{{ m.content | tojson }}", 0),
        ("{{ m.content }}{{ '!' if 'cat' in m.content }}", 1),
        ("{{ m.content }}{{ '!' if m.content == 'cat' }}", 1),
        ("{{ m.content }}{{ '!' if m.content not in ['cat'] }}", 1),
        ("{{ m.content }}{{ '!' if 'cat' in m.content ~ '' }}", 1),
        ("{{ m.content | replace('cat', 'dog') }}", 1),
        ("{{ m.content.split('at')[0] }}", 1),
        ("{% set c %}{{ m.content }}{% endset %}{{ c.replace('cat', 'dog') }}", 1),
        ("{{ m.content }}{{ '!' if m.content | length == 3 }}", 2),
        ("{{ m.content }}{{ '!' if m.content[0] == 'c' }}", 2),
        ("{{ m.content }}{{ '!' if m.content < 'd' }}", 2),
        ("{{ m.content }}{% for c in m.content if c == 'c' %}!{% endfor %}", 2),
        ("{{ m.content.strip('ca') }}", 2),
        ("{{ [m.content] }}", 2),
    ],
)
def test_rendering_is_skipped_only_if_the_text_cannot_matter(
    expression, renders, tmp_path, monkeypatch
):
    format = chat_format(tmp_path, "{% for m in messages %}" + expression + "</s>{% endfor %}")
    encoder, template, rendered = format.encoder, format.pretrained.template, set()
    render = template.render

    def noting(chat, **options):
        rendered.add(chat.turns[0]["content"])
        return render(chat, **options)

    monkeypatch.setattr(template, "render", noting)
    for each in (talk("cat", "b"), talk('d"\\é', "b")):
        assert text_of(format, encode(format, each)) == format.verbatim(reference(format, each))
    assert format.encoder is encoder and len(rendered) == renders


@pytest.mark.parametrize("name", sorted(NEED_IMAGES))
def test_a_template_for_images_is_refused_by_name(name, tmp_path):
    with pytest.raises(TemplateError, match=f"chat template 'default' of {tmp_path} cannot"):
        chat_format(tmp_path, STOCK[name]).recipe()


@pytest.mark.parametrize(
    ("name", "answer", "loss"),
    [
        ("qwen3", {}, "<think>\n\n</think>\n\nb<|im_end|>"),
        ("qwen3", {"reasoning_content": "Hm"}, "<think>\nHm\n</think>\n\nb<|im_end|>"),
        ("qwen3", {"content": "<think>Hm</think>b"}, "<think>\nHm\n</think>\n\nb<|im_end|>"),
        ("qwen3_thinking_2507", {}, "\n</think>\n\nb<|im_end|>"),
        ("qwen3_5_nothink", {"reasoning_content": "Hm"}, "Hm\n</think>\n\nb<|im_end|>"),
        ("smollm2", {"reasoning_content": "Hm"}, "<think>\nHm\n</think>\n\nb<|im_end|>"),
        ("mistral_large_4", {"content": "<think>Hm</think>b"}, "[THINK]Hm[/THINK]b</s>"),
        ("glm4_7", {}, "</think>b<|user|>"),
        ("llama3", {"content": " b\n"}, "b<|eot_id|>"),
        ("phi3", {}, "b<|end|>"),
        ("mistral", {}, " b</s>"),
        (
            "smollm2",
            {"content": "", "tool_calls": [call(city="Oslo")]},
            '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n'
            "</tool_call><|im_end|>",
        ),
    ],
)
def test_the_loss_is_on_all_that_the_model_must_write(name, answer, loss, tmp_path):
    format = chat_format(tmp_path, STOCK[name])
    example = encode(format, Conversation([turn("user", "a"), turn("assistant", "b") | answer]))
    assert trained(format, example) == [loss]


def test_calls_get_the_ids_that_a_template_demands(tmp_path):
    template = (
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
        "{{ raise_exception('Nine!') if c.id | length != 9 }}{{ c.id }}{{ c.function | tojson }}"
        "{% endfor %}{{ m.tool_call_id }}</s>{% endfor %}"
    )
    format = chat_format(tmp_path, template)
    asks = turn("assistant", "", tool_calls=[call(city=c) | {"id": c} for c in "AB"])
    results = [turn("tool", f"in {c}:", tool_call_id=c) for c in "BA"]
    turns = [turn("user", "a"), asks, *results, turn("assistant", "b")]
    assert "in B:call00002</s>in A:call00001" in text_of(
        format, encode(format, Conversation(turns))
    )


def test_a_template_of_plain_words_teaches_eos(tmp_path):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    format = chat_format(tmp_path, template + "{{ 'assistant:' if add_generation_prompt }}")
    assert trained(format, encode(format, talk("a", "b"))) == [" b\n</s>"]


def test_a_header_that_swallows_whitespace_has_no_loss(tmp_path):
    def swallow(tokenizer):
        tokenizer.add_special_tokens([AddedToken("<|bot|>", rstrip=True, normalized=False)])

    template = (
        "{% for m in messages %}{{ m.content }}{{ loop.cycle('<|bot|> ', '</s>') }}{% endfor %}"
    )
    format = chat_format(tmp_path, template, change=swallow)
    example = encode(format, conversation := talk("a", "yes", "b", "no"))
    assert example["input_ids"] == reference(format, conversation)
    assert trained(format, example) == ["yes</s>", "no</s>"]


def test_a_failure_names_its_row(tmp_path):
    picky = "{{ raise_exception('No cows') if 'cow' in messages[0].content }}"
    format = chat_format(tmp_path, picky + STOCK["qwen2"])
    columns = {"inputs_pretokenized": ["a", "a cow"], "targets_pretokenized": ["c", "d"]}
    text = pa.table({"row": [3, 7], **columns, "conversation": [None, None]})
    with pytest.raises(TemplateError, match=r"Row 7 .* 'a cow'.* it fails with 'No cows'"):
        format.encode(text, ["inputs"])


def test_reasoning_that_is_switched_off_is_reported_once(tmp_path, caplog):
    format = chat_format(tmp_path, STOCK["qwen3"])
    turns = [turn("user", "a"), turn("assistant", "b", reasoning_content="Hm")]
    for _ in range(2):
        example = encode(format, Conversation(turns, template_kwargs={"enable_thinking": False}))
    assert trained(format, example) == ["b<|im_end|>"]
    assert caplog.text.count("leaves out the reasoning") == 1


def test_the_date_is_fixed(tmp_path):
    format = chat_format(tmp_path, STOCK["llama3_2"])
    assert "26 Jul 2024" in text_of(format, encode(format, talk("a", "b")))


@pytest.mark.parametrize("prompt_format", ["chat", "completion"])
@pytest.mark.parametrize(
    ("name", "style", "marker"),
    [
        ("qwen3", "bytes", "<|im_end|>"),
        ("qwen3", "bytes", BREAK),
        ("mistral", "pieces", "[/INST]"),
        ("deepseekv3_v3", "bytes", "<｜User｜>"),  # noqa: RUF001
    ],
)
def test_a_marker_in_the_data_is_text(name, style, marker, prompt_format, tmp_path):
    format = chat_format(tmp_path, STOCK[name], style, prompt_format=prompt_format)
    added = {format.tokenizer.encode(token)[-1] for token in format.pretrained.added_tokens}
    plain, spelled = (
        encode(format, talk(f"a {x} b", f"{y} c", "d", f"{y} e"))
        for x, y in (("X", "Y"), (marker, "</s>"))
    )
    assert (plain["spelled"], spelled["spelled"]) == (0, 3)
    assert [i for i in spelled["input_ids"] if i in added] == [
        i for i in plain["input_ids"] if i in added
    ]
    expected = text_of(format, plain).replace("X", marker).replace("Y", "</s>")
    assert text_of(format, spelled) == expected
    assert trained(format, spelled) == [t.replace("Y", "</s>") for t in trained(format, plain)]


def test_tags_keep_their_ids_beside_markers_in_a_tool_call(tmp_path):
    format = chat_format(tmp_path, STOCK["qwen2_5"])
    [tag], [end] = map(format.tokenizer.encode, ("<tool_call>", "<|im_end|>"))
    answer = turn("assistant", "<tool_call>", tool_calls=[call(city="<|im_end|>")])
    example = encode(format, Conversation([turn("user", "a"), answer]))
    ids = [label for label in example["labels"] if label != -100]
    assert (example["spelled"], ids.count(tag), ids.count(end), ids[-1]) == (1, 2, 1, end)
    assert '"city": "<|im_end|>"' in trained(format, example)[0]


@pytest.mark.parametrize("prompt_format", ["chat", "completion"])
@pytest.mark.parametrize(("name", "style"), [("mistral", "pieces"), ("qwen3", "bytes")])
def test_each_choice_has_the_ids_that_it_has_as_the_answer(name, style, prompt_format, tmp_path):
    format = chat_format(tmp_path, STOCK[name], style, prompt_format=prompt_format)
    inputs, choices = ["a", "cat ", "dog\n"], ["yes", "12", "(a)"]
    sides = {"inputs_pretokenized": inputs, "targets_pretokenized": choices}
    text = pa.table(sides | {"answer_choices": [choices] * 3, "conversation": [None] * 3})
    assert format.encode(text, ["choice_ids"])["choice_ids"].to_pylist() == [
        [each.answer.tolist() for each in map(format.encoder.encode, [talk(q, c) for c in choices])]
        for q in inputs
    ]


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
    format = chat_format(tmp_path, None, prompt_format="completion")
    example = encode(format, Conversation.of_pair(inputs, target))
    assert text_of(format, example) == f"{context}{loss}</s>"
    assert trained(format, example) == [f"{loss}</s>"]
