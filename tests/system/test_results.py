from dataclasses import dataclass
from pathlib import Path

from promptmix.cli.output import say
from promptmix.system.errors import naming_flags, option
from promptmix.system.results import Table


@dataclass(frozen=True)
class Pets(Table):
    names: tuple[str, ...]
    file: Path = Path("pets.csv")

    def summary(self):
        return f"{len(self.names)} pets"

    def records(self):
        return [{"name": name, "legs": 4, "note": None} for name in self.names]


def test_a_result_is_plain_json_a_frame_and_a_short_repr():
    pets = Pets(("cat", "dog"))
    assert pets.to_json() == {"names": ["cat", "dog"], "file": "pets.csv"}
    assert pets.to_pandas()["name"].tolist() == ["cat", "dog"]
    assert repr(pets) == "<Pets 2 pets>"


def test_a_notebook_gets_text_as_text_and_only_the_first_rows():
    page = Pets(("<script>x</script>",) * 1000)._repr_html_()
    assert "<script>" not in page and page.count("&lt;script&gt;") == 40
    assert "960 more rows" in page and "note" not in page


def test_an_option_is_a_keyword_in_python_and_a_flag_on_the_command_line():
    def words():
        switches = option("input_eos", True), option("input_eos", False)
        return [option("split", "train"), option("batch_size", 2), option("out"), *switches]

    with naming_flags():
        assert " ".join(words()) == "--split train --batch-size 2 --out --input-eos --no-input-eos"
    assert " ".join(words()) == 'split="train" batch_size=2 out= input_eos=True input_eos=False'


def test_characters_that_reorder_text_are_shown_as_escapes(capsys):
    name = "cat\u202egod"
    say(name)
    assert r"cat\u202egod" in Pets((name,))._repr_html_()
    assert capsys.readouterr().out == "cat\\u202egod\n"
