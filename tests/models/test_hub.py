"""Models by name, from a local server that answers as the Hub does."""

import hashlib
import shutil
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from promptmix.models.backend import ModelOptions
from promptmix.models.loading import load_model
from promptmix.models.records import record_vocabulary
from promptmix.system.errors import ModelError, VocabularyError
from promptmix.vocabulary import TextEncoder, VocabularySpec, load_encoder
from promptmix.vocabulary.sentencepiece.download import model_path
from promptmix.vocabulary.spec import HubModel


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        file = self.server.folder / name
        body = file.read_bytes() if file.is_file() else b""
        if self.server.busy[name]:
            self.server.busy[name] -= 1
            self.send_response(429)
            self.send_header("Retry-After", "7")
            self.send_header("X-Error-Message", "Slow down")
            self.end_headers()
            return
        self.send_response(self.server.statuses.get(name, 200 if body else 404))
        if not body and name not in self.server.statuses:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("X-HF-Warning", "token; You are sending unauthenticated requests.")
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tiny_t5, tmp_path, monkeypatch):
    """Serves its `folder` under any name, except the files that have a status in `statuses`.

    `busy` counts how often a file is yet to meet the rate limit.
    """
    from huggingface_hub import constants, hf_api

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.statuses = shutil.copytree(tiny_t5, tmp_path / "served"), {}
        server.busy, server.waits = Counter(), []
        monkeypatch.setattr("time.sleep", server.waits.append)
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))  # It keeps tokenizers.
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_trained_model_brings_its_vocabulary_from_the_hub(hub, sample_vocabulary):
    encoder = load_encoder(VocabularySpec.from_file(sample_vocabulary, 103))
    record_vocabulary(encoder, hub.folder)

    tokenizer = load_model("me/tiny", ModelOptions()).tokenizer
    assert tokenizer.encode("good food") == encoder.encode("good food")


@pytest.mark.parametrize("status", [403, 404])
def test_a_mirror_may_refuse_an_absent_vocabulary_without_the_hubs_error_code(hub, status):
    hub.statuses["vocabulary.model"] = status

    assert not isinstance(load_model("me/tiny", ModelOptions()).tokenizer, TextEncoder)


@pytest.mark.parametrize("name", ["model.safetensors", "vocabulary.model"])
def test_a_download_that_fails_is_told_as_one(hub, name):
    (hub.folder / "vocabulary.model").write_text("a vocabulary")
    hub.statuses[name] = 400

    with pytest.raises(ModelError, match="Check the network"):
        load_model("me/tiny", ModelOptions())


def test_the_hub_is_not_asked_to_convert_old_weights(hub, monkeypatch):
    import torch
    from safetensors.torch import load_file
    from transformers import modeling_utils

    torch.save(load_file(hub.folder / "model.safetensors"), hub.folder / "pytorch_model.bin")
    (hub.folder / "model.safetensors").unlink()
    asked = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(
        modeling_utils, "Thread", lambda **call: SimpleNamespace(start=lambda: asked.append(call))
    )

    assert load_model("me/tiny", ModelOptions()).model.config.model_type == "t5"
    assert asked == []


def test_eval_does_not_pass_on_the_hubs_plea_for_a_token(
    hub, cli, write_experiment, caplog, monkeypatch
):
    from huggingface_hub.utils import _http

    monkeypatch.setattr(_http, "_WARNED_TOPICS", set())
    options = ["-e", write_experiment(), "--model", "me/tiny", "--split", "train"]
    run = cli("eval", "pets_kind_score_eval", *options)

    assert (run.status, _http._WARNED_TOPICS, caplog.text) == (0, {"token"}, "")


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "model.safetensors"])
def test_a_model_waits_out_a_rate_limit(hub, name):
    hub.busy[name] = 2

    # A process opens each name's tokenizer only once.
    assert load_model(f"busy/{name}", ModelOptions()).model.config.model_type == "t5"
    assert set(hub.waits) == {8}


@pytest.mark.parametrize("name", ["config.json", "chat_template.jinja", "model.safetensors"])
def test_a_lasting_rate_limit_is_not_taken_for_a_missing_file(hub, name):
    hub.busy[name] = 100

    with pytest.raises(ModelError, match=r"rate limit is reached \(HTTP 429: Slow down\)"):
        load_model(f"limited/{name}", ModelOptions())


def test_a_cached_model_does_not_wait_for_a_busy_hub(hub, caplog):
    load_model("me/tiny", ModelOptions())
    hub.busy["config.json"] = 100

    assert load_model("me/tiny", ModelOptions()).model.config.model_type == "t5"
    assert hub.waits == []
    assert "me/tiny is read from the cache, as the Hub's rate limit" in caplog.text


def test_a_bad_token_is_named(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    hub.statuses["config.json"] = 401

    with pytest.raises(ModelError, match=r"rejects your token .* HF_TOKEN"):
        load_model("me/tiny", ModelOptions())


def test_a_vocabulary_waits_out_a_rate_limit_and_names_a_lasting_one(hub, monkeypatch, tmp_path):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    (hub.folder / "spiece.model").write_text("pieces")
    hub.busy["spiece.model"] = 7

    with pytest.raises(VocabularyError, match=r"rate limit is reached .* again in 7 s"):
        model_path(HubModel("me/tiny", "a" * 40))
    assert model_path(HubModel("me/tiny", "a" * 40)).read_text() == "pieces"
    assert hub.waits == [8] * 6
