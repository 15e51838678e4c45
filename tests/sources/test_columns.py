import pytest

from promptmix.sources import describe_source
from promptmix.system.errors import SourceError


def test_trec_of_2022_gives_the_older_class_numbers(rows_of):
    # NUM is 5 of the new order and 4 of the old; NUM:date is 39 and 8.
    new = rows_of("new.csv", "coarse_label,fine_label\n5,39\n0,0\n-1,-1\n", "trec")
    old = rows_of("old.csv", "label-coarse,label-fine\n4,8\n2,34\n-1,-1\n", "trec")

    expected = {"label_coarse": [4, 2, -1], "label_fine": [8, 34, -1]}
    assert new.read(0, 3).to_pydict() == old.read(0, 3).to_pydict() == expected
    assert new.class_names["label_coarse"][4] == "NUM"


def test_both_real_layouts_of_trec_give_the_same_rows(shared):
    old, new = (
        describe_source("trec", None, folder, shared / "data").open("test")
        for folder in ("datasets/trec", "variants/trec_2022")
    )
    assert len(new) == 500
    assert new.read(0, 500).to_pydict() == old.read(0, 500).to_pydict()


@pytest.mark.parametrize("column", ["query", "question"])
def test_a_column_is_renamed_only_if_it_is_there(rows_of, column):
    assert rows_of("a.csv", f"{column}\nwho\n", "wiki_hop", "original").columns == ("question",)


def test_labels_as_names_or_numbers(rows_of):
    content = "id,label\na,yes\nb, No\nc,1\nd,\ne,yse\n"
    rows = rows_of("a.csv", content, classes={"label": ["no", "yes"]})

    assert rows.read(0, 4)["label"].to_pylist() == [1, 0, 1, -1]
    with pytest.raises(SourceError, match=r"row 4: 'yse' is not a class .* Did you mean 'yes'"):
        rows.take([4, 0])
