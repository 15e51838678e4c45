"""Saves states of streams of conversations, which are model-written. Run it with a release:

python tests/promises/write_chat_states.py tests/promises/stored/VERSION
"""

import json
import os
import sys
import tempfile
from itertools import islice, product
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

import promptmix

TEMPLATE = (
    "{% for t in messages %}<s>{{ t.role }}:{{ t.content }}</s>{% endfor %}"
    "{{ '<s>assistant:' if add_generation_prompt }}"
)
CASES = list(product(("plain", "reasoned", "odd"), ("chat", "completion"), (None, 2)))


def write_experiments():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({text: n for n, text in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    Path("model").mkdir()
    tokenizer.save("model/tokenizer.json")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    Path("model/tokenizer_config.json").write_text(
        json.dumps(settings | {"chat_template": TEMPLATE})
    )
    Path("model/config.json").write_text('{"model_type": "llama"}')
    for name in ("plain", "reasoned", "odd"):
        more, lines = {"reasoning_content": "Hm."} if name == "reasoned" else {}, []
        for n in range(12):
            asked, answer = {"role": "user", "content": f"{n}?"}, {"role": "assistant", **more}
            turns = [asked, answer | {"content": "So."}] * (1 + n % 2)
            lines.append(json.dumps({"messages": [asked] * (name == "odd" and n < 3) + turns}))
        Path(f"{name}.jsonl").write_text("\n".join(lines))
        Path(f"{name}.csv").write_text(f"dataset,groups,source\nd,train,{name}.jsonl\n")
        Path(f"{name}.toml").write_text('[datasets.d]\nshape = "messages"\n')


def open_stream(name, prompt_format, epochs):
    options = {"model": "model", "prompt_format": prompt_format, "epochs": epochs}
    return promptmix.stream("train", f"{name}.csv", **options)


def saved(case):
    list(islice(stream := open_stream(*case), 5))
    return {"state": stream.state_dict(), "next": [each["row"] for each in islice(stream, 10)]}


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve() / "chat_states.json"
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["PROMPTMIX_HOME"] = f"{scratch}/home"
        write_experiments()
        lines = (f' "{case}": {json.dumps(saved(case))}' for case in CASES)
        target.write_text("{\n" + ",\n".join(lines) + "\n}\n")
