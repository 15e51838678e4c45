import json
import random

import numpy as np
import pytest

import promptmix
from promptmix.examples.lazy import LazySplit
from promptmix.models.backend import ModelOptions
from promptmix.models.loading import load_model
from promptmix.models.torch_backend import TorchBackend
from promptmix.system.errors import ModelError

pytestmark = pytest.mark.slow


def validation(real, name):
    split = LazySplit(real("t0").tasks[name], "validation")
    columns = split.of_rows(range(len(split.rows))).table.to_pydict()
    return columns["inputs_pretokenized"], columns["answer_choices"], columns["gold"]


def predictions(results):
    return [int(np.argmax(scores)) for scores in results]


@pytest.mark.parametrize(("input_eos", "key"), [(False, "correct"), (None, "correct_input_eos")])
@pytest.mark.parametrize("part", ["_C1_or_C2", pytest.param("", marks=pytest.mark.long)])
def test_flan_t5_small_gets_the_known_number_right(real, shared, input_eos, key, part):
    entries = json.loads((shared / "expected/rank_flan_t5_small.json").read_text())
    expected = {name: entry for name, entry in entries.items() if part in name}
    assert len(expected) >= 4
    twins = [f"{name}_score_eval" for name in expected]
    model = "google/flan-t5-small"
    results = promptmix.evaluate(twins, real("t0"), model=model, input_eos=input_eos)
    for task, (name, entry) in zip(results.tasks, expected.items(), strict=True):
        correct = round(task.metrics["accuracy"] * task.examples / 100)

        assert task.examples == entry["examples"], name
        # On another processor, rounding may turn a near tie.
        assert abs(correct - entry[key]) <= 1, name


@pytest.mark.parametrize("name", ["google/flan-t5-small", "distilbert/distilgpt2"])
def test_predictions_change_with_neither_batch_size_nor_order(real, texts, name):
    copa = validation(real, "super_glue_copa_best_option")
    cb = validation(real, "super_glue_cb_GPT_3_style")
    inputs, choices = (copa[column][:24] + cb[column][:12] for column in (0, 1))
    order = random.Random(0).sample(range(len(inputs)), len(inputs))
    loaded = load_model(name, ModelOptions())

    def run(rows, batch_size):
        options = ModelOptions(batch_size=batch_size, batch_tokens=8192)
        model = texts(TorchBackend(loaded.model, loaded.tokenizer, options), new_tokens=6)
        asked = [inputs[row] for row in rows]
        picked = predictions(model.rank(asked, [choices[row] for row in rows]))
        return dict(zip(rows, zip(picked, model.generate(asked), strict=True), strict=True))

    assert run(order, batch_size=16) == run(range(len(inputs)), batch_size=1)


def test_a_few_shot_choice_scores_as_in_the_joined_text(write_experiment, tmp_path):
    import torch

    choices = ["positive", "negative", "not so good"]
    template = {"name": "mood", "jinja": "{{ text }} Mood? ||| {{ answer_choices[label] }}"}
    rows = [
        {"text": f"{word} film.", "label": n} for n, word in enumerate(["Great", "Dull", "Odd"])
    ]
    sheet = write_experiment(
        toml='[mixtures.few]\ngroups = ["train"]\nshots = 2\nform = "score_eval"',
        templates={"films": [template | {"answer_choices": " ||| ".join(choices)}]},
        rows={"films": {"train": rows, "test": [{"text": "Lovely film.", "label": 0}]}},
    )
    promptmix.evaluate("few", sheet, model="distilbert/distilgpt2", out=tmp_path / "out")
    (saved,) = (json.loads(path.read_text()) for path in tmp_path.glob("out/*/test.jsonl"))
    model = load_model("distilbert/distilgpt2", ModelOptions())

    for choice, score, count in zip(choices, saved["scores"], saved["tokens"], strict=True):
        ids = torch.tensor([model.tokenizer.encode(f"{saved['inputs']}\n{choice}")])
        each = model.model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
        assert model.tokenizer.decode(ids[0, -count:].tolist()) == choice
        assert score == pytest.approx(each[-count:].sum().item(), abs=1e-3)


def test_an_unknown_name_is_refused():
    with pytest.raises(ModelError, match="offers no model of that name"):
        load_model("google/flan-t5-smal", ModelOptions())
