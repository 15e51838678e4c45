import pickle

import pytest

import promptmix
from promptmix.examples.fingerprints import data_fingerprint

QUIZ = {
    "name": "t",
    "answer_choices": "{{ options | join('|||') }}",
    "jinja": "{{ options }} ||| {{ answer_choices[answer] }}",
}
STARS = {**QUIZ, "answer_choices": "1 ||| 2 ||| 3 ||| 4 ||| 5"}
WORDS, NUMBERS = ["blue", "red", "pink"], ["1", "2", "3", "4"]


@pytest.fixture
def quiz(write_experiment):
    def write(template, toml="", **splits):
        rows = {
            split: [{"options": options, "answer": answer} for options, answer in pairs]
            for split, pairs in splits.items()
        }
        return write_experiment(rows={"d": rows}, templates={"d": [template]}, toml=toml)

    return write


def targets(sheet, split="train"):
    examples = sorted(promptmix.stream("d_t", sheet, split, epochs=1), key=lambda x: x["row"])
    return [example["targets_pretokenized"] for example in examples]


def keeps_its_fingerprint(sheet):
    task = promptmix.load(sheet).tasks["d_t"]
    rows = task.dataset.source.open("train")
    return data_fingerprint(task, "train", rows) == rows.fingerprint


@pytest.mark.parametrize(
    ("template", "rows", "expected", "as_released"),
    [
        (QUIZ, [(WORDS, "red"), (NUMBERS, "2"), (["1", "5"], "1")], ["red", "2", "1"], False),
        (QUIZ, [(["7", "9"], "9")], ["9"], False),
        (QUIZ, [(WORDS, "1"), (NUMBERS, "2")], ["red", "3"], True),
        (QUIZ, [(WORDS, 1), (NUMBERS, 2)], ["red", "3"], True),
        (QUIZ, [(WORDS, "red"), (WORDS, "0")], ["red", "blue"], True),
        (QUIZ, [(["0", "1"], "1"), (["0", "1"], "0")], ["1", "0"], True),
        (STARS, [(WORDS, "1"), (WORDS, "5")], ["1", "5"], False),
        (STARS, [(WORDS, "0"), (WORDS, "4")], ["1", "5"], True),
        (STARS, [(WORDS, 1), (WORDS, 5), (WORDS, -1), (WORDS, None)], ["1", "5"], False),
        (STARS, [(WORDS, 1.0), (WORDS, 4.0)], ["1", "4"], False),
        (STARS, [(WORDS, 1)] * 50 + [(WORDS, 0)], ["2"] * 50 + ["1"], True),
        (QUIZ, [(NUMBERS, 2), (["5", "6", "0"], 0)], ["2", "0"], False),
        (QUIZ, [(["0", "1"], 1), (["0", "1"], 0)], ["1", "0"], True),
        ({**QUIZ, "answer_choices": "-1 ||| 1"}, [(WORDS, -1), (WORDS, 1)], ["-1", "1"], False),
    ],
)
def test_a_number_is_a_choice_unless_the_column_holds_positions(
    quiz, template, rows, expected, as_released
):
    sheet = quiz(template, train=rows)
    assert targets(sheet) == expected
    assert keeps_its_fingerprint(sheet) == as_released


def test_a_label_that_the_template_sets_is_read_alike(quiz):
    jinja = "{% set picked = answer | string %}Which? ||| {{ answer_choices[picked] }}"
    sheet = quiz({**QUIZ, "jinja": jinja}, train=[(NUMBERS, 2)])
    assert targets(sheet) == ["2"]
    assert not keeps_its_fingerprint(sheet)


@pytest.mark.parametrize("kind", [str, int])
def test_all_splits_are_read_alike(quiz, kind):
    sheet = quiz(STARS, train=[(WORDS, kind(0)), (WORDS, kind(2))], validation=[(WORDS, kind(2))])
    assert targets(sheet, "validation") == ["3"]


def test_labels_of_both_kinds_are_refused_with_the_way_to_say_which(quiz):
    rows = [(WORDS, "red"), (WORDS, "0"), (NUMBERS, "2")]
    with pytest.raises(promptmix.PromptmixError, match=r"row 2 .*choice '2'.*of '3'.*\| int"):
        targets(quiz(QUIZ, train=rows))
    jinja = "Which? ||| {{ answer_choices[answer | int] }}"
    assert targets(quiz({**QUIZ, "jinja": jinja}, train=rows[1:])) == ["blue", "3"]


def test_integers_are_positions_on_request_and_in_a_class_column(quiz):
    rows = [(WORDS, 1), (WORDS, 4)]
    assert targets(quiz(STARS, 'integer_labels = "positions"', train=rows)) == ["2", "5"]
    classes = '[datasets.d]\nclasses = {answer = ["a", "b", "c", "d", "e"]}'
    assert targets(quiz(STARS, classes, train=[(WORDS, "b"), (WORDS, "e")])) == ["2", "5"]


def test_a_row_that_is_filtered_does_not_decide(quiz):
    sheet = quiz(STARS, '[datasets.d]\nwhere = "answer > 0"', train=[(WORDS, 0), (WORDS, 2)])
    assert targets(sheet) == ["2"]


def test_a_pickled_stream_keeps_its_reading_when_the_files_change(quiz):
    rows = [(WORDS, "1"), (WORDS, "2")]
    stream = promptmix.stream("d_t", quiz(STARS, train=rows, validation=rows), epochs=1)
    copied = pickle.dumps(stream)
    quiz(STARS, train=rows, validation=[(WORDS, "0")])
    assert sorted(x["targets_pretokenized"] for x in pickle.loads(copied)) == ["1", "2"]
