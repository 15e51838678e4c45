import pytest

from promptmix.experiment.sheet import read_sheet
from promptmix.system.errors import PromptmixError


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "s.csv").write_text(text, encoding="utf-8")
        rows, _ = read_sheet(tmp_path / "s.csv")
        return [(row.label, row.groups, row.train_size) for row in rows]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "dataset,subset,groups,train_size\na,007,train;eval,120000\nNA,,train,\n",
        '\ufeffDataset,Subset,Groups,Train Size\r\na,007,"train, eval","120,000"\r\nNA,,TRAIN,\r\n',
        "My sheet;;;\n\ndataset;subset;groups;train_size\n"
        'a;007;"train;eval";120 000\n;;;\nNA;;train;\n',
        "dataset\tnotes\tsubset\tgroups\ttrain-size\n"
        " a \tx\t007\ttrain;eval;\t120000.0\nNA\t\t\ttrain\n",
    ],
)
def test_a_sheet_as_people_save_it(read, text):
    assert read(text) == [("a/007", ("train", "eval"), 120_000), ("NA", ("train",), None)]


def test_without_a_groups_column_every_dataset_trains(read):
    assert read("dataset\na\n") == [("a", ("train",), None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,groups\na,train\n", r"s\.csv:1: .*'dataset'"),
        ("dataset,group\na,train\n", r"s\.csv:1: unknown column 'group'.*'groups'"),
        ("dataset,train_size\na,1\nb,lots\n", r"s\.csv:3: train_size 'lots'"),
        ("dataset,train_size\na,-5\n", r"s\.csv:2: train_size '-5'"),
        ("dataset,train_size\na,120.000\n", r"s\.csv:2: train_size '120.000'"),
        ("dataset,groups\n,train\n", r"s\.csv:2: the row has no dataset"),
        ("dataset\n", "no rows"),
        ("HF_name,subset,do_train\na,,BASE\n", r"s\.csv:1: .*no column 'do_eval'"),
        (
            "HF_name,subset,task_by_convention,do_train,do_eval,train_size\na,,x,BAES,,1\n",
            r"s\.csv:2: unknown group 'BAES'.*BASE",
        ),
    ],
)
def test_mistakes_are_named_with_their_line(read, text, message):
    with pytest.raises(PromptmixError, match=message):
        read(text)
