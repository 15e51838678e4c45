import os
import socket
import subprocess
import sys

import pytest

ENCODE = """
import pathlib, sys
from promptmix.system.errors import VocabularyError
from promptmix.vocabulary import VocabularySpec, load_encoder
try:
    print(load_encoder(VocabularySpec.parse("t5", pathlib.Path())).encode("Hello"))
except VocabularyError as error:
    print(error)
print("huggingface_hub" in sys.modules)
"""


@pytest.fixture
def encode_offline():
    """Runs ENCODE with a Hub that refuses connections, and gives the lines that it prints."""
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{not_listening.getsockname()[1]}", "no_proxy": "*"}

        def run(**variables):
            command = [sys.executable, "-c", ENCODE]
            environment = os.environ | hub | variables
            output = subprocess.check_output(command, env=environment, text=True, timeout=20)
            return output.splitlines()

        yield run


def test_after_one_download_the_hub_is_not_even_imported(t5, encode_offline):
    assert encode_offline() == ["[8774]", "False"]


def test_no_network_on_first_use_says_where_to_put_the_file(encode_offline, tmp_path):
    message, _ = encode_offline(PROMPTMIX_HOME=str(tmp_path), HF_HOME=str(tmp_path / "hub"))

    assert message.startswith("Cannot download the vocabulary of google-t5/t5-small")
    assert f"spiece.model to {tmp_path}/vocabularies/" in message
    assert list((tmp_path / "vocabularies").rglob("*.*")) == []
