import functools
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import settings

import promptmix
from promptmix.cli.app import main
from promptmix.system import locks, log
from promptmix.system.errors import VocabularyError
from promptmix.system.settings import packaged_data
from promptmix.vocabulary import VocabularySpec, load_encoder

PETS = [{"text": f"pet {number}", "label": number % 2} for number in range(10)]
PET_TEMPLATES = [
    {
        "name": "kind",
        "jinja": "{{ text }}? ||| {{ answer_choices[label] }}",
        "answer_choices": "cat ||| dog",
    },
    {"name": "say", "jinja": "Say it ||| {{ text }}", "original_task": False},
]
TONE_TEMPLATES = [
    {"name": "write", "jinja": "Write down <SpeechHere> in words ||| {{ transcript }}"},
    {
        "name": "pitch",
        "jinja": "<SpeechHere> High? ||| {{ answer_choices[high] }}",
        "answer_choices": "no ||| yes",
    },
]

os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One empty PROMPTMIX_HOME for the run, and none of the developer's own settings."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROMPTMIX_HOME", str(folder))
        for name in ("DATA", "VOCABULARY", "TEMPLATES", "EXPERIMENT"):
            patch.delenv(f"PROMPTMIX_{name}", raising=False)
        patch.setenv("COLUMNS", "")
        patch.setenv("PROMPTMIX_EMBEDDINGS", "none")
        yield folder


@pytest.fixture(scope="session")
def shared():
    """The folder with the real datasets (`data/`) and the reference's results (`expected/`)."""
    folder = os.environ.get("PROMPTMIX_TEST_DATA")
    if not folder:
        pytest.skip("needs real datasets: set PROMPTMIX_TEST_DATA")
    if missing := [part for part in ("data", "expected") if not Path(folder, part).is_dir()]:
        pytest.fail(f"PROMPTMIX_TEST_DATA is {folder}, which has no {missing[0]}/", pytrace=False)
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def real(shared, home):
    """Loads an experiment whose datasets are the real ones on disk."""

    @functools.cache
    def load(experiment):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PROMPTMIX_DATA", str(shared / "data/datasets"))
            return promptmix.load(experiment)

    return load


@pytest.fixture(scope="session")
def sample_vocabulary():
    return packaged_data() / "sample/spiece.model"


@pytest.fixture
def write_experiment(tmp_path, sample_vocabulary):
    """Writes an experiment, by default of one dataset, `pets`, and returns its sheet's path.

    `templates` and `rows` are by dataset; `rows` may be by split within that.
    """

    def write(sheet=None, toml="", templates=None, rows=None):
        rows = {"pets": PETS} if rows is None else rows
        templates = dict.fromkeys(rows, PET_TEMPLATES) if templates is None else templates
        for dataset, splits in rows.items():
            (tmp_path / dataset).mkdir(exist_ok=True)
            for split, items in (splits if isinstance(splits, dict) else {"train": splits}).items():
                lines = "".join(json.dumps(item) + "\n" for item in items)
                (tmp_path / dataset / f"{split}.jsonl").write_text(lines)
        (tmp_path / "templates").mkdir(exist_ok=True)
        for dataset, entries in templates.items():
            folder = tmp_path / "templates" / dataset
            folder.mkdir(exist_ok=True)
            text = entries if isinstance(entries, str) else yaml.safe_dump({"templates": entries})
            (folder / "templates.yaml").write_text(text)
        defaults = {"vocabulary": json.dumps(str(sample_vocabulary)), "templates": '["templates"]'}
        lines = [f"{key} = {value}" for key, value in defaults.items() if f"{key} =" not in toml]
        (tmp_path / "mine.toml").write_text("\n".join([*lines, toml]))
        sheet = sheet or "dataset,groups,source\n" + "".join(f"{n},train,{n}\n" for n in rows)
        (tmp_path / "mine.csv").write_text(sheet, encoding="utf-8")
        return tmp_path / "mine.csv"

    return write


@pytest.fixture
def write_speech(tmp_path, write_experiment):
    """Writes an experiment of `pets` and of `tones`, a speech dataset with a clip for each length.

    Clip n has the pitch 200 * (n + 1) Hz. The split `test` is `train` again.
    """
    import numpy as np
    import soundfile

    def write(seconds=(0.3, 0.4, 0.5), speeds=(1.0,), settings="", toml="", templates=None):
        entries = []
        for number, length in enumerate(seconds):
            files = []
            for speed in speeds:
                times = np.arange(round(16_000 * length / speed)) * speed / 16_000
                name = f"{number}-{speed}.wav"
                tone = np.sin(2 * np.pi * 200 * (number + 1) * times) / 2
                soundfile.write(tmp_path / name, tone, 16_000)
                files.append({"fname": name, "duration": length / speed, "speed": speed})
            entry = {"transcript": f"Tone {number}!", "original_duration": length, "files": files}
            entries.append(entry | {"high": number % 2})
        (tmp_path / "tones.json").write_text(json.dumps(entries))
        shift = "" if "vocabulary_shift" in toml else "vocabulary_shift = 103"
        return write_experiment(
            sheet="dataset,groups,source\npets,train,pets\n"
            "tones,train,manifest:train=tones.json;test=tones.json\n",
            toml=f"{shift}\n{toml}\n[datasets.tones]\n{settings}",
            templates={"pets": PET_TEMPLATES, "tones": templates or TONE_TEMPLATES},
        )

    return write


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        parsed = json.loads(out) if out and "--json" in arguments else None
        return SimpleNamespace(status=stop.value.code, out=out, err=err, json=parsed)

    return run


@pytest.fixture
def damage():
    """Flips a bit in place, by default in the middle of the file. Its size and time stay."""

    def flip(path, at=None):
        before, content = path.stat(), bytearray(path.read_bytes())
        content[len(content) // 2 if at is None else at] ^= 1
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    return flip


@pytest.fixture
def seqio():
    """seqio, with registries and cache folders that are emptied afterwards."""
    import seqio

    yield seqio
    seqio.TaskRegistry.reset()
    seqio.MixtureRegistry.reset()
    seqio.set_global_cache_dirs([])


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory, sample_vocabulary):
    """The folder of a T5 with random weights, whose tokenizer is the sample's vocabulary."""
    import torch
    from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

    folder = tmp_path_factory.mktemp("tiny_t5")
    (folder / "spiece.model").write_bytes(sample_vocabulary.read_bytes())
    tokenizer = T5Tokenizer.from_pretrained(folder, extra_ids=0)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 2}
    config = T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes)
    T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def t5():
    spec = VocabularySpec.parse("t5", Path())
    try:
        load_encoder(spec)
    except VocabularyError as error:
        if os.environ.get("PROMPTMIX_TEST_DATA"):
            pytest.fail(f"The comparisons with the original need T5's vocabulary. {error}")
        pytest.skip(str(error))
    return spec


@pytest.fixture(scope="session")
def tiny_chat(tmp_path_factory):
    """The folder of a Llama with random weights, a byte-level tokenizer and ChatML."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("tiny_chat")
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [path.read_text() for path in sorted((packaged_data() / "sample").glob("*/*.jsonl"))]
    backend.train_from_iterator([*texts, "\nuser\nassistant\nsystem\npet cat dog" * 50], trainer)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template="{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}"
        "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}",
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    ids = {"bos_token_id": None, "eos_token_id": 2, "pad_token_id": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes, **ids)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def short_lock_expiry(monkeypatch):
    """So that a test that kills a run does not wait long for its lock."""
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 2.0)


@pytest.fixture(autouse=True)
def _no_earlier_warnings():
    log.warn_once.cache_clear()


@pytest.fixture
def settled_files(monkeypatch):
    """Puts the clock ahead, since the hash of a file that was written just now is never cached."""
    now = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: now() + 60 * 10**9)


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """transformers' `Trainer` leaves its precision in accelerate, for the rest of the process."""
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
