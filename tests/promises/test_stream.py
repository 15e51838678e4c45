"""The examples and batches for a seed, bit for bit as released: runs resume by position alone."""

import hashlib
import json
from itertools import islice

import pytest

import promptmix

WORDS = ["the", "parcel", "came", "late", "and", "nobody", "answered", "my", "café", "letter", "7"]
LENGTHS = {"inputs": 48, "targets": 12}
COUNTS = [
    *("examples", "input_tokens", "input_padding", "target_tokens", "target_padding"),
    *("truncated_inputs", "truncated_targets", "overflow"),
]


def words(seed, most):
    draws = hashlib.sha512(seed.encode()).digest()
    return " ".join(WORDS[draw % len(WORDS)] for draw in draws[1 : 2 + draws[0] % most])


# More rows than one shard of the store holds.
NOTES = [
    {
        "text": f"{n} {words(f'text {n}', 40 if n % 6 == 0 else 10)}",
        "title": words(f"title {n}", 4) if n % 7 else "",
        "stars": n % 5,
        "label": n % 3 if n % 11 else -1,
    }
    for n in range(4_200)
]
QUIZ = [
    {
        "question": f"{words(f'question {n}', 12)} {n}?",
        "options": [words(f"option {n} {k}", 3) + f" {k}" for k in "abc"],
        "key": "ABC"[n % 3] if n % 4 else "",
    }
    for n in range(90)
]
TEMPLATES = {
    "notes": [
        {
            "name": "guarded",
            "jinja": "{% if stars %}{{ text }} Good? ||| {{ answer_choices[label] }}{% endif %}",
            "answer_choices": "no ||| maybe ||| yes",
        },
        {"name": "half", "jinja": "{{ text }}{% if stars != 3 %} ||| {{ stars }} stars{% endif %}"},
        {"name": "bare", "jinja": "{{ title }} ||| {{ text }}"},
    ],
    "quiz": [
        {
            "name": "pick",
            "jinja": "{{ question }} ||| {{ answer_choices[['A', 'B', 'C'].index(key)] }}",
            "answer_choices": "{{ options | join('|||') }}",
        },
        {
            "name": "drawn",
            "jinja": "{{ options | choice }} ||| {{ question }}{% if key == 'B' %} |||{% endif %}",
        },
    ],
}
TOML = """
seed = 3
field_limit = 150
cut = "end"
missing = "print"
integer_labels = "positions"
count_rows = "all"
glob_rate = "examples"
rate = "t0"
leave_out = "left_out.json"

[datasets.quiz]
unlabelled = { key = "" }

[mixtures.mixed]
groups = ["train"]
rate = "temperature"

[mixtures.twins]
groups = ["train"]
form = "score_eval"
rate = "equal"

[mixtures.few_shot]
groups = ["train"]
shots = 2
rate = "equal"
exclude = ["notes_half", "notes_bare"]
"""
LEFT_OUT = {
    "notes": {"data": "ef7a3dae9b6cad5638661275c019ce3f", "rows": list(range(13, 4_200, 50))}
}

# Each takes `count` items, or all that there are.
EXAMPLES = {
    "start": ("mixed", 5_000, {}),
    "far": ("mixed", 5_000, {"start": 10**6}),
    "other seed": ("mixed", 200, {"seed": 1, "text_only": True}),
    "shard": ("mixed", 200, {"start": 10**6, "shard": (2, 3)}),
    "epochs": ("mixed", None, {"epochs": 2}),
    "one task": ("quiz_pick", 200, {}),
    "twins": ("twins", 500, {"start": 10**6}),
    "few-shot": ("few_shot", 200, {"start": 10**6}),
}
BATCHES = {
    "packed start": ("mixed", 4, {}),
    "packed far": ("mixed", 4, {"start_step": 10**6}),
    "packed across windows": ("mixed", 400, {"seed": 1}),
    "packed at T0's lengths": ("mixed", 2, {"start_step": 10**6, "lengths": None}),
    "packed shard": ("mixed", 4, {"start_step": 10**6, "shard": (1, 2)}),
    "packed epochs": ("mixed", None, {"epochs": 2}),
    "packed twins": ("twins", 4, {"start_step": 10**6}),
    "packed few-shot": ("few_shot", 4, {"start_step": 10**6}),
    "unpacked start": ("mixed", 4, {"pack": False}),
    "unpacked far": ("mixed", 4, {"pack": False, "start_step": 10**6}),
    "unpacked shard": ("mixed", 4, {"pack": False, "start_step": 10**6, "shard": (1, 2)}),
    "unpacked epochs": ("mixed", None, {"pack": False, "epochs": 1}),
}


@pytest.fixture
def sheet(write_experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    (tmp_path / "left_out.json").write_text(json.dumps({"format": 1, "datasets": LEFT_OUT}))
    return write_experiment(toml=TOML, templates=TEMPLATES, rows={"notes": NOTES, "quiz": QUIZ})


@pytest.fixture(params=["empty home", "prepared"])
def ready(request, sheet, cli):
    """The sheet, for a name that is or is not in the store."""

    def make(name):
        if request.param == "prepared":
            assert cli("prepare", name, "-e", sheet, "--workers", 1).status == 0
        return sheet

    return make


def digests(items, plain):
    """One for each key, so that a failure names what changed and a new key changes nothing."""
    columns = {
        key: json.dumps([plain(item.get(key)) for item in items])
        for key in sorted({key for item in items for key in item})
    }
    return {key: hashlib.sha256(text.encode()).hexdigest()[:12] for key, text in columns.items()}


def assert_as_released(pinned, name, actual):
    released = pinned(name, actual)
    assert {key: actual.get(key) for key in released} == released


def test_the_mixture_drops_rows_for_every_reason(sheet, cli, pinned):
    tasks = cli("prepare", "mixed", "-e", sheet, "--workers", 1, "--json").json["tasks"]
    assert {reason for task in tasks for reason in task["dropped"]} == {
        *("skipped_by_template", "no_separator", "too_many_separators"),
        *("empty_input", "left_out", "unlabelled"),
    }
    counts = {task["name"]: [task["examples"], task["dropped"]] for task in tasks}
    assert counts == pinned("kept and dropped", counts)


@pytest.mark.parametrize("case", EXAMPLES)
def test_examples(case, ready, pinned):
    name, count, options = EXAMPLES[case]
    stream = promptmix.stream(name, ready(name), **options)
    examples = list(islice(stream, count))

    actual = {"length": len(examples), **digests(examples, lambda value: value)}
    if "shard" not in options:
        actual[".position"] = stream.position
    assert_as_released(pinned, f"examples: {case}", actual)


@pytest.mark.parametrize("case", BATCHES)
def test_batches(case, ready, pinned):
    name, count, options = BATCHES[case]
    stream = promptmix.batches(name, ready(name), batch_size=16, **{"lengths": LENGTHS} | options)
    batches = list(islice(stream, count))

    actual = {
        "length": len(batches),
        "rows of the last": int(batches[-1]["decoder_loss_weights"].any(axis=1).sum()),
        ".step": stream.step,
        **{f".counts.{field}": getattr(stream.counts, field) for field in COUNTS},
        **digests(batches, lambda array: [str(array.dtype), array.tolist()]),
    }
    assert_as_released(pinned, f"batches: {case}", actual)


def test_a_new_stream_is_where_it_was_told_to_start(sheet):
    assert promptmix.stream("quiz_pick", sheet, start=5).position == 5
    batches = promptmix.batches("quiz_pick", sheet, batch_size=2, start_step=7)
    assert batches.step == 7
    assert [getattr(batches.counts, field) for field in COUNTS] == [0] * len(COUNTS)
