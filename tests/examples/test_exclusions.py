"""Training rows that are never read: copies of evaluation rows, and rows that are held out."""

import pickle
import random
import unicodedata

import numpy as np
import pytest

import promptmix
from promptmix.system.errors import PromptmixError
from promptmix.system.migrations import changed_defaults, with_old_defaults

QUESTION = "Why doesn't the café open on Sunday?"
TEMPLATE = {"name": "ask", "jinja": "{{ q }} ||| {{ a }}"}


def rows(count, start=0):
    return [{"q": f"What comes after {n}?", "a": f"{n + 1}"} for n in range(start, start + count)]


@pytest.fixture
def make(sample_vocabulary):
    def make(top=(), **datasets):
        tables = {name: {"templates": [TEMPLATE]} | table for name, table in datasets.items()}
        for table in tables.values():
            table.pop("templates") if "shape" in table else None
        return {"vocabulary": str(sample_vocabulary), "datasets": tables, **dict(top)}

    return make


def trained(experiment, name="train", split="train"):
    return sorted(x["row"] for x in promptmix.stream(name, experiment, split, epochs=1))


@pytest.mark.parametrize(
    ("row", "is_copy"),
    [
        ({"q": QUESTION, "a": "It is closed."}, True),
        (
            {"q": "WHY doesnt\n the  CAFE\u0301 open on sunday\u201d", "a": "it is closed"},
            True,
        ),
        ({"q": QUESTION, "a": "It is open."}, False),
        ({"q": f"{QUESTION} Tell me.", "a": "It is closed."}, False),
        ({"q": "Hello there", "a": "Hi"}, False),
        ({"q": "What is 12 + 3?", "a": "small"}, False),
    ],
)
def test_only_a_whole_copy_of_four_words_is_left_out(make, row, is_copy):
    exam = [
        {"ask": QUESTION, "say": "It is closed.", "unread": "other words"},
        {"ask": "Hello there", "say": "Hi"},
        {"ask": "What is 1 + 23?", "say": "small"},
    ]
    template = {"name": "t", "jinja": "Exam: {{ ask }} ||| {{ say }}"}
    experiment = make(
        lessons={"source": [*rows(2), row]},
        exam={"source": {"test": exam}, "groups": ["eval"], "templates": [template]},
    )

    assert trained(experiment) == ([0, 1] if is_copy else [0, 1, 2])


def test_a_conversation_is_a_copy_of_a_row_of_another_shape(make):
    chats = [
        {
            "messages": [
                {"role": "user", "content": x["q"]},
                {"role": "assistant", "content": x["a"]},
            ]
        }
        for x in rows(4)
    ]
    experiment = make(
        chat={"source": chats, "shape": "messages"},
        exam={"source": rows(2, start=1), "groups": ["eval"]},
    )

    assert trained(experiment) == [0, 3]


def test_a_printed_number_is_text_and_a_label_is_not(make):
    jinja = "{{ q }} {{ n }} ||| {{ answer_choices[label] }}"
    template = {"name": "t", "jinja": jinja, "answer_choices": "no ||| yes"}
    train = [{"q": "Is this number even?", "n": n, "label": 1 - n % 2} for n in range(4)]
    source = {"train": train, "validation": [train[1] | {"label": 1}]}

    assert trained(make(even={"source": source, "templates": [template]})) == [0, 2, 3]


def test_every_evaluation_split_counts_and_none_loses_a_row(make):
    experiment = make(a={"source": {"train": rows(6), "dev": rows(2), "test": rows(2, start=1)}})

    assert trained(experiment) == [3, 4, 5]
    assert trained(experiment, split="dev") == [0, 1]
    assert trained(experiment | {"evaluation_copies": "keep"}) == list(range(6))


def test_a_split_that_is_itself_scored_is_not_emptied(make):
    source = {"train": rows(4), "validation": rows(4)[::-1], "test": rows(1)}

    assert trained(make(a={"source": source})) == [1, 2, 3]
    assert trained(make(a={"source": rows(4), "groups": ["train", "eval"]})) == [0, 1, 2, 3]


def test_a_dataset_that_is_only_scored_loses_nothing(make):
    exams = {name: {"source": rows(n), "groups": ["eval"]} for name, n in (("a", 3), ("b", 2))}

    assert trained(make({"holdout": 1}, **exams), "a_ask") == [0, 1, 2]


def test_no_copy_is_a_demonstration(make):
    mixtures = {"train": {"groups": ["train"], "shots": 2}}
    experiment = make({"mixtures": mixtures}, a={"source": {"train": rows(5), "test": rows(3)}})

    for example in promptmix.stream("train", experiment, "test", epochs=1):
        assert all(f"after {n}?" in example["inputs_pretokenized"] for n in (3, 4))


def test_a_store_follows_the_evaluation_rows(write_experiment, cli):
    def write(validation):
        splits = {"train": rows(4), "validation": validation}
        return write_experiment(templates={"a": [TEMPLATE]}, rows={"a": splits})

    experiment = promptmix.load(write(rows(1)))
    prepared = cli("prepare", "train", "-e", write(rows(1)), "--split", "train", "--json").json
    assert prepared["tasks"][0]["dropped"] == {"evaluation_copy": 1}
    assert trained(experiment) == trained(pickle.loads(pickle.dumps(experiment))) == [1, 2, 3]

    write(rows(2, start=2))
    assert trained(experiment) == [0, 1]


@pytest.mark.parametrize(("start", "is_changed"), [(0, True), (9, False)])
def test_earlier_releases_kept_the_copies(write_experiment, start, is_changed):
    splits = {"train": rows(4), "validation": rows(1, start)}
    experiment = promptmix.load(write_experiment(templates={"a": [TEMPLATE]}, rows={"a": splits}))
    changed = {"evaluation_copies": 'evaluation_copies = "keep"'} if is_changed else {}

    assert trained(with_old_defaults(experiment)) == [0, 1, 2, 3]
    assert changed_defaults(experiment.tasks["a_ask"], "train") == changed
    assert changed_defaults(experiment.tasks["a_ask"], "validation") == {}


def test_t0_loses_no_row_and_is_not_compared_with(make, real):
    experiment = promptmix.load(make({"extends": "t0"}, mine={"source": rows(3)}))

    [mine] = [dataset for dataset in experiment.datasets if dataset.evaluation]
    assert [each.label for each, _ in mine.evaluation.datasets] == ["mine"]


@pytest.mark.parametrize("others", [{}, {"test": rows(2, start=99)}])
def test_held_out_rows_are_validated_and_never_trained(make, others):
    # Too short to be copies.
    short = [{"q": f"q{n}", "a": "a"} for n in range(40)]
    experiment = make(a={"source": {"train": short, **others}, "holdout": 8})

    def inputs(split, **changes):
        examples = promptmix.stream("train", experiment | changes, split, epochs=1)
        return {x["inputs_pretokenized"]: x["row"] for x in examples}

    train, validation = inputs("train"), inputs("validation")
    assert (len(train), len(validation), len(train | validation)) == (32, 8, 40)
    assert all(text == f"q{row}" for text, row in train.items())
    assert validation.keys() != {f"q{n}" for n in range(8)}
    assert inputs("validation", seed=5) == validation
    assert promptmix.load(experiment).datasets[0].source.eval_split() == "validation"


def test_holdout_leaves_a_validation_split_alone_and_no_dataset_empty(make):
    with_dev = make({"holdout": 3}, a={"source": {"train": rows(3), "dev": rows(1, start=9)}})
    assert trained(with_dev) == [0, 1, 2]

    with pytest.raises(PromptmixError, match="holdout = 3 would leave none of its 3 rows"):
        trained(make({"holdout": 3}, a={"source": rows(3)}))


def test_held_out_clips_keep_their_audio(write_speech):
    experiment = promptmix.load(write_speech(settings="holdout = 1"))
    source = next(each.source for each in experiment.datasets if each.name == "tones")
    train, validation = source.open("train"), source.open("validation")
    [row] = source.held_out_rows(3)

    assert validation.read(0, 9) == train.take([row])
    assert np.array_equal(validation.audio(0), train.audio(row))
    assert validation.audio_fingerprint != train.audio_fingerprint


def test_a_plan_counts_the_copies_and_downloads_no_evaluation_split(make):
    lessons = {"source": {"train": rows(10), "test": rows(4)}, "train_size": 10}
    experiment = make(lessons=lessons, imdb={"groups": ["eval"]})

    plan = promptmix.plan("train", experiment)

    assert plan.to_json()["evaluation_copies"] == {"lessons": 4}
    assert plan.notes == [
        "Copies of imdb, not on this machine, will be left out too.",
        "lessons leaves out 4 rows, as whole copies of evaluation rows.",
    ]


@pytest.mark.parametrize("has_model", [False, True])
def test_where_can_test_the_tokens_of_the_example(make, request, has_model):
    source = [{"q": "word " * (1 + n * 7 % 30), "a": "yes", "n": n} for n in range(30)]
    top = {"model": str(request.getfixturevalue("tiny_chat"))} if has_model else {}
    columns = ["input_ids"] if has_model else ["inputs", "targets"]
    every = promptmix.stream("train", make(top, a={"source": source}), epochs=1)
    lengths = {x["row"]: sum(len(x[name]) for name in columns) for x in every}
    most = sorted(lengths.values())[14]

    kept = trained(make(top, a={"source": source, "where": f"n > 2 and n_tokens <= {most}"}))

    assert kept == [row for row in range(3, 30) if lengths[row] <= most]


def test_the_tokenizer_decides_the_rows_of_each_index(make, tiny_chat):
    source = [{"q": "word " * n, "a": "yes"} for n in range(1, 40)]
    experiment = make(a={"source": source, "where": "n_tokens < 60"})

    assert trained(experiment) != trained(experiment | {"model": str(tiny_chat)})


def test_demonstrations_meet_a_condition_on_tokens(make):
    source = {"train": [*rows(2), *[{"q": "long " * 90, "a": "no"}] * 9], "test": rows(3, start=7)}
    mixtures = {"train": {"groups": ["train"], "shots": 2}}
    experiment = make({"mixtures": mixtures}, a={"source": source, "where": "n_tokens < 40"})

    texts = [
        x["inputs_pretokenized"] for x in promptmix.stream("train", experiment, "test", epochs=1)
    ]

    assert [text.count("What") for text in texts] == [3, 3, 3]


def test_a_column_named_n_tokens_comes_first(make):
    source = [row | {"n_tokens": 1000 * n} for n, row in enumerate(rows(3))]

    assert trained(make(a={"source": source, "where": "n_tokens > 500"})) == [1, 2]


@pytest.mark.slow
def test_train_validates_and_eval_scores_on_the_held_out_rows(make, tiny_t5, tmp_path, caplog):
    experiment, out = make({"holdout": 4}, a={"source": rows(12)}), tmp_path / "run"

    promptmix.train(
        "train", experiment, model=tiny_t5, out=out, steps=1, batch_size=2, eval_every=1
    )
    [task] = promptmix.evaluate("a_ask", experiment, model=out, max_new_tokens=2).to_json()["tasks"]

    assert "no validation loss" not in caplog.text
    assert (task["split"], task["examples"]) == ("validation", 4)


@pytest.mark.parametrize(
    "template",
    [
        {"jinja": "{{ q }} {% for x in [n, 9] %}{{ x }} {% endfor %} ||| first"},
        {"jinja": "{% set twice = 2 * n %}{{ q }} {{ twice }} ||| first"},
        {"jinja": "{{ q }} {{ [n, 9] | join(' ') }} ||| first"},
        {"jinja": "{{ q }} {{ answer_choices }} ||| 9", "answer_choices": "{{ n }} ||| 9"},
    ],
)
def test_rows_that_differ_in_a_number_are_no_copies_however_it_is_printed(make, template):
    train = [{"q": "Which number is smaller?", "n": n} for n in range(3)]
    source = {"train": [*train, {"q": "Other words", "n": 1}], "test": train[1:2]}

    assert trained(make(a={"source": source, "templates": [template | {"name": "t"}]})) == [0, 2, 3]


def test_a_template_that_cannot_run_yet_still_keeps_its_rows_out(make):
    broken = {"name": "t", "jinja": "{{ q | nothing }} ||| {{ a }}"}
    exam = {"source": rows(1), "groups": ["eval"], "templates": [broken]}

    assert trained(make(lessons={"source": rows(3)}, exam=exam)) == [1, 2]


def test_folds_of_one_file_are_apart_but_for_their_copies(make):
    source = [row | {"fold": n} for n, row in enumerate([*rows(4), *rows(1)])]
    experiment = make(
        lessons={"source": source, "where": "fold < 3"},
        exam={"source": source, "where": "fold >= 3", "groups": ["eval"]},
    )

    checked = promptmix.check(None, experiment, workers=1)

    assert trained(experiment) == [1, 2]
    assert [(x.other, x.rows, x.dropped) for x in checked.overlap] == [("exam", 1, 1)]
    assert not checked.failed


@pytest.mark.parametrize("content", [None, '{"q": "a"}\n{broken'])
def test_nothing_is_trained_while_an_evaluation_split_cannot_be_read(make, tmp_path, content):
    if content:
        (tmp_path / "exam.jsonl").write_text(content)
    exam = {"source": str(tmp_path / "exam.jsonl"), "groups": ["eval"]}
    experiment = make(lessons={"source": {"train": rows(3), "test": rows(1)}}, exam=exam)

    with pytest.raises(PromptmixError, match=r'(?s)exam\.jsonl.*evaluation_copies = "keep"'):
        trained(experiment)
    with pytest.raises(PromptmixError, match=r"exam\.jsonl"):
        promptmix.export("train", experiment, out=tmp_path / "out", workers=1)

    assert trained(experiment, split="test") == [0]
    assert trained(experiment | {"evaluation_copies": "keep"}) == [0, 1, 2]
    assert not promptmix.prepare("train", experiment, workers=1).failed
    checked = promptmix.check(None, experiment, workers=1)
    assert [x.dataset for x in checked.findings if x.severity == "error"] == ["exam"]


def plain_words(text):
    """One character at a time. A number's end counts, so that 1 + 23 is not 12 + 3."""
    spaced = ""
    for each in unicodedata.normalize("NFKC", text).casefold():
        is_letter = unicodedata.category(each)[0] in "LMN"
        spaced += f" {each} " if each in "\u6cb3\u5c71" else each if is_letter else " "
    return [f"{word}." if word[-1] in "0123456789" else word for word in spaced.split()]


@pytest.mark.parametrize("seed", range(3))
def test_whole_copies_are_those_of_comparing_every_pair(make, seed):
    draw = random.Random(seed)
    spellings = [
        ["\u0440\u0435\u043a\u0430", "\u0420\u0415\u041a\u0410"],
        ["caf\u00e9", "CAFE\u0301"],
        ["stra\u00dfe", "STRASSE"],
        ["1", "\uff11"],
        ["\u6cb3", "\u5c71"],
    ]

    def drawn(count):
        texts = (
            "".join(
                draw.choice(each) + draw.choice(["", " ", " ", "\u2014", ",\n", "\u00a0", "\0"])
                for each in draw.choices(spellings, k=draw.randint(2, 4))
            )
            for _ in range(count)
        )
        return [{"q": text, "a": "Yes"} for text in texts]

    def known(row):
        return "".join(words) if len(words := plain_words(row["q"])) >= 3 else None

    source = {"train": drawn(400), "test": drawn(200)}
    scored = set(map(known, source["test"])) - {None}
    expected = [n for n, row in enumerate(source["train"]) if known(row) not in scored]

    assert trained(make(a={"source": source})) == expected
    assert 50 < len(expected) < 380
