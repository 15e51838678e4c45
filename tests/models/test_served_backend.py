import json
import runpy
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import promptmix
from promptmix.system.errors import ModelError

KEY = "sk-not-a-real-key"
CHOICES = ["cat", "a big dog", "a big 猫 🐈"]
TEMPLATE = {
    "name": "kind",
    "jinja": "{{ text }} ||| {{ answer_choices[label] }}",
    "answer_choices": " ||| ".join(CHOICES),
}
QUESTIONS = ["What is the capital of France?", "Name a pet.", "What is 2 plus 3?", "Say hello."]
TASKS = ["pets_kind_score_eval", "pets_kind"]


class StandIn(BaseHTTPRequestHandler):
    """Runs a real model. Its `kind` is "vllm", "llama.cpp", "plain" or "zeros"."""

    def do_GET(self):
        self.reply(200, {"data": [{"id": "tiny", "max_model_len": self.server.positions}]})

    def do_POST(self):
        server = self.server
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (key := self.headers["Authorization"]) != f"Bearer {KEY}":
            return self.reply(401, {"error": {"message": f"Incorrect key: {key}"}})
        with server.lock:
            server.asked.append(asked)
            if self.path != "/v1/completions" or server.fails(len(server.asked)):
                return self.reply(503, {"error": {"message": "Gone."}})
            if len(asked["prompt"]) + asked["max_tokens"] > server.positions:
                return self.reply(400, {"error": {"message": "Too long."}})
            return self.reply(200, {"choices": [self.complete(asked)]})

    def complete(self, asked):
        import torch

        server, prompt, new, reason = self.server, asked["prompt"], [], "length"
        while len(new) < asked["max_tokens"] and reason == "length":
            with torch.no_grad():
                table = server.model(torch.tensor([prompt + new])).logits[0].log_softmax(-1)
            new.append(int(next(iter(asked.get("logit_bias", ())), table[-1].argmax())))
            text = server.tokenizer.decode(new)
            for stop in filter(text.__contains__, asked.get("stop", ())):
                text, reason = text.partition(stop)[0], "stop"
        found = None
        if server.kind == "vllm" and asked.get("echo"):
            values = [float(table[at, id_]) for at, id_ in enumerate((prompt + new)[1:])]
            found = {"token_logprobs": [None, *values]}
        elif server.kind == "llama.cpp" and "logprobs" in asked and "\ufffd" not in text:
            ids = [new[0], *table[-1].argsort(descending=True)[: asked["logprobs"]].tolist()]
            own, *top = ({"id": id_, "logprob": float(table[-1, id_])} for id_ in ids)
            found = {"content": [own | {"top_logprobs": top}]}
        elif server.kind == "zeros":
            forced = [{"id": new[0], "logprob": 0}]
            found = {"token_logprobs": [0] * len(prompt + new), "content": forced}
        return {"text": text, "finish_reason": reason, "logprobs": found}

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tiny_chat, monkeypatch):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.model = AutoModelForCausalLM.from_pretrained(tiny_chat)
        server.tokenizer = AutoTokenizer.from_pretrained(tiny_chat)
        server.kind, server.positions, server.asked = "vllm", 2048, []
        server.lock, server.fails = threading.Lock(), lambda count: False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def sheet(write_experiment):
    rows = [{"text": text, "label": n % 3} for n, text in enumerate(QUESTIONS)]
    return write_experiment(templates={"pets": [TEMPLATE]}, rows={"pets": {"test": rows}})


@pytest.fixture
def ask(server, sheet, tiny_chat, tmp_path):
    def evaluate(tasks=TASKS, **more):
        options = {"endpoint": server.url, "served_name": "tiny", "out": tmp_path / "served"}
        return promptmix.evaluate(tasks, sheet, model=tiny_chat, max_new_tokens=4, **options | more)

    return evaluate


def assert_same_answers(one, other, tolerance):
    for task in TASKS:
        files = (folder / task / "test.jsonl" for folder in (one, other))
        for a, b in zip(*(map(json.loads, x.read_text().splitlines()) for x in files), strict=True):
            assert a.pop("scores", 0) == pytest.approx(b.pop("scores", 0), abs=tolerance)
            assert a | {"checksum": 0} == b | {"checksum": 0}


@pytest.mark.parametrize(
    ("kind", "prompt_format"), [("vllm", "chat"), ("llama.cpp", "chat"), ("vllm", "completion")]
)
def test_a_server_gives_the_answers_of_our_process(ask, server, tmp_path, kind, prompt_format):
    server.kind, server.fails = kind, lambda count: count == 3
    ask(prompt_format=prompt_format)
    ask(prompt_format=prompt_format, endpoint=None, served_name=None, out=tmp_path / "own")

    assert_same_answers(tmp_path / "served", tmp_path / "own", 1e-4)
    assert all(KEY not in path.read_text() for path in (tmp_path / "served").rglob("*.json*"))


@pytest.mark.parametrize("kind", ["plain", "zeros"])
def test_a_server_without_log_probabilities_generates_but_cannot_rank(ask, server, kind):
    server.kind = kind

    assert ask("pets_kind").tasks[0].examples == 4
    with pytest.raises(ModelError, match=f"127.0.0.1:{server.server_port} gives no log-prob"):
        ask(TASKS[0])


def test_a_run_resumes_after_a_lost_server(ask, server):
    server.fails = lambda count: count > 3
    with pytest.raises(ModelError, match="then resumes"):
        ask("pets_kind", batch_size=1)
    server.asked, server.fails = [], lambda count: False

    assert ask("pets_kind").tasks[0].examples == 4
    assert len(server.asked) == 1


def test_a_refused_key_is_not_printed(ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-another")
    with pytest.raises(ModelError, match="Set OPENAI_API_KEY") as raised:
        ask()
    assert "sk-another" not in str(raised.value)


def test_another_models_server_is_refused(ask):
    with pytest.raises(ModelError, match=r"but tiny.*served_name="):
        ask(served_name=None)


def test_inputs_are_fitted_to_the_servers_context(ask, server):
    server.positions = 30

    assert ask(TASKS[0]).tasks[0].truncated


def test_each_sample_has_its_own_seed(ask, server):
    ask("pets_kind", samples=2, temperature=0.5)

    assert len({each["seed"] for each in server.asked}) == 8
    assert {(each["temperature"], each["top_p"]) for each in server.asked} == {(0.5, 1)}


@pytest.mark.slow
def test_no_pytorch_is_needed(server, sheet, tiny_chat):
    code = "import sys; sys.modules['torch'] = None; from promptmix.cli.app import main; main()"
    options = ["-e", sheet, "--model", tiny_chat, "--endpoint", server.url, "--served-name", "tiny"]
    command = [sys.executable, "-c", code, "eval", TASKS[0], *options, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["tasks"][0]["examples"] == 4


@pytest.mark.long
def test_llama_cpp_gives_the_answers_of_transformers(sheet, tmp_path, monkeypatch):
    from huggingface_hub import hf_hub_download

    if not (program := shutil.which("llama-server")):
        pytest.skip("needs llama-server on the PATH, as from conda-forge's llama.cpp")
    model, options = "HuggingFaceTB/SmolLM2-135M-Instruct", {"max_new_tokens": 24}
    promptmix.evaluate(TASKS, sheet, model=model, out=tmp_path / "own", **options)
    write_gguf = runpy.run_path(Path(__file__).with_name("gguf_file.py"))["write_gguf"]
    write_gguf(Path(hf_hub_download(model, "config.json")).parent, tmp_path / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "-m", tmp_path / "model.gguf", "--alias", model, "--offline", "-c", "2048"]
    # Its cache is in float16 by default.
    command += [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "-ctk",
        "f32",
        "-ctv",
        "f32",
        "-fa",
        "off",
    ]
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    log = tmp_path / "server.log"
    with (
        log.open("w") as to,
        subprocess.Popen([*command, "-t", "1"], stdout=to, stderr=to) as server,
    ):
        try:
            while server.poll() is None and "is listening" not in log.read_text():
                time.sleep(0.2)
            assert server.poll() is None, log.read_text()
            options["endpoint"] = f"http://127.0.0.1:{port}/v1"
            promptmix.evaluate(TASKS, sheet, model=model, out=tmp_path / "served", **options)
            for out in ("a", "b"):
                promptmix.evaluate(
                    TASKS[1], sheet, model=model, out=tmp_path / out, samples=2, **options
                )
        finally:
            server.terminate()

    assert_same_answers(tmp_path / "served", tmp_path / "own", 0.01)
    first, second = ((tmp_path / out / "pets_kind/test.jsonl").read_text() for out in "ab")
    assert first == second
    assert len({json.loads(line)["prediction"] for line in first.splitlines()}) > len(QUESTIONS)
