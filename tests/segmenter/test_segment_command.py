import io


def test_one_sentence_on_each_line(cli, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfIt rained\r\nall day. We stayed [bold]in.\r\n")

    assert cli("segment", tmp_path / "a.txt").out == "It rained all day.\nWe stayed [bold]in.\n"


def test_json_holds_exact_slices_of_standard_input(cli, monkeypatch, write_model):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("é\r\nb.c".encode())))

    assert cli("segment", "-", "--model", write_model(), "--json").json == ["é\r\nb.", "c"]


def test_mistakes_get_one_message(cli, tmp_path, write_model):
    path = tmp_path / "a.txt"
    path.write_bytes(b"fine\ncaf\xe9")

    for arguments, message in [
        ([path], "a.txt:2: the file is not UTF-8"),
        ([tmp_path / "b.txt"], "b.txt: No such file"),
        ([path, "--model", write_model(config=None)], "'config' is missing"),
    ]:
        result = cli("segment", *arguments)
        assert (result.status, result.out) == (1, "")
        assert message in result.err
