"""A long input loses its demonstrations, then the end of its longest fields, and nothing else."""

import json
import random
import re
from dataclasses import replace

import jinja2
import numpy as np
import pytest
import sentencepiece

import promptmix
from promptmix.examples.lazy import LazySplit
from promptmix.speech.markers import PLACEHOLDER_ID, PLACEHOLDER_LENGTH
from promptmix.system.errors import UsageError

from .chat_models import write_model

ASK = (
    "Read: {{ passage }}\nLines: {{ lines | join(' ') }}\nAlso: {{ more.note }}\n"
    "Question: {{ question }}\nAnswer yes or no:"
)
TEMPLATE = {
    "name": "ask",
    "jinja": ASK + " ||| {{ answer_choices[label] }}",
    "answer_choices": "no ||| yes",
}
WORDS = ["the", "cat", "sat", "on", "a", "dog", "What", "is", "Paris,", "assistant", "12"]


def words(rng, count):
    return " ".join(rng.choices(WORDS, k=count))


def draw_rows(seed, count=25):
    rng = random.Random(seed)
    return [
        {
            "passage": words(rng, rng.choice([2, 40, 150])),
            "lines": [words(rng, 2) for _ in range(rng.choice([1, 3, 30]))],
            "more": {"note": words(rng, rng.choice([1, 60])), "unprinted": words(rng, 200)},
            "question": words(rng, rng.choice([3, 12])),
            "label": rng.randrange(2),
        }
        for _ in range(count)
    ]


def within(value, allowance):
    if isinstance(value, dict):
        return {key: within(item, allowance) for key, item in value.items()}
    if isinstance(value, list):
        kept = list(value)
        while len(value) > 16 and len(kept) > 1 and len(" ".join(kept)) + 1 > allowance:
            kept.pop()
        return [within(item, allowance) for item in kept]
    if not isinstance(value, str) or len(value) <= 32:
        return value
    kept = value.split(" ")
    while len(kept) > 1 and len(" ".join(kept)) > allowance:
        kept.pop()
    return " ".join(kept)


def versions(row, shown):
    """Every version of an input, from the longest to the shortest."""
    render = jinja2.Template(ASK).render
    for count in range(len(shown), 0, -1):
        yield shown[:count], render(row)
    last = None
    for allowance in range(max(len(row["passage"]), 400), -1, -1):
        printed = row | {"more": {"note": row["more"]["note"]}}
        if last != (last := within(printed, allowance)):
            yield [], render(last)


def slow_encoders(prompt_format, model, vocabulary):
    """Gives the ids of demonstrations, an input and an answer: those before it, and all."""
    if prompt_format == "seq2seq":
        encode = sentencepiece.SentencePieceProcessor(str(vocabulary)).encode
    else:
        from tokenizers import Tokenizer

        rust = Tokenizer.from_file(f"{model}/tokenizer.json")

        def encode(text):
            return rust.encode(text).ids

    def ids(shown, text, answer, few_shot):
        if prompt_format == "chat":
            turns = "".join(
                f"<|im_start|>user\n{asked}<|im_end|>\n<|im_start|>assistant\n{said}<|im_end|>\n"
                for asked, said in [*shown, (text, answer)]
            )
            return encode(turns.removesuffix(f"{answer}<|im_end|>\n")), encode(turns)
        joined = "\n\n".join([*map("\n".join, shown), text])
        if prompt_format == "seq2seq":
            return encode(joined), None
        start, end = (f"{joined}\n", answer) if few_shot else (joined, f" {answer}")
        return encode(start), encode(f"{start}{end}</s>")

    return ids


CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), CHATML)


@pytest.fixture
def open_split(write_experiment, model):
    def open_(rows, template=TEMPLATE, prompt_format="seq2seq", shots=0, toml=""):
        templates = {"d": [template]} if template else {}
        experiment = promptmix.load(write_experiment(None, toml, templates, {"d": rows}))
        if prompt_format != "seq2seq":
            experiment = experiment.with_model(model, prompt_format)
        task = next(task for task in experiment.tasks.values() if not task.score_eval)
        return LazySplit(replace(task, prompt=replace(task.prompt, shots=shots)), "train")

    return open_


def cut(split, **limits):
    columns = ["input_ids", "labels"] if "tokens" in limits else ["inputs", "targets"]
    table = split.of_rows(range(len(split.rows)), split.format.uncut_columns(columns)).table
    return split.cut(table, limits).to_pylist()


def cut_text(split, **limits):
    tokenizer = split.format.tokenizer
    decode = getattr(tokenizer, "decode_verbatim", tokenizer.decode)
    return [decode(each.get("inputs") or each["input_ids"]) for each in cut(split, **limits)]


@pytest.mark.parametrize("shots", [0, 3])
@pytest.mark.parametrize(
    ("prompt_format", "side"),
    [
        ("seq2seq", "inputs"),
        ("completion", "inputs"),
        ("completion", "tokens"),
        ("chat", "inputs"),
        ("chat", "tokens"),
    ],
)
def test_the_cut_is_the_longest_version_that_fits(
    open_split, model, sample_vocabulary, prompt_format, side, shots
):
    seed = f"{prompt_format} {side} {shots}"
    rows, rng = draw_rows(seed), random.Random(seed)
    split = open_split(rows, prompt_format=prompt_format, shots=shots)
    slow_ids = slow_encoders(prompt_format, model, sample_vocabulary)
    limits = [rng.choice([150, 200, 300, 700]) + rng.randrange(20) for _ in rows]
    examples = cut(split, **{side: np.array(limits)})
    wholes = split.conversations(range(len(rows)))
    for row, whole, limit, example in zip(rows, wholes, limits, examples, strict=True):
        answer = ["no", "yes"][row["label"]]
        each = versions(row, whole.demonstrations or [])
        encoded = (slow_ids(*version, answer, shots)[side == "tokens"] for version in each)
        tries, expected = next((n, ids) for n, ids in enumerate(encoded) if len(ids) <= limit)
        assert example["inputs" if side == "inputs" else "input_ids"] == expected
        assert (example["truncated_inputs"] or example.get("dropped_demonstrations", False)) == (
            tries > 0
        )
    assert sum(example["truncated_inputs"] for example in examples) >= 5


@pytest.mark.parametrize("prompt_format", ["seq2seq", "chat"])
def test_batches_are_cut_alike_with_a_store_and_as_twins(
    write_experiment, model, cli, prompt_format
):
    sheet = write_experiment(None, "", {"d": [TEMPLATE]}, {"d": draw_rows(1, 8)})
    is_chat = prompt_format == "chat"
    experiment = promptmix.load(sheet).with_model(model if is_chat else "")
    lengths = {"tokens": 160} if is_chat else {"inputs": 160, "targets": 8}
    tokenizer = LazySplit(experiment.tasks["d_ask"], "train").format.tokenizer

    def read(name):
        stream = promptmix.batches(name, experiment, batch_size=16, lengths=lengths, pack=False)
        rows = next(stream)["input_ids" if is_chat else "encoder_input_tokens"]
        assert stream.counts.truncated_inputs > 8
        return rows.tolist()

    lazy = read("d_ask"), read("d_ask_score_eval")
    assert all("yes or no" in tokenizer.decode(row) for rows in lazy for row in rows)
    assert cli("prepare", "d_ask", "-e", sheet, *("--model", model) * is_chat).status == 0
    assert (read("d_ask"), read("d_ask_score_eval")) == lazy


def test_the_old_setting_cuts_the_end(open_split):
    split = open_split(draw_rows(2), toml='cut = "end"')
    assert [each["inputs"] for each in cut(split, inputs=90)] == [
        each["inputs"][:90] for each in cut(split)
    ]


def test_a_fitted_input_keeps_its_question_when_the_answer_needs_room(open_split):
    toml = 'cut = "end"\nfit = "sentences"\ninputs_length = 100'
    template = plain("{{ text }} What is it? ||| a dog")
    split = open_split([{"text": "the cat sat. " * 99}], template, "chat", toml=toml)
    [text] = cut_text(split, tokens=80)
    assert "the cat sat." in text and "What is it?<|im_end|>" in text


def test_input_eos_survives_the_cut(write_experiment):
    experiment = promptmix.load(write_experiment(None, "", {"d": [TEMPLATE]}, {"d": draw_rows(3)}))
    bare, ended = (
        LazySplit(experiment.with_changes(input_eos=flag).tasks["d_ask"], "train")
        for flag in (False, True)
    )
    assert bare.fingerprint == ended.fingerprint
    assert [each["inputs"] for each in cut(ended, inputs=150)] == [
        [*each["inputs"], 1] for each in cut(bare, inputs=149)
    ]


@pytest.mark.parametrize("setting", ["", "input_eos = false", "input_eos = true"])
def test_batches_end_inputs_with_eos_only_if_the_file_says_so(write_experiment, setting):
    sheet = write_experiment(None, setting, {"d": [TEMPLATE]}, {"d": draw_rows(3)})
    options = {"batch_size": 16, "lengths": {"inputs": 300, "targets": 8}, "pack": False}
    stream = promptmix.batches("d_ask", sheet, **options)
    ends = {row[row > 0][-1] == 1 for row in next(stream)["encoder_input_tokens"]}
    assert ends == {"true" in setting} and stream.counts.truncated_inputs
    if "true" in setting:
        bare = promptmix.batches("d_ask", replace(promptmix.load(sheet), input_eos=None), **options)
        with pytest.raises(promptmix.PromptmixError, match="input_eos was True"):
            bare.load_state_dict(stream.state_dict())


def plain(jinja):
    return {"name": "plain", "jinja": jinja}


def test_text_without_spaces_and_separators_in_the_data_are_cut_cleanly(open_split):
    rows = [{"text": "猫" * 500}, {"text": "|||" * 500}]
    split = open_split(rows, plain("A {{ text }} B ||| x"), "completion")
    for limit in range(110, 130):
        first, second = cut_text(split, tokens=limit)
        assert re.fullmatch("A 猫{32,} B x</s>", first)
        assert re.fullmatch(r"A \|{100,} B x</s>", second)


@pytest.mark.parametrize("side", ["inputs", "tokens"])
def test_an_input_whose_fields_cannot_be_cut_loses_its_middle(open_split, side):
    # A shorter text would change the draw, and with it the target.
    jinja = "What {{ text }}{% set word = text.split() | choice %} Paris? ||| {{ word }}"
    split = open_split([{"text": "cat dog " * 200}], plain(jinja), "completion")
    [text] = cut_text(split, **{side: 60})
    assert text.startswith("What cat") and "dog  Paris?" in text
    assert cut(split, **{side: 60})[0]["truncated_inputs"]


def test_an_answer_is_never_cut_and_no_question_makes_room_for_a_long_one(open_split):
    pairs = [("the cat sat", 300), ("cat " * 300, 55), ("cat " * 300, 40)]
    rows = [{"text": text, "answer": "dog " * count} for text, count in pairs]
    split = open_split(rows, plain("What is {{ text }}? Say: ||| {{ answer }}"), "chat")
    *skipped, kept = cut_text(split, tokens=100)
    assert skipped == ["", ""] and "cat cat? Say:" in kept and kept.count("dog") == 40
    flags = [(e["truncated_inputs"], e["too_long"]) for e in cut(split, tokens=100)]
    assert flags == [(False, True), (False, True), (True, False)]


def test_ready_made_tasks_keep_their_words(open_split):
    def shaped(shape, row, limit=150):
        split = open_split([row], None, "completion", toml=f'[datasets.d]\nshape = "{shape}"')
        return cut_text(split, inputs=limit)[0]

    long = "cat " * 300
    alpaca = shaped("alpaca", {"instruction": long, "input": "What is 12?", "output": "a"})
    assert alpaca.startswith("cat cat") and alpaca.endswith("What is 12?")
    turns = [("user", long), ("assistant", "no"), ("user", "Paris?"), ("assistant", "yes")]
    messages = [{"role": role, "content": text} for role, text in turns]
    assert shaped("messages", {"messages": messages}) == "Paris?"
    shown = [{"input": text, "output": "no"} for text in ("dog", long)]
    row = {"Definition": "Say.", "Positive Examples": shown, "input": long, "output": ["a"]}
    instance = shaped("natural-instructions", row)
    assert instance.startswith("Definition: Say.") and instance.endswith("cat cat.\nOutput:")


def test_speech_keeps_its_clip_and_its_words(write_speech, tmp_path):
    template = plain("{{ note }} <SpeechHere> What is it? ||| {{ transcript }}")
    sheet = write_speech(templates=[template])
    entries = json.loads((tmp_path / "tones.json").read_text())
    (tmp_path / "tones.json").write_text(json.dumps([e | {"note": "a " * 300} for e in entries]))
    split = LazySplit(promptmix.load(sheet).tasks["tones_plain"], "train")
    encode = split.format.tokenizer.encode
    after = [PLACEHOLDER_ID] * PLACEHOLDER_LENGTH + encode("What is it?")
    for example in cut(split, inputs=len(after) + 7):
        assert example["inputs"] == encode("a " * 7) + after


def test_multirc_keeps_its_questions(real, t5):
    experiment = real("d4")
    task = experiment.tasks["super_glue_multirc_grading"]
    task = replace(task, prompt=replace(task.prompt, cuts_end=False, field_limit=0))
    split = LazySplit(task, "validation")
    whole = split.of_rows(range(1000), ["row", "inputs"]).table
    examples = split.cut(whole, {"inputs": 256}).to_pylist()
    assert sum(each["truncated_inputs"] for each in examples) > 700
    for each, ids in zip(examples, whole["inputs"].to_pylist(), strict=True):
        assert len(each["inputs"]) <= 256 and each["inputs"][-20:] == ids[-20:]


@pytest.mark.parametrize("prompt_format", ["seq2seq", "chat"])
def test_show_gives_the_cut_of_training(write_experiment, model, cli, prompt_format):
    sheet = write_experiment(None, "", {"d": [TEMPLATE]}, {"d": draw_rows(4, 3)})
    is_chat = prompt_format == "chat"
    name, length = (model, "length") if is_chat else ("", "inputs_length")
    shown = promptmix.show("d_ask", sheet, model=name, **{length: 130})
    flags = ("-e", sheet, "--model", name, f"--{length.replace('_', '-')}", 130)
    assert cli("show", "d_ask", *flags, "--json").json == shown.to_json()
    assert "Shortened to fit the length: inputs" in cli("show", "d_ask", *flags).out
    frame = shown.to_pandas()
    assert frame.lost.tolist() == [[], ["inputs"], []] and 120 < frame.inputs_tokens[1] <= 130
    assert frame.inputs.str.contains("Answer yes or no").all()
    assert not promptmix.show("d_ask", sheet, model=name).to_pandas().lost.any()
    with pytest.raises(UsageError, match=f"no effect in the format {prompt_format}. Use {length}="):
        promptmix.show("d_ask", sheet, model=name, inputs_length=9, length=9)
