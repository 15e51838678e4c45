import os
import re
import shlex

import pytest

import promptmix
from promptmix.cli.layout import table_lines, wrap
from promptmix.cli.output import print_table, say, say_verbatim, warn
from promptmix.cli.task_table import dataset_and_template
from promptmix.registry.quiet import quiet_tensorflow_import

DATASET = "a_dataset_with_quite_a_long_name"
TEMPLATE = "which_of_the_following_is_the_supposed_perturbation"
COLUMNS = ["Name", "Split", ">Score", "Notes"]
ROWS = [
    ["pets"],
    ["  kind", "test", "1.0", "3 cut"],
    ["  a_very_long_name", "test", "22.5", ""],
]


@pytest.fixture
def sheet(write_experiment):
    template = {"jinja": "{{ text }}? ||| {{ answer_choices[label] }}", "answer_choices": "a ||| b"}
    rows = [{"text": f"pet {number}", "label": number % 2} for number in range(4)]
    return write_experiment(
        rows={DATASET: rows},
        templates={DATASET: [template | {"name": name} for name in (TEMPLATE, "Why so?")]},
        toml='[mixtures]\ntrain = {groups = ["train"]}\nfew = {groups = ["train"], shots = 1}',
    )


def test_tables_fit_80_columns_and_split_no_name(cli, sheet, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    (tmp_path / "answers.txt").write_text("a\n" * 4)
    for command in (
        ["plan", "train", "--examples", 10**9],
        ["plan", "train", "--against", "few"],
        ["prepare", "*", "--workers", 1],
        ["store"],
        [
            "eval",
            f"{DATASET}_{TEMPLATE}",
            "--predictions",
            tmp_path / "answers.txt",
            "--split",
            "train",
        ],
    ):
        result = cli(*command, "-e", sheet)
        assert {DATASET, TEMPLATE} <= set(result.out.split()), result.out + result.err
        for line in result.out.splitlines():
            assert len(line) <= 80 or str(tmp_path) in line
            assert line == line.rstrip()
    assert re.search(r"\baccuracy\b", result.out)


def test_a_template_in_place_of_the_star_gives_the_full_name(sheet):
    for task in promptmix.load(sheet).tasks.values():
        heading, template = dataset_and_template(task)
        assert heading.replace("*", template) == f"{DATASET} ({task.name})"


def test_a_table_with_room_keeps_every_column():
    assert list(table_lines(COLUMNS, ROWS, None)) == [
        "Name                 Split   Score   Notes",
        "─" * 42,
        "pets",
        "  kind               test      1.0   3 cut",
        "  a_very_long_name   test     22.5",
    ]


def test_a_narrow_table_stacks_columns_and_loses_no_cell():
    assert list(table_lines(COLUMNS, ROWS, 20)) == [
        "Split: test",
        "Name           Score",
        "─" * 20,
        "pets",
        "  kind           1.0",
        "    Notes: 3 cut",
        "  a_very_long_name",
        "                22.5",
    ]


def test_cells_are_text_and_aligned_by_their_width_on_screen(capsys):
    print_table("Title", ["Name", ">Rows", "Why"], [["東京", 12345, "[red]a"], ["\x1b", 7, "b\nc"]])
    assert capsys.readouterr().out.splitlines()[3:5] == [
        "東京   12,345   [red]a",
        r"\x1b        7   b\nc",
    ]


def test_wrapping_keeps_the_indent_and_whatever_may_be_copied():
    text = '  Run `promptmix plan -e a.csv` or set rate = "by dataset" in /a/long/path/to/a.toml'
    assert wrap(text, 16) == [
        "  Run",
        "  `promptmix plan -e a.csv`",
        "  or set",
        '  rate = "by dataset"',
        "  in",
        "  /a/long/path/to/a.toml",
    ]


@pytest.mark.parametrize(("columns", "space"), [("", " "), ("12", "\n")])
def test_a_pipe_is_wrapped_only_if_columns_is_set(columns, space, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    say("one two three")
    say_verbatim("one two three")
    warn("one two\nquoted from a file", "note")
    assert capsys.readouterr() == (
        f"one two{space}three\none two three\n",
        f"note: one{space}two\nquoted from a file\n",
    )


def test_start_up_lines_are_shown_only_if_the_import_fails(capfd):
    with quiet_tensorflow_import():
        os.write(2, b"oneDNN custom operations are on\n")
    assert capfd.readouterr().err == ""

    def fail():
        with quiet_tensorflow_import():
            os.write(2, b"libtensorflow is missing\n")
            raise ImportError

    with pytest.raises(ImportError):
        fail()
    assert capfd.readouterr().err == "libtensorflow is missing\n"


@pytest.mark.parametrize("flag", ["--length", "--inputs-length", "--targets-length"])
def test_plan_refuses_a_length_with_against(cli, sheet, flag):
    result = cli("plan", "train", "--against", "few", flag, 64, "-e", sheet)
    assert result.status == 2
    assert f"{flag} cannot be used with --against" in result.err


def test_init_suggests_a_task_that_exists(cli, tmp_path):
    (tmp_path / "pets.csv").write_text("text,label\na cat,0\na dog,1\n")
    said = cli("init", tmp_path / "pets.csv", "--out", tmp_path / "mine").out
    _, *arguments = shlex.split(said.partition("Next:\n")[2].splitlines()[0])
    assert arguments[:2] == ["show", "pets_complete"]
    assert cli(*arguments).status == 0
