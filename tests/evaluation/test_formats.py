import json
import shutil
import socket
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import promptmix
from promptmix.models.records import FORMAT_FILE, record_format
from promptmix.models.torch_backend import TorchBackend
from promptmix.vocabulary import ModelSpec

TWIN = "pets_kind_score_eval"
ROWS = [{"text": f"pet {n}" + " is small" * (n % 4), "label": n % 2} for n in range(8)]
SHOTS = '[mixtures.few]\ngroups = ["train"]\nprompts = "original"\nshots = 2\n'


def answers(folder, task=TWIN):
    (path,) = (folder / task).glob("*.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def trained(sheet, task, model, prompt_format):
    """By row, the first example that the stream gives for it."""
    stream = promptmix.stream(
        task, experiment=str(sheet), model=str(model), prompt_format=prompt_format
    )
    return {example["row"]: example for _, example in zip(ROWS, stream, strict=False)}


@pytest.fixture(scope="module")
def log_probability(tiny_chat):
    model = AutoModelForCausalLM.from_pretrained(tiny_chat)

    @torch.no_grad()
    def summed(example):
        ids, labels = (torch.tensor([list(example[k])]).long() for k in ("input_ids", "labels"))
        count = int((labels != -100).sum())
        return -float(model(ids, labels=labels).loss) * count, count

    return summed


@pytest.fixture
def run(cli, write_experiment):
    def evaluate(*more, toml=""):
        sheet = write_experiment(rows={"pets": ROWS}, toml=toml)
        return cli("eval", "-e", sheet, "--json", "--split", "train", *more)

    return evaluate


@pytest.mark.parametrize("prompt_format", ["chat", "completion"])
@pytest.mark.parametrize("task", ["pets_kind", "pets_kind_2shot"])
def test_a_choice_scores_as_the_labels_that_train_it(
    run, tiny_chat, tmp_path, log_probability, prompt_format, task
):
    twin, out = f"{task}_score_eval", tmp_path / "out"
    options = ["--model", tiny_chat, "--prompt-format", prompt_format, "--out", out]
    result = run(twin, *options, toml=f'system = "Name the pet."\n{SHOTS}')
    examples = trained(tmp_path / "mine.csv", task, tiny_chat, prompt_format)

    assert result.json["prompt_format"] == prompt_format
    assert len(answers(out, twin)) == len(ROWS)
    for answer in answers(out, twin):
        (gold,) = answer["gold"]
        expected = log_probability(examples[answer["row"]])
        assert (answer["scores"][gold], answer["tokens"][gold]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("most", [None, 40])
def test_answers_and_choices_follow_the_generation_prompt(
    write_experiment, tiny_chat, tmp_path, monkeypatch, most
):
    """As Qwen3's template does, this one writes empty reasoning tags if an answer has none."""
    folder = shutil.copytree(tiny_chat, tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    empty = "<think>\n\n</think>\n\n"
    tags = "{% if turn.role == 'assistant' and '</think>' not in turn.content %}" + empty
    content = "{{ turn.content }}"
    tokenizer.chat_template = tokenizer.chat_template.replace(
        content, tags + "{% endif %}" + content
    )
    tokenizer.save_pretrained(folder)
    choices = ["cat", "<think>It barks.</think>dog", "fish"]
    template = {"name": "kind", "jinja": "{{ text }}? ||| {{ answer_choices[label] }}"}
    templates = {"pets": [template | {"answer_choices": " ||| ".join(choices)}]}
    rows = [{"text": "a pet " * 30, "label": label} for label in (0, 1)]
    sheet = write_experiment(templates=templates, rows={"pets": {"test": rows}})
    asked, generate = [], TorchBackend.generate

    def spy(self, requests, *rest):
        asked.extend(tokenizer.decode(request.context) for request in requests)
        return generate(self, requests, *rest)

    monkeypatch.setattr(TorchBackend, "generate", spy)
    options = {"out": tmp_path / "out", "max_input_tokens": most, "max_new_tokens": 1}
    results = promptmix.evaluate([TWIN, "pets_kind"], sheet, model=folder, **options)

    # Nothing that the model reads depends on the right answer.
    first, second = answers(tmp_path / "out")
    assert (results.failures, first["truncated"]) == ({}, bool(most))
    assert first["scores"] == pytest.approx(second["scores"], abs=1e-4)
    assert asked[0] == asked[1] and asked[0].endswith("?<|im_end|>\n<|im_start|>assistant\n")
    model = AutoModelForCausalLM.from_pretrained(folder)
    for position, choice in enumerate([] if most else choices):
        context = tokenizer(asked[0]).input_ids
        answer = tokenizer(f"{empty * ('think' not in choice)}{choice}<|im_end|>").input_ids
        ids, labels = torch.tensor([[context + answer], [[-100] * len(context) + answer]])
        expected = -model(ids, labels=labels).loss.item() * len(answer)
        assert first["scores"][position] == pytest.approx(expected, abs=1e-3)
        assert first["tokens"][position] == len(answer)


def test_chat_choices_that_are_too_long_alone_are_cut_and_a_short_frame_is_refused(
    cli, write_experiment, tiny_chat, tmp_path
):
    folder = shutil.copytree(tiny_chat, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 60}))
    choices = " ||| ".join(["cat " * 90, "dog " * 80, "cat"])
    template = {"name": "kind", "jinja": "{{ text }} ||| {{ answer_choices[label] }}"}
    templates = {"pets": [template | {"answer_choices": choices}]}
    sheet = write_experiment(templates=templates, rows={"pets": {"test": ROWS[:1]}})
    command = ["eval", TWIN, "-e", sheet, "--model", folder]

    assert cli(*command, "--out", tmp_path / "out").status == 0
    (answer,) = answers(tmp_path / "out")
    assert answer["truncated"]
    assert answer["tokens"][2] < min(answer["tokens"][:2]) <= max(answer["tokens"]) < 60
    refused = cli(*command, "--max-input-tokens", 3)
    assert (refused.status, "Allow at least" in refused.err) == (1, True), refused.err


def test_a_stored_conversation_is_asked_in_its_turns(cli, write_experiment, tiny_chat, monkeypatch):
    said = ["Hello", "Hi there", "Name a pet", "cat"]
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(said)]
    toml = '[datasets.talk]\nshape = "messages"'
    sheet = write_experiment(toml=toml, rows={"talk": [{"messages": turns}]}, templates={})
    asked, generate = [], TorchBackend.generate

    def spy(self, requests, *rest):
        asked.extend(request.context for request in requests)
        return generate(self, requests, *rest)

    monkeypatch.setattr(TorchBackend, "generate", spy)
    options = ["--model", tiny_chat, "--split", "train", "--max-new-tokens", 2]
    result = cli("eval", "talk_messages", "-e", sheet, *options)

    tokenizer = AutoTokenizer.from_pretrained(tiny_chat)
    expected = tokenizer.apply_chat_template(turns[:-1], add_generation_prompt=True)["input_ids"]
    assert asked == [tuple(expected)], result.err
    assert "Prompt format: chat." in result.out


def test_a_model_with_a_chat_template_is_scored_with_it(run, tiny_chat, tiny_t5, tmp_path):
    default = run(TWIN, "--model", tiny_chat, "--out", tmp_path / "a", toml=f'model = "{tiny_t5}"')
    run(TWIN, "--model", tiny_chat, "--prompt-format", "chat", "--out", tmp_path / "b")

    assert (default.json["prompt_format"], default.err) == ("chat", "")
    assert answers(tmp_path / "a") == answers(tmp_path / "b")


def test_the_toml_file_selects_a_format_and_the_model(run, tiny_chat):
    by_flag = run(TWIN, "--model", tiny_chat, "--prompt-format", "chat")
    named = f'model = "{tiny_chat}"'

    assert run(TWIN, toml=named).json == by_flag.json
    assert run(TWIN, "--model", f"{tiny_chat}/", toml=named).json == by_flag.json
    assert run(TWIN, "--model", tiny_chat, toml='prompt_format = "chat"').json == by_flag.json
    assert (by_flag.err, run(TWIN).status) == ("", 2)


def test_a_checkpoints_record_wins_over_the_toml_file_and_not_the_flag(run, tiny_chat, tmp_path):
    folder = shutil.copytree(tiny_chat, tmp_path / "trained")
    record_format(ModelSpec(str(folder), system="Be brief."), folder)
    run(TWIN, "--model", folder, "--out", tmp_path / "a", toml='prompt_format = "completion"')
    run(TWIN, "--out", tmp_path / "b", toml=f'model = "{tiny_chat}"\nsystem = "Be brief."')
    other = run(TWIN, "--model", folder, "--prompt-format", "completion")

    assert answers(tmp_path / "a") == answers(tmp_path / "b")
    assert other.json["prompt_format"] == "completion"
    assert "was trained in the format chat" in other.err
    (folder / FORMAT_FILE).write_text('{"format": 1, "prompt_format": "chatty", "system": null}')
    assert "is damaged" in run(TWIN, "--model", folder).err


def test_saved_answers_depend_on_the_format_and_the_system_turn(run, tiny_chat, tmp_path):
    options = [TWIN, "--model", tiny_chat, "--out", tmp_path / "out"]
    first = run(*options, "--prompt-format", "chat")

    assert run(*options, "--prompt-format", "chat").json == first.json
    for toml in ('prompt_format = "completion"', 'prompt_format = "chat"\nsystem = "Hi."'):
        assert "another prompt format" in run(*options, toml=toml).err


def test_fitting_counts_the_models_tokens(run, tiny_chat, tmp_path):
    def fitted():
        toml = 'fit = "sentences"\ninputs_length = 8\nvocabulary = "missing.model"'
        return run(TWIN, "--model", tiny_chat, toml=toml)

    (tmp_path / "missing.model").write_text("not a model")
    (task,) = fitted().json["tasks"]
    assert task["fitted"] + task["impossible"] > 0


def test_an_adapter_is_scored_in_its_recorded_format(run, tiny_chat, tmp_path):
    from peft import LoraConfig, get_peft_model

    base = AutoModelForCausalLM.from_pretrained(tiny_chat)
    adapted = get_peft_model(base, LoraConfig(r=2, init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(tmp_path / "merged")
    for name in ("adapter", "merged"):
        AutoTokenizer.from_pretrained(tiny_chat).save_pretrained(tmp_path / name)
        record_format(ModelSpec(str(tiny_chat)), tmp_path / name)
        result = run(TWIN, "--model", tmp_path / name, "--out", tmp_path / f"of-{name}")
        assert result.json["prompt_format"] == "chat"
    run(TWIN, "--model", tiny_chat, "--prompt-format", "chat", "--out", tmp_path / "of-base")

    adapter, merged, plain = (
        [score for answer in answers(tmp_path / f"of-{name}") for score in answer["scores"]]
        for name in ("adapter", "merged", "base")
    )
    assert adapter == pytest.approx(merged, abs=1e-4)
    assert adapter != pytest.approx(plain, abs=1e-4)


@pytest.mark.slow
def test_two_processes_share_the_tasks_and_give_the_results_of_one(
    run, tiny_chat, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    tasks = [TWIN, "pets_say", "pets_kind_2shot_score_eval"]
    options = [*tasks, "--model", tiny_chat, "--prompt-format", "chat", "--max-new-tokens", 3]
    one = run(*options, "--out", tmp_path / "one", toml=SHOTS)
    # What one process left when it was killed, with a mark that shows if it is made again.
    two = shutil.copytree(tmp_path / "one", tmp_path / "two")
    first = answers(two, "pets_say")[0]
    del first["checksum"]
    kept = json.dumps(first | {"inputs": "kept"})
    (two / "pets_say/train.jsonl").write_text(f"{kept}\n{kept[:20]}")
    for task in tasks[::2]:
        shutil.rmtree(two / task)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    command += ["--num_processes", 2, "--main_process_port", port, "-m", "promptmix", "eval"]
    command += [*options, "-e", tmp_path / "mine.csv", "--out", two, "--json", "--split", "train"]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == one.json
    saved = json.loads((two / "results.json").read_text())["tasks"]
    assert sorted(saved, key=lambda task: tasks.index(task["name"])) == one.json["tasks"]
    assert answers(two) == answers(tmp_path / "one")
    assert [each["inputs"] for each in answers(two, "pets_say")] == ["kept", *["Say it"] * 7]
    assert run(*options, "--out", two, toml=SHOTS).json == one.json
