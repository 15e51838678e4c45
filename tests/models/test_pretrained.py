import json
import random

import numpy as np
import pytest

from promptmix.examples.lazy import LazySplit
from promptmix.models import LanguageModel, ModelError, ModelOptions, load_model

pytestmark = pytest.mark.slow


def validation(real, name):
    split = LazySplit(real("t0").tasks[name], "validation")
    columns = split.of_rows(range(len(split.rows))).table.to_pydict()
    return columns["inputs_pretokenized"], columns["answer_choices"], columns["gold"]


def predictions(results):
    return [int(np.argmax(result.scores)) for result in results]


@pytest.mark.parametrize(("input_eos", "key"), [(False, "correct"), (True, "correct_input_eos")])
@pytest.mark.parametrize("part", ["_C1_or_C2", pytest.param("", marks=pytest.mark.long)])
def test_flan_t5_small_gets_the_known_number_right(real, shared, input_eos, key, part):
    entries = json.loads((shared / "expected/rank_flan_t5_small.json").read_text())
    expected = {name: entry for name, entry in entries.items() if part in name}
    assert len(expected) >= 4
    model = load_model("google/flan-t5-small", ModelOptions(input_eos=input_eos))
    for name, entry in expected.items():
        inputs, choices, gold = validation(real, name)
        picked = predictions(model.rank(inputs, choices))
        correct = sum(choice in right for choice, right in zip(picked, gold, strict=True))

        assert len(picked) == entry["examples"], name
        # On another processor, rounding may turn a near tie.
        assert abs(correct - entry[key]) <= 1, name


@pytest.mark.parametrize("name", ["google/flan-t5-small", "distilbert/distilgpt2"])
def test_predictions_change_with_neither_batch_size_nor_order(real, name):
    copa = validation(real, "super_glue_copa_best_option")
    cb = validation(real, "super_glue_cb_GPT_3_style")
    inputs, choices = (copa[column][:24] + cb[column][:12] for column in (0, 1))
    order = random.Random(0).sample(range(len(inputs)), len(inputs))
    loaded = load_model(name, ModelOptions())

    def run(rows, batch_size):
        options = ModelOptions(batch_size=batch_size, batch_tokens=8192, max_new_tokens=6)
        model = LanguageModel(loaded.model, loaded.tokenizer, options)
        texts = [inputs[row] for row in rows]
        picked = predictions(model.rank(texts, [choices[row] for row in rows]))
        return dict(zip(rows, zip(picked, model.generate(texts), strict=True), strict=True))

    assert run(order, batch_size=16) == run(range(len(inputs)), batch_size=1)


def test_a_few_shot_choice_scores_as_in_the_joined_text():
    import torch

    model = load_model("distilbert/distilgpt2", ModelOptions())
    text = "Great film. Mood?\npositive\n\nDull film. Mood?\nnegative\n\nLovely film. Mood?"
    choices = ["positive", "negative", "not so good"]
    (ranked,) = model.rank([text], [choices], few_shot=True)

    for choice, score, count in zip(choices, ranked.scores, ranked.tokens, strict=True):
        ids = torch.tensor([model.tokenizer.encode(f"{text}\n{choice}")])
        each = model.model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
        assert model.tokenizer.decode(ids[0, -count:].tolist()) == choice
        assert score == pytest.approx(each[-count:].sum().item(), abs=1e-3)


def test_an_unknown_name_is_refused():
    with pytest.raises(ModelError, match="offers no model of that name"):
        load_model("google/flan-t5-smal", ModelOptions())
