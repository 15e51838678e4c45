import json

import pytest

from promptmix.models.torch_backend import TorchBackend
from promptmix.system.checksums import unseal

MIXTURES = "".join(
    f'[mixtures.few{n}]\ngroups = ["train"]\nprompts = "original"\nshots = {n}\n' for n in (1, 2)
)
ROWS = [{"text": f"pet {n}", "label": n % 2} for n in range(4)]
ZERO, FEW = "pets_kind_score_eval", "pets_kind_2shot_score_eval"


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    """The folder of a GPT-2 with random weights, and a token for each byte."""
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("gpt2")
    transformers.ByT5Tokenizer(extra_ids=0).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.GPT2Config(vocab_size=259, initializer_range=0.5, **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(cli, write_experiment, out):
    def run(model, *names, top=""):
        sheet = write_experiment(toml=top + MIXTURES, rows={"pets": {"train": ROWS, "test": ROWS}})
        return cli("eval", *names, "-e", sheet, "--model", model, "--out", out, "--json")

    return run


def answers(out, task):
    return [json.loads(line) for line in (out / task / "test.jsonl").read_text().splitlines()]


def joined_score(folder, start, answer):
    import torch
    import transformers

    model = transformers.GPT2LMHeadModel.from_pretrained(folder)
    ids = torch.tensor([[byte + 3 for byte in (start + answer).encode()]])
    each = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
    return each[-len(answer) :].sum().item()


def test_each_number_of_shots_has_its_own_median(cli, write_experiment, tmp_path):
    sheet = write_experiment(toml=MIXTURES, rows={"pets": {"train": ROWS, "test": ROWS}})
    guesses = {"pets_kind": "dog cat " * 2, "pets_kind_1shot": "cat " * 4}
    guesses["pets_kind_2shot"] = "cat dog " * 2
    for name, words in guesses.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(words.split()))
    command = ["eval", *guesses, "-e", sheet, "--predictions", tmp_path]
    result = cli(*command, "--json").json

    assert [task["shots"] for task in result["tasks"]] == [0, 1, 2]
    assert [(d["shots"], d["median"]) for d in result["datasets"]] == [(0, 0), (1, 50), (2, 100)]
    lines = [line.split()[:6] for line in cli(*command).out.splitlines()]
    assert ["pets", "2", "generate", "accuracy", "1", "100.0"] in lines


@pytest.mark.parametrize(("top", "shown"), [("", 2), ('fit = "sentences"\ninputs_length = 8\n', 0)])
def test_choices_follow_a_line_feed_even_if_no_demonstration_fits(run, gpt2, out, top, shown):
    assert run(gpt2, ZERO, FEW, top=top).status == 0
    zero, few = answers(out, ZERO)[0], answers(out, FEW)[0]

    assert few["inputs"].count("\n\n") == shown
    expected = [joined_score(gpt2, few["inputs"] + "\n", text) for text in ("cat", "dog")]
    assert few["scores"] == pytest.approx(expected, rel=1e-4)
    expected = [joined_score(gpt2, zero["inputs"], text) for text in (" cat", " dog")]
    assert zero["scores"] == pytest.approx(expected, rel=1e-4)


def test_generation_follows_a_line_feed(run, gpt2, out, monkeypatch):
    asked, generate = [], TorchBackend.generate

    def spy(self, requests, *rest):
        asked.extend(self.tokenizer.decode(request.context) for request in requests)
        return generate(self, requests, *rest)

    monkeypatch.setattr(TorchBackend, "generate", spy)
    run(gpt2, "pets_kind_2shot", "--max-new-tokens", 2)

    assert asked == [record["inputs"] + "\n" for record in answers(out, "pets_kind_2shot")]


@pytest.mark.parametrize(("model", "stale"), [("gpt2", [FEW]), ("tiny_t5", [])])
def test_only_a_decoders_few_shot_answers_of_0_2_0_are_stale(run, out, request, model, stale):
    """They followed a space in place of a line feed."""
    folder = request.getfixturevalue(model)
    run(folder, ZERO, FEW)
    saved = unseal((out / "results.json").read_bytes())
    for item in [*saved["tasks"], *saved["datasets"], *saved["data"].values()]:
        item.pop("shots", None)
        item.pop("cut", None)
    (out / "results.json").write_text(json.dumps(saved | {"format": 1}))

    again = run(folder, ZERO, FEW)
    assert [failure["name"] for failure in again.json["failures"]] == stale
    assert ("separator before the answer" in again.err) == bool(stale)
