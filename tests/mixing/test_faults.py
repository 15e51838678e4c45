from itertools import islice

import pytest

import promptmix

PLAIN = {"text": "pet", "label": 0, "tags": ["a"]}
TEMPLATE = {
    "name": "t",
    "jinja": "{{ text }} {{ tags | join(' ') }} ||| {{ answer_choices[label] }}",
    "answer_choices": "cat ||| dog",
}


@pytest.fixture(params=["prepared", "not prepared"])
def warnings(request, write_experiment, cli, caplog, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))

    def read(rows, open_stream=promptmix.stream, template=TEMPLATE, sheet=None, **options):
        sheet = write_experiment(sheet, "field_limit = 20", {"d": [template]}, {"d": rows})
        if request.param == "prepared":
            cli("prepare", "train", "-e", sheet)
        caplog.clear()
        assert list(islice(open_stream("train", sheet, **{"epochs": 1} | options), 9000))
        return [record.getMessage() for record in caplog.records]

    return read


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ({"label": 5}, ["have the target <NO LABEL>"]),
        ({"text": None}, ["show a missing value as the word None"]),
        ({"tags": ["a", None]}, ["show a missing value as the word None"]),
        ({"text": "a few words " * 9}, ["have a field that is cut at field_limit"]),
        ({"text": "新闻 " + "字" * 40}, ["cut at field_limit", "to under half of field_limit"]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"open_stream": promptmix.batches, "batch_size": 2}])
def test_a_fault_is_told_with_its_count_and_a_command(warnings, fault, told, options):
    messages = warnings([PLAIN] * 8 + [PLAIN | fault] * 2, **options)
    assert len(messages) == len(told)
    for message, words in zip(messages, told, strict=True):
        assert "2 of the 10 examples read so far" in message
        assert words in message
        assert "`promptmix check d_t -e " in message


def test_a_fault_is_told_once(warnings):
    assert len(warnings([PLAIN, PLAIN | {"label": 5}], epochs=None)) == 1


def test_a_guarded_null_and_the_word_none_are_no_fault(warnings):
    template = {"name": "t", "jinja": "None of {{ (text or '') }} ||| {{ label }}"}
    assert warnings([PLAIN, PLAIN | {"text": None}], template=template) == []


def test_a_row_of_the_sheet_without_templates_is_told(warnings):
    sheet = "dataset,groups,source\nd,train,d\nbare,train,d\n"
    (message,) = warnings([PLAIN], sheet=sheet)
    assert "no templates: bare. `promptmix plan train -e " in message
