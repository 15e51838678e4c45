"""From a task's rows to the saved answers, for each family of model."""

import json
import random

import pytest
import torch

import promptmix
from promptmix.models.backend import Generated
from promptmix.models.torch_backend import TorchBackend
from promptmix.system.errors import ModelError

TEMPLATES = [
    {
        "name": "pick",
        "jinja": "{{ text }} so ||| {{ answer_choices[0] }}",
        "answer_choices": "{{ choices | join('|||') }}",
    },
    {"name": "say", "jinja": "{{ text }} so ||| {{ choices[0] }}"},
]


@pytest.fixture
def answers(write_experiment, save, tmp_path):
    def evaluate(family, task, rows, toml="", **options):
        rows = [{"text": text, "choices": choices} for text, choices in rows]
        sheet = write_experiment(toml=toml, templates={"d": TEMPLATES}, rows={"d": {"test": rows}})
        out = tmp_path / f"out-{len(list(tmp_path.glob('out-*')))}"
        results = promptmix.evaluate(task, sheet, model=save(family), out=out, **options)
        assert not results.failures
        return list(map(json.loads, (out / task / "test.jsonl").read_text().splitlines()))

    return evaluate


@torch.no_grad()
def alone(model, tokenizer, text, choice, input_eos=True, end=""):
    """A choice's log-probability and length, with the tokenizer's own ids and one forward pass."""
    context = tokenizer(text).input_ids
    if model.config.is_encoder_decoder:
        target = tokenizer(text_target=choice).input_ids
        start = [model.config.decoder_start_token_id]
        inputs = {
            "input_ids": context if input_eos else context[:-1],
            "decoder_input_ids": start + target[:-1],
        }
        target = [token for token in target if token != tokenizer.bos_token_id]
    else:
        target = tokenizer(f" {choice}{end}", add_special_tokens=False).input_ids
        inputs = {"input_ids": context + target[:-1]}
    logits = model(**{name: torch.tensor([ids]) for name, ids in inputs.items()}).logits[0]
    return logits[-len(target) :].log_softmax(-1)[range(len(target)), target].sum(), len(target)


@pytest.mark.parametrize(
    ("family", "options", "expected"),
    [
        ("t5", {}, {}),
        ("t5", {"input_eos": False}, {"input_eos": False}),
        ("bart", {}, {}),
        ("gpt2", {}, {}),
        ("llama", {}, {}),
        ("llama", {"prompt_format": "completion"}, {"end": "</s>"}),
    ],
)
def test_each_choice_scores_as_it_does_alone(answers, tiny, family, options, expected):
    draw = random.Random(family)

    def words(most):
        count = draw.randint(1, most)
        return " ".join("".join(draw.choices("abc", k=draw.randint(1, 3))) for _ in range(count))

    rows = [(words(9), [words(3) for _ in range(draw.randint(2, 4))]) for _ in range(25)]
    saved = answers(family, "d_pick_score_eval", rows, **options)

    for answer, (text, choices) in zip(saved, rows, strict=True):
        scores, tokens = zip(
            *(alone(*tiny(family), f"{text} so", choice, **expected) for choice in choices),
            strict=True,
        )
        assert answer["scores"] == pytest.approx(list(map(float, scores)), abs=1e-3)
        assert (answer["tokens"], answer["truncated"]) == (list(tokens), False)


@pytest.mark.parametrize(
    ("family", "toml", "most", "kept"),
    [
        ("t5", "", 44, "abcdefghij" * 4 + " so"),
        ("bart", "", 45, "abcdefghij" * 4 + " so"),
        ("gpt2", "", 43, "abcdefghij" * 4 + " so"),
        ("llama", "", 44, "abcdefghij" * 4 + " so"),
        ("t5", 'cut = "end"', 44, "abcdefghij" * 4 + "abc"),
        ("gpt2", 'cut = "end"', 43, "abcdefghij" * 4 + " so"),
    ],
)
def test_a_long_input_keeps_the_templates_words(answers, tiny, family, toml, most, kept):
    rows = [("abcdefghij" * 20, ["yes", "no"])]
    (answer,) = answers(family, "d_pick_score_eval", rows, toml, max_input_tokens=most)

    expected = [float(alone(*tiny(family), kept, choice)[0]) for choice in rows[0][1]]
    assert answer["scores"] == pytest.approx(expected, abs=1e-3)
    assert answer["truncated"]


@pytest.mark.parametrize(("family", "tokens"), [("bart", [63, 2]), ("gpt2", [32, 2])])
def test_nothing_runs_past_the_models_positions(answers, family, tokens):
    rows = [("a" * 200, ["d" * 200, "e"]), ("b" * 57, ["f", "g"]), ("c", ["g" * 57, "h"])]
    ranked = answers(family, "d_pick_score_eval", rows)

    assert ranked[0]["tokens"] == tokens
    assert [answer["truncated"] for answer in ranked] == [True, False, False]
    assert answers(family, "d_say", rows)[0]["truncated"]


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_an_empty_choice_is_scored(answers, family):
    (answer,) = answers(family, "d_pick_score_eval", [("a", ["b", ""])], 'missing = "print"')

    assert answer["tokens"][1] == 1
    assert answer["scores"][1] < 0


def test_a_limit_that_special_tokens_fill_is_refused(answers):
    with pytest.raises(ModelError, match="Allow at least 3"):
        answers("bart", "d_say", [("a", ["b"])], max_input_tokens=2)


@pytest.mark.parametrize(("length", "room"), [(5, 256), (300, 512)])
def test_an_answer_has_room_for_the_longest_reference_whatever_the_limit(
    answers, monkeypatch, length, room
):
    def room_as_answer(self, queries, stop, advance):
        return [Generated((4,) * query.room, finished=False) for query in queries]

    monkeypatch.setattr(TorchBackend, "generate", room_as_answer)
    rows = [("a", ["b"])] * 30 + [("a", ["b" * length])]

    (answer,) = answers("t5", "d_say", rows, limit=1)
    assert (len(answer["prediction"]), answer["references"]) == (room, ["b"])


@pytest.mark.parametrize(("reference", "stops"), [("b c", True), ("b\nc", False)])
def test_a_line_feed_ends_an_answer_only_if_the_references_are_single_lines(
    answers, tiny, monkeypatch, reference, stops
):
    model, tokenizer = tiny("gpt2")
    script = iter(tokenizer("b\nc</s>").input_ids)
    forward = type(model).forward

    def say(self, input_ids, **named):
        output = forward(self, input_ids, **named)
        output.logits[..., next(script)] += 100
        return output

    monkeypatch.setattr(type(model), "forward", say)
    (answer,) = answers("gpt2", "d_say", [("a", [reference])])

    assert (answer["prediction"], answer["unfinished"]) == ("b" if stops else "b\nc", False)
