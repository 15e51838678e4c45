"""The one writer, through the Python functions."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import promptmix
from promptmix.examples import row_batches as batches
from promptmix.examples.lazy import LazySplit
from promptmix.outputs import writer
from promptmix.system.migrations import with_old_defaults

STORED = Path(__file__).parents[1] / "promises/stored"
WRITERS = [promptmix.export, promptmix.cache]
ROWS = [{"text": f"pet {number}", "label": number % 2} for number in range(40)]


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(batches, "BYTES_AT_ONCE", 200)  # Shards of up to 8 rows.
    return tmp_path / "home"


@pytest.fixture
def sheet(write_experiment):
    return write_experiment(rows={"cats": {"train": ROWS, "test": ROWS[:3]}, "dogs": ROWS[:9]})


def contents(out):
    files = (path for path in out.rglob("*") if path.is_file() and ".lock" not in str(path))
    return {path.relative_to(out): path.read_bytes() for path in files}


@pytest.mark.parametrize("write", WRITERS)
def test_the_store_is_not_filled_but_is_used(sheet, own_home, tmp_path, monkeypatch, write):
    made = write("*", sheet, out=tmp_path / "made", workers=1)
    assert not list(own_home.glob("store/v*/*")) + list(tmp_path.glob("made/.promptmix-store"))

    promptmix.prepare("*", sheet, workers=1)
    monkeypatch.setattr("promptmix.store.filling.ShardJob.run", None)
    read = write("*", sheet, out=tmp_path / "read", workers=1)
    assert read.to_json() == made.to_json()
    assert contents(tmp_path / "read") == contents(tmp_path / "made")


@pytest.mark.parametrize("write", WRITERS)
def test_writing_a_dataset_at_a_time_changes_no_byte(sheet, tmp_path, monkeypatch, write):
    write("*", sheet, out=tmp_path / "together", workers=1)
    monkeypatch.setattr(writer, "BYTES_AT_ONCE", 1)
    write("*", sheet, out=tmp_path / "apart", workers=1)

    assert contents(tmp_path / "apart") == contents(tmp_path / "together")


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(kept=st.lists(st.booleans(), min_size=1, max_size=40), prepared=st.booleans())
def test_an_export_holds_each_rows_example_in_order(sample_vocabulary, tmp_path, kept, prepared):
    rows = [{"text": f"pet {number}", "kept": flag} for number, flag in enumerate(kept)]
    say = {"name": "say", "jinja": "{% if kept %}Say {{ text }} ||| {{ text }}{% endif %}"}
    datasets = {"pets": {"source": rows, "templates": [say]}}
    keys = {"vocabulary": str(sample_vocabulary), "gate": False, "datasets": datasets}
    experiment, out = promptmix.load(keys), Path(tempfile.mkdtemp(dir=tmp_path))
    if prepared:
        promptmix.prepare("pets_say", experiment, workers=1)
    (split,) = promptmix.export("pets_say", experiment, out=out, format="jsonl", workers=1).splits

    lazy = LazySplit(experiment.tasks["pets_say"], "train")
    alone = [x for n in range(len(rows)) for x in lazy.of_rows(range(n, n + 1)).table.to_pylist()]
    lines = map(json.loads, (out / "pets_say/train.jsonl").read_text().splitlines())
    numbers = [number for number, flag in enumerate(kept) if flag]
    assert [line | {"row": n} for line, n in zip(lines, numbers, strict=True)] == alone
    assert (split.counts.rows, split.counts.examples) == (len(kept), sum(kept))


@pytest.mark.parametrize("command", ["prepare", "export", "cache"])
def test_a_function_returns_what_its_command_prints(cli, sheet, tmp_path, own_home, command):
    out = {} if command == "prepare" else {"out": tmp_path / "out"}
    outcome = getattr(promptmix, command)("train", sheet, split="test", workers=1, **out)
    if out:
        assert (
            promptmix.verify(*out.values()).to_json() == cli("verify", *out.values(), "--json").json
        )
    shutil.rmtree(out.get("out", own_home))

    flags = ["--out", *out.values()] if out else []
    printed = cli(command, "train", "-e", sheet, "--split", "test", "--json", *flags).json
    assert outcome.to_json() == printed
    assert outcome.to_pandas()["examples"].tolist() == [3, 3]
    assert repr(outcome) == "<Outcome examples: 6, splits: 2, reused: 0>"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"format": "csv"}, 'format="csv" is not valid'),
        ({"schema": "message"}, "Did you mean 'messages'"),
        ({"workers": 0}, "workers=0"),
        ({"out": "scheme://bucket"}, 'out="scheme://bucket" is not on this machine'),
    ],
)
def test_an_error_names_the_keyword(sheet, tmp_path, keywords, message):
    with pytest.raises(promptmix.PromptmixError, match=message):
        promptmix.export("train", sheet, **{"out": tmp_path / "out"} | keywords)


@pytest.mark.parametrize("version", ["0.2.0", "0.3.0"])
@pytest.mark.parametrize("kind", ["export", "cache"])
def test_an_old_output_takes_more_splits_and_still_verifies(tmp_path, monkeypatch, version, kind):
    monkeypatch.chdir(shutil.copytree(STORED / version, tmp_path / version))
    keywords = {"out": kind, "workers": 1} | ({"format": "jsonl"} if kind == "export" else {})
    old = {path: path.stat().st_ino for path in Path(kind).glob("*/validation.*")}
    outcome = getattr(promptmix, kind)("claims_follows", "tiny.csv", **keywords)

    found = [(each.split, each.counts.examples, each.reused) for each in outcome.splits]
    assert found == [("train", 7, False), ("validation", 4, True)]
    assert old == {path: path.stat().st_ino for path in old} != {}
    assert promptmix.verify(kind).remedy is None


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("text", ["pet", None])
def test_a_corrected_default_that_outdates_an_output_is_named(
    write_experiment, tmp_path, write, text
):
    rows = {"pets": [*ROWS, {"text": text, "label": 0}]}
    old = with_old_defaults(promptmix.load(sheet := write_experiment(rows=rows)))
    write("pets_kind", old, out=tmp_path / "out", workers=1)
    outcome = write("pets_kind", sheet, out=tmp_path / "out", workers=1)

    default = 'default of missing (it was missing = "print")'
    told = f"The {default} changed, which outdates pets_kind (train)."
    assert outcome.warnings == ([] if text else [told])
    assert outcome.splits[0].reused == bool(text)


def test_a_manifest_of_a_later_release_is_refused(sheet, tmp_path):
    promptmix.export("dogs_say", sheet, out=tmp_path / "out", workers=1)
    path = tmp_path / "out/promptmix.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}, indent=2))

    with pytest.raises(promptmix.PromptmixError, match="a newer promptmix wrote it"):
        promptmix.export("dogs_say", sheet, out=tmp_path / "out", workers=1)
