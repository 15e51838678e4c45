from promptmix.cli import output


def test_a_long_table_looks_as_a_short_one_does(capsys, monkeypatch):
    table = ("Title", ["Name", ">Rows", "Why"], [["東京", 12345, "[red]a"], ["b\x1b", 7, ""]])
    output.print_table(*table)
    short = capsys.readouterr().out

    monkeypatch.setattr(output, "_MOST_FOLDED_ROWS", 1)
    output.print_table(*table)

    assert capsys.readouterr().out == short
