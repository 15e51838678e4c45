"""Follows each page of the manual from top to bottom, in a folder that holds `data/sample`.

A listing is run if it is `sh`, `console` or `python`, unless it is marked `not-run`. One with a
`title` is written to that path. The models are tiny, with random weights and the real tokenizers.
"""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
CHAT, T5S = "HuggingFaceTB/SmolLM2-135M-Instruct", ("google-t5/t5-small", "google/flan-t5-small")
# What these print depends on the weights.
UNPREDICTABLE = {"train", "eval", "compare"}
KOREAN = "sentence1\tsentence2\tgold_label\n비가 온다.\t날씨가 맑다.\tcontradiction\n"


def steps(page):
    for fence in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        language, *marks = fence.info.split() or [""]
        if title := re.search(r'title="(.*)"', fence.info):
            yield Path(title[1]), fence.content
        elif language in ("sh", "console", "python") and "not-run" not in marks:
            yield language, fence.content


def commands(language, listing):
    """Each command's words, with the output that the listing shows for it."""
    listing = listing.replace("\\\n", " ")
    if language == "sh":
        return [(shlex.split(line, comments=True), "") for line in listing.splitlines()]
    parts = (part.partition("\n") for part in re.split(r"(?m)^\$ ", listing)[1:])
    return [(shlex.split(line, comments=True), shown) for line, _, shown in parts]


def shows(shown, printed):
    """Whether `printed` has the lines of `shown`, where `...` stands for any text."""
    pieces = (re.escape(" ".join(piece.split())) for piece in shown.split("..."))
    return re.fullmatch(" ?.*".join(pieces), " ".join(printed.split())) is not None


PAGES = [page for page in sorted(ROOT.glob("docs/**/*.md")) if any(steps(page))]


@pytest.fixture(scope="module")
def stand_ins(shared, tmp_path_factory):
    import torch
    import transformers as hf

    torch.manual_seed(0)
    chat, t5 = tmp_path_factory.mktemp("chat"), tmp_path_factory.mktemp("t5")
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    hf.LlamaForCausalLM(hf.AutoConfig.from_pretrained(CHAT, **small, **heads)).save_pretrained(chat)
    hf.AutoTokenizer.from_pretrained(CHAT).save_pretrained(chat)
    small = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(decoder_start_token_id=0, **small)
    hf.T5ForConditionalGeneration(config).save_pretrained(t5)
    hf.AutoTokenizer.from_pretrained(T5S[0]).save_pretrained(t5)
    return {CHAT: str(chat), **dict.fromkeys(T5S, str(t5))}


@pytest.fixture
def folder(shared, tmp_path, monkeypatch):
    """With the files that the guides take a reader to have."""
    import datasets

    shutil.copytree(ROOT / "data/sample", tmp_path / "data/sample")
    (tmp_path / "natural-instructions").symlink_to(shared / "data/collections/natural-instructions")
    (tmp_path / "xp3").mkdir()
    (tmp_path / "xp3/promptsource").symlink_to(shared / "data/collections/xp3")
    (tmp_path / "xnli_ko.tsv").write_text(KOREAN, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delitem(sys.modules, "promptmix.t0", raising=False)  # Importing it registers it.
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


def follow(page, cli, monkeypatch, stand_ins):
    names = {}
    for kind, text in steps(page):
        for model, stand_in in stand_ins.items():
            text = text.replace(model, stand_in)
        if isinstance(kind, Path):
            kind.parent.mkdir(parents=True, exist_ok=True)
            kind.write_text(text, encoding="utf-8")
        elif kind == "python":
            exec(text, names)
        else:
            for (program, *arguments), shown in commands(kind, text):
                if program == "export":
                    monkeypatch.setenv(*arguments[0].split("="))
                    continue
                assert program == "promptmix"
                result = cli(*arguments)
                assert result.status == shown.startswith("error "), (
                    arguments,
                    result.out,
                    result.err,
                )
                if shown and arguments[0] not in UNPREDICTABLE:
                    assert shows(shown, result.out), f"{arguments} printed:\n{result.out}"


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_runs_and_prints_what_it_shows(page, cli, seqio, stand_ins, folder, monkeypatch):
    follow(page, cli, monkeypatch, stand_ins)


def test_the_readmes_example_works_when_pasted_in_an_empty_folder(
    cli, shared, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    follow(ROOT / "README.md", cli, monkeypatch, stand_ins={})

    rows = map(json.loads, Path("mixed.jsonl").read_text(encoding="utf-8").splitlines())
    assert {(row["inputs_pretokenized"], row["targets_pretokenized"]) for row in rows} == {
        ("I read it in one night. Is this review positive?", "Yes"),
        ("The ending explains nothing. Is this review positive?", "No"),
    }


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("a  1\nb  2\nc  3\n", True),
        ("...\nb 2\n...\n", True),
        ("a 1\n...\n", True),
        ("a 1\nc 3\n", False),
        ("a 1\nb 2\n", False),
        ("...\nb 5\n...\n", False),
    ],
)
def test_shown_output_may_leave_out_only_what_it_marks(shown, expected):
    assert shows(shown, "a   1\nb   2\nc   3\n") == expected
