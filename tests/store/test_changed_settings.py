"""After a change, a home that was filled before it gives the same batches as an empty one."""

import pytest

import promptmix

from ..examples.chat_models import write_model

ROWS = [{"q": f"What comes after {n}? " + "extraordinarily " * 4 * n, "a": "so"} for n in range(9)]
ASK = {"name": "ask", "jinja": "{{ q }} Tell me. ||| {{ a }}"}
GREETING = (
    "{{ greeting }}{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}"
    "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Whether it needs a chat model, and the dataset's settings before and after.
CHANGES = {
    "cut": (False, {"cut": "end"}, {"cut": "fields"}),
    "holdout": (False, {"holdout": 2}, {"holdout": 3}),
    "where": (False, {"where": "'1' not in q"}, {"where": "'2' not in q"}),
    "as many other copies": (
        False,
        {"source": {"train": ROWS, "validation": ROWS[1:3]}},
        {"source": {"train": ROWS, "validation": ROWS[3:5]}},
    ),
    "system": (True, {"system": "Hi"}, {"system": "Good day"}),
    "chat_template_kwargs": (
        True,
        {"chat_template_kwargs": {"greeting": "Hi"}},
        {"chat_template_kwargs": {"greeting": "Good day"}},
    ),
}


@pytest.mark.parametrize(("is_chat", "before", "after"), CHANGES.values(), ids=CHANGES)
def test_nothing_stale_is_read(is_chat, before, after, sample_vocabulary, tmp_path, monkeypatch):
    model = write_model(tmp_path / "model", GREETING)
    top = {"model": model} if is_chat else {"vocabulary": str(sample_vocabulary)}
    # A budget in tokens reads the index of lengths.
    mixtures = {"mix": {"groups": ["train"], "unit": "tokens", "budget": 3000}}
    lengths = {"tokens": 128} if is_chat else {"inputs": 48, "targets": 8}

    def read(settings, home, prepare=False):
        monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / home))
        dataset = {"source": ROWS, "templates": [ASK], **settings}
        experiment = promptmix.load({**top, "datasets": {"d": dataset}, "mixtures": mixtures})
        if prepare:
            promptmix.prepare("mix", experiment=experiment, workers=1)
        batches = promptmix.batches("mix", experiment, batch_size=4, lengths=lengths)
        return [{name: array.tolist() for name, array in batch.items()} for batch in batches]

    assert read(before, "used", prepare=True) != read(after, "used") == read(after, "empty")
