import gzip
import subprocess
import sys
from pathlib import Path

import pytest
from train_segmenter import treebank

from promptmix.segmenter import Segmenter, SegmenterError

CONLLU = "".join(
    line if line[0] in "#\n" else "{}\t{}\t_\t_\t_\t_\t_\t_\t_\t{}\n".format(*line.split())
    for line in """\
# newdoc id = a
# newpar
1-2 Don't _
1 Do _
2 n't _
3 go SpaceAfter=No
3.1 there _
4 . _

1 Stay _

# newpar id = b
1 Why Gloss=why|SpaceAfter=No
2 ? _
""".splitlines(keepends=True)
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conllu", CONLLU.encode()),
        ("a.conllu", CONLLU.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.conllu.gz", gzip.compress(CONLLU.encode())),
    ],
    ids=["plain", "windows", "gzip"],
)
def test_paragraphs_are_rebuilt_from_surface_tokens(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)

    first, second = treebank.read_treebank(tmp_path / name)

    assert [treebank.raw_text(first), treebank.raw_text(second)] == ["Don't go. Stay", "Why?"]
    assert treebank.token_spans(first) == [(0, 5), (6, 8), (8, 9), (10, 14)]
    assert treebank.sentence_spans(first) == [(0, 9), (10, 14)]
    assert [token.multiword for token in first[0]] == [True, False, False]


@pytest.mark.parametrize(
    ("content", "message"), [("# a\n1 Go\n", ":2: this is not a word"), ("", "no sentences")]
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "a.conllu").write_text(content)

    with pytest.raises(SegmenterError, match=message):
        treebank.read_treebank(tmp_path / "a.conllu")


def test_a_span_is_right_only_if_both_ends_are():
    assert treebank.span_f1([[(0, 2), (3, 5)], [(0, 4)]], [[(0, 5)], [(0, 4)]]) == 40


@pytest.mark.slow
def test_the_training_script_learns_a_treebank(tmp_path):
    script = Path(__file__).parents[2] / "scripts/train_segmenter"
    train, dev, model = (tmp_path / name for name in ("train.conllu", "dev.conllu", "a.onnx"))
    train.write_text(f"{CONLLU}\n" * 600)
    dev.write_text(CONLLU)
    options = ["--out", model, "--language", "en", "--epochs", "12"]

    subprocess.run([sys.executable, script, train, dev, *options], check=True)

    assert Segmenter(model).sentences("Don't go. Stay") == ["Don't go.", "Stay"]
