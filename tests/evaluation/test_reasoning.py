"""A model that writes just what it was trained to write gets every answer right."""

import json
from types import SimpleNamespace

import pytest

import promptmix
from promptmix.evaluation import model_run
from promptmix.models.backend import Generated

from ..examples.chat_models import NEED_IMAGES, STOCK, turn, write_model

FEW = ("qwen3", "gptoss", "deepseek_r1_distill", "llama3", "qwen3_5_nothink")
TEMPLATES = [
    pytest.param(name, marks=[] if name in FEW else pytest.mark.long)
    for name in sorted({*STOCK, *FEW} - NEED_IMAGES)
]


@pytest.fixture
def answer(write_experiment, tmp_path, monkeypatch):
    """Scores a model that writes its trained tokens, or only those before `stop_at`."""

    def run(name, stop_at=None):
        said = turn("assistant", "Paris", reasoning_content="Is it Rome? No.")
        rows = {"talk": {"test": [{"messages": [turn("user", "Capital?"), said]}]}}
        sheet = write_experiment(
            toml='[datasets.talk]\nshape = "messages"', rows=rows, templates={}
        )
        model = write_model(tmp_path / "model", STOCK[name], max_position_embeddings=32768)
        example = next(promptmix.stream("talk_messages", sheet, split="test", model=model))
        tokenizer, asked = model_run.open_pretrained(model).tokenizer, []
        ids = [int(id_) for id_ in example["input_ids"]]

        def generate(queries, stop, advance):
            (query,) = queries
            asked.append(query)
            assert list(query.context) == ids[: len(query.context)]
            written = ids[len(query.context) :]
            written = written[: min(at for at, id_ in enumerate(written) if id_ in stop.ids)]
            if stop_at:
                written = tokenizer.encode(tokenizer.decode_verbatim(written).partition(stop_at)[0])
            return [Generated(tuple(written), not stop_at)]

        backend = SimpleNamespace(positions=32768, generate=generate)
        monkeypatch.setattr(model_run, "load_model", lambda *_: backend)
        results = promptmix.evaluate("talk_messages", sheet, model=model, out=tmp_path / "out")
        assert results.failures == {}
        return json.loads((tmp_path / "out/talk_messages/test.jsonl").read_text()), asked[0]

    return run


@pytest.mark.parametrize("name", TEMPLATES)
def test_reasoning_is_saved_and_not_scored(answer, name):
    saved, _ = answer(name)

    assert (saved["extracted"], "Rome" in saved["prediction"]) == ("Paris", True)


@pytest.mark.parametrize("name", FEW[:3])
def test_reasoning_gets_room_and_is_no_answer_if_it_never_ends(answer, name):
    saved, query = answer(name, stop_at="No.")

    assert (saved["extracted"], saved["unfinished"], query.room) == ("", True, 256 + 8192)
