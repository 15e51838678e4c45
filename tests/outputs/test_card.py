import json

import pyarrow.parquet as pq
import pytest

SHEET = "dataset,groups,source,{}\npets,train,pets,CC-BY-4.0\nbirds,train,birds,<b>|[x](y)\n"
ROWS = {
    name: [{"text": f"{name} {n}", "label": n % 2} for n in range(count)]
    for name, count in (("pets", 12), ("birds", 30))
}
TOML = "exclude = [\"birds_say\"]\n[datasets.pets]\nwhere = \"text not in ['pets 0', 'pets 1']\""


def table_of(card):
    lines = [line.strip("|").split("|") for line in card.read_text().splitlines() if "|" in line]
    header, _, *rows = ([cell.strip() for cell in line] for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


@pytest.mark.parametrize("column", ["license", "Licence"])
def test_an_export_and_a_stream_file_say_what_they_were_made_from(
    cli, write_experiment, tmp_path, column
):
    sheet, file = write_experiment(SHEET.format(column), TOML, rows=ROWS), tmp_path / "s/a.parquet"
    assert cli("export", "train", "-e", sheet, "--out", tmp_path / "out").status == 0
    assert cli("stream", "train", "-e", sheet, "--out", file, "--examples", 40).status == 0

    cards = tmp_path / "out/README.md", tmp_path / "s/_a.parquet.md"
    exported, streamed = map(table_of, cards)
    assert exported["pets"].pop("Examples") == "20 (40.0%)"
    drawn = sum(task.startswith("pets") for task in pq.read_table(file.parent)["task"].to_pylist())
    assert streamed["pets"].pop("Examples") == f"{drawn} ({drawn / 40:.1%})"
    record = json.loads((tmp_path / "out/promptmix.json").read_text())
    fingerprint = record["tasks"]["pets_say"]["splits"]["train"]["provenance"]["data"][:16]
    pets = {"Dataset": "pets", "Split": "train", "Source": "pets", "Fingerprint": fingerprint}
    pets |= {"License": "CC-BY-4.0", "Rows removed": "2 filtered"}
    assert exported["pets"] == streamed["pets"] == pets
    assert streamed["birds"]["License"] == "&#60;b&#62;&#124;&#91;x&#93;(y)"
    assert "Left out (excluded): birds_say." in cards[1].read_text()
    assert str(tmp_path) not in cards[0].read_text() + cards[1].read_text()


def test_an_edited_card_of_a_stream_file_is_kept(cli, write_experiment, tmp_path):
    (card := tmp_path / "_a.jsonl.md").write_text("Mine")
    options = ("--out", tmp_path / "a.jsonl", "--examples", 4)

    assert "_a.jsonl.promptmix.md" in cli("stream", "train", "-e", write_experiment(), *options).err
    assert card.read_text() == "Mine"
