import pytest

import promptmix
from promptmix.examples.fingerprints import data_fingerprint
from promptmix.experiment.excluded_rows import write_excluded_rows
from promptmix.experiment.specs import ExcludedRows

ROWS = [{"text": f"pet {number}", "label": number % 2} for number in range(4)]


@pytest.fixture
def leaving_out(write_experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))

    def write(validation):
        rows = {"pets": {"train": ROWS, "validation": validation}}
        train = promptmix.load(write_experiment(rows=rows)).datasets[0].source.open("train")
        left_out = ExcludedRows(train.fingerprint, frozenset({1, 2}))
        write_excluded_rows(tmp_path / "out.json", {"pets": left_out})
        return write_experiment(rows=rows, toml='leave_out = "out.json"')

    return write


@pytest.mark.parametrize("splits", [("train", "validation"), ("validation", "train")])
def test_only_train_leaves_rows_out_where_two_splits_are_the_same(leaving_out, cli, splits):
    sheet, rows = leaving_out(ROWS), {}
    for split in splits:
        cli("prepare", "pets_kind", "-e", sheet, "--split", split)
        rows[split] = sorted(
            x["row"] for x in promptmix.stream("pets_kind", sheet, split, epochs=1)
        )
    assert rows == {"train": [0, 3], "validation": [0, 1, 2, 3]}


def test_splits_that_differ_keep_their_fingerprints(leaving_out):
    task = promptmix.load(leaving_out(ROWS[:3])).tasks["pets_kind"]
    for split in ("train", "validation"):
        rows = task.dataset.source.open(split)
        assert data_fingerprint(task, split, rows) == rows.fingerprint
