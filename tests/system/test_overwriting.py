"""No command replaces a file that promptmix did not write, and each replaces its own."""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "promises/stored"
ROWS = [{"text": f"pet {number}", "label": number % 2} for number in range(4)]
HELD_OUT = [{"text": f"stray {number}", "label": number % 2} for number in range(4)]
EVAL = "eval pets_say --split test --predictions answers.txt --out out"
# A command, and a file that it writes.
WRITERS = [
    ("stream train --examples 3 --out out/mix.jsonl", "mix.jsonl"),
    ("stream train --examples 3 --out out/mix.parquet", "mix.parquet"),
    ("check --workers 1 --leave-out out/rows.json", "rows.json"),
    ("report --workers 1 --out out/page.html", "page.html"),
    (EVAL, "pets_say/test.jsonl"),
    (EVAL, "results.json"),
    ("export pets_say --workers 1 --format jsonl --out out", "pets_say/train.jsonl"),
    ("export pets_say --workers 1 --out out", "promptmix.json"),
    ("cache pets_say --workers 1 --out out", "pets_say/train.tfrecord-00000-of-00001"),
    ("cache pets_say --workers 1 --out out", "pets_say/info.train.json"),
    ("cache pets_say --workers 1 --out out", "pets_say/promptmix.json"),
    ("init pets --out out", "experiment.csv"),
]


@pytest.fixture
def run(cli, write_experiment, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "PROMPTMIX_EXPERIMENT",
        str(write_experiment(rows={"pets": {"train": ROWS, "test": HELD_OUT}})),
    )
    monkeypatch.chdir(tmp_path)
    Path("answers.txt").write_text("pet\n" * 4)
    return lambda command: cli(*command.split())


@pytest.mark.parametrize("content", ['{"task": "a", "row": 1}\n', ""], ids=["text", "empty"])
@pytest.mark.parametrize(("command", "file"), WRITERS)
def test_a_file_of_the_users_is_kept(run, command, file, content):
    path = Path("out", file)
    path.parent.mkdir(parents=True)
    path.write_text(content)

    done = run(command)

    assert (done.status, path.read_text()) == (1, content)
    assert str(path) in done.err


@pytest.mark.parametrize(("command", "file"), WRITERS)
def test_a_link_is_kept_even_if_it_leads_nowhere(run, command, file):
    path = Path("out", file)
    path.parent.mkdir(parents=True)
    path.symlink_to("elsewhere")

    assert f"{path} is a symbolic link" in run(command).err
    assert path.is_symlink()
    assert not path.exists()


@pytest.mark.parametrize("command", sorted({command for command, _ in WRITERS[:-1]}))
def test_a_command_can_be_run_again(run, command):
    assert [run(command).status, run(command).status] == [0, 0]


@pytest.mark.parametrize("file", ["pets/train.jsonl", "link/train.jsonl"])
def test_a_stream_does_not_replace_its_dataset(run, file):
    Path("link").symlink_to("pets")
    before = Path(file).read_bytes()

    assert "holds a dataset" in run(f"stream train --examples 3 --out {file}").err
    assert Path(file).read_bytes() == before


@pytest.mark.parametrize(("command", "file"), [WRITERS[0], WRITERS[6]])
def test_our_own_file_is_kept_once_a_dataset_reads_it(run, write_experiment, command, file):
    run(command)
    before = Path("out", file).read_bytes()
    say = [{"name": "say", "jinja": "Say it again ||| yes"}]
    write_experiment(
        f"dataset,groups,source\npets,train,pets\nagain,other,out/{file}\n",
        templates={"pets": say, "again": say},
    )

    assert "holds a dataset" in run(command).err
    assert Path("out", file).read_bytes() == before


@pytest.mark.parametrize(("command", "file"), [WRITERS[0], WRITERS[4], WRITERS[6]])
def test_a_file_that_the_user_put_in_place_of_ours_is_kept(run, command, file):
    run(command)
    mine = '{"text": "mine"}\n' * 100
    Path("out", file).write_text(mine)

    assert run(command).status == 1
    assert Path("out", file).read_text() == mine


def test_a_chart_of_the_users_is_kept(run):
    run(EVAL)
    command = "report out --out page.html --svg charts"
    assert [run(command).status, run(command).status] == [0, 0]
    chart = min(Path("charts").iterdir())
    chart.write_text("<svg/>")

    assert "--svg" in run(command).err
    assert chart.read_text() == "<svg/>"


@pytest.mark.parametrize("version", ["0.2.0", "0.3.0"])
@pytest.mark.parametrize(
    "command",
    [
        "stream train --examples 3 --out stream.jsonl",
        "stream train --examples 3 --out stream.parquet",
        "check --workers 1 --leave-out left_out.json",
        "export claims_follows --format jsonl --workers 1 --out export",
        "cache claims_follows --workers 1 --out cache",
    ],
)
def test_what_a_release_wrote_is_ours(cli, tmp_path, monkeypatch, version, command):
    monkeypatch.chdir(shutil.copytree(STORED / version, tmp_path / version))
    template = Path("templates/claims/templates.yaml")
    template.write_text(template.read_text().replace(" ||| {{", " Well? ||| {{", 1))

    assert cli(*command.split(), "-e", "tiny.csv").status == 0


@pytest.mark.parametrize("command", [WRITERS[6][0], WRITERS[8][0]])
def test_only_our_own_temporary_files_are_cleared_away(run, command):
    mine = [Path("out/.notes.partial"), Path("out/pets_say/.notes.partial")]
    mine[1].parent.mkdir(parents=True)
    for path in mine:
        path.write_text("mine")

    assert run(command).status == 0
    assert all(path.exists() for path in mine)
