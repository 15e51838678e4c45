"""Folders with a small tokenizer and a chat template, and no weights."""

import functools
import json
import re
from importlib.util import find_spec
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from promptmix.examples.kinds.causal import CausalFormat
from promptmix.vocabulary import ModelSpec
from promptmix.vocabulary.huggingface.pretrained import open_pretrained

STOCK = {
    path.stem: path.read_text()
    for path in sorted(Path(find_spec("trl").origin).parent.glob("chat_templates/*.jinja"))
    if "_training" not in path.stem
}
NEED_IMAGES = {"idefics2", "idefics3", "llava_next", "smolvlm"}
_MARKER = re.compile(
    r"<\|[\w\"]+\|?>|<\w+\|>|<｜[^<>\s]+｜>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]"  # noqa: RUF001
    r"|</?(?:think|tool_call|assistant)>"
)
_TEXT = "user assistant system model the cat and a dog\n\nsat on it. What is 12? Paris, yes no (a) "


@functools.cache
def _rules(style):
    if style == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [*map(chr, range(33, 127)), "\n", "\t"]
    trainer = trainers.BpeTrainer(vocab_size=330, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([_TEXT, *_TEXT.split()] * 3, trainer)
    return tokenizer.to_str()


def write_model(folder, template, style="bytes", change=None, **config):
    tokenizer = Tokenizer.from_str(_rules(style))
    markers = sorted({"<s>", "</s>", *_MARKER.findall(template or "")})
    # As in the real ones, DeepSeek's headers and these tags are added tokens but not special.
    plain = re.compile("</?think>|</?tool_call>|<.(User|Assistant).>")
    tokenizer.add_tokens(
        [AddedToken(m, normalized=False, special=not plain.fullmatch(m)) for m in markers]
    )
    if change:
        change(tokenizer)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    settings |= {"bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", **config}))
    return str(folder)


def open_model(folder, template, *arguments, **options):
    return open_pretrained(write_model(folder, template, *arguments, **options))


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name="weather", **arguments):
    function = {"name": name, "arguments": arguments}
    return {"type": "function", "id": "abcdefghi", "function": function}


def tool(name="weather", description="Tells it."):
    properties = {"city": {"type": "string", "description": "Where."}}
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def result(content):
    return turn("tool", content, name="weather", tool_call_id="abcdefghi")


def chat_format(folder, template, *arguments, prompt_format="chat", system=None, **options):
    model = write_model(folder, template, *arguments, **options)
    return CausalFormat(ModelSpec(model, prompt_format, system))


def encode(format, conversation, limit=None):
    """The conversation's last example, cut to `limit`."""
    table = format.encoder.encode_all([conversation], limit=limit)
    table = table.append_column("targets_pretokenized", [[conversation.plain_answer()]])
    limits = {"tokens": limit} if limit else {}
    return format.cut(table, limits, lambda _: [conversation]).to_pylist()[0]


def text_of(format, example):
    return format.verbatim(example["input_ids"])


def trained(format, example):
    pieces = format.pieces(example["input_ids"], example["labels"])
    return [piece.text for piece in pieces if piece.loss]
