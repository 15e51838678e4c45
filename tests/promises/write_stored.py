"""Writes one of everything that promptmix stores, as small as can be. Run it for each release:

python tests/promises/write_stored.py tests/promises/stored/VERSION
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import sentencepiece
import torch
import yaml
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

from promptmix.system.checksums import seal, unseal

PETS = ["cat", "dog", "hen", "fox"]
ROWS = [
    {"text": f"the {a} saw a {b}", "claim": f"a {PETS[n % 3]} ran", "label": n % 2}
    for n, (a, b) in enumerate((a, b) for a in PETS for b in PETS if a != b)
]
# Row 7 is in both, for `check --leave-out` to find.
SPLITS = {"train": ROWS[:8], "validation": ROWS[7:11]}
TEMPLATES = [
    {
        "name": "follows",
        "jinja": "{{ text }}, so {{ claim }}? ||| {{ answer_choices[label] }}",
        "answer_choices": "no ||| yes",
    },
    {"name": "say", "jinja": "{% if label %}{{ text }} ||| {{ claim }}{% endif %}"},
]
TOML = 'vocabulary = "spiece.model"\ntemplates = ["templates"]\n'
# No dropout, since its draws differ between CPUs.
RECIPE = "--batch-size 2 --inputs-length 48 --targets-length 16 --learning-rate 0.01 --dropout 0"


def write_experiment():
    for folder in ("claims", "templates/claims"):
        Path(folder).mkdir(parents=True)
    for split, rows in SPLITS.items():
        Path(f"claims/{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("templates/claims/templates.yaml").write_text(yaml.safe_dump({"templates": TEMPLATES}))
    Path("tiny.csv").write_text("dataset,groups,source\nclaims,train,claims\n")
    Path("tiny.toml").write_text(TOML)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{row['text']}, so {row['claim']}? yes no" for row in ROWS),
        model_writer=model,
        vocab_size=32,
        hard_vocab_limit=False,
        # The usual table of rules takes 240 KB.
        normalization_rule_name="identity",
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
    )
    Path("spiece.model").write_bytes(model.getvalue())


def write_model():
    pieces = sentencepiece.SentencePieceProcessor("spiece.model")
    vocab = [(pieces.id_to_piece(n), pieces.get_score(n)) for n in range(len(pieces))]
    T5Tokenizer(vocab=vocab, extra_ids=0).save_pretrained("start")
    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = T5Config(
        vocab_size=len(vocab), decoder_start_token_id=0, relative_attention_num_buckets=8, **sizes
    )
    T5ForConditionalGeneration(config).save_pretrained("start")


def promptmix(command, check=True):
    return subprocess.run(
        [sys.executable, "-m", "promptmix", *command.split(), "-e", "tiny.csv", "--json"],
        env=os.environ | {"PROMPTMIX_HOME": "home"},
        stdout=subprocess.PIPE,
        check=check,
    ).stdout


def write_run():
    """A run stopped at step 2."""
    train = f"train train --model start {RECIPE} --eval-every 2 --eval claims_follows_score_eval"
    promptmix(f"{train} --out run --steps 2")
    shutil.rmtree("run/tensorboard")  # The names of its files hold the machine's.
    for setup in Path("run/trace").glob("*/setup.json"):
        setup.write_text(setup.read_text().replace(str(Path.cwd()), "/moved"))


def write_all():
    write_experiment()
    write_model()
    promptmix("check --leave-out left_out.json", check=False)
    shutil.rmtree("home")
    Path("tiny.toml").write_text(TOML + 'leave_out = "left_out.json"\n')
    promptmix("prepare train")
    promptmix("cache claims_follows --split validation --out cache")
    promptmix("export claims_follows --split validation --out export --format jsonl")
    for suffix in ("jsonl", "parquet"):
        promptmix(f"stream train --examples 6 --start 1000 --out stream.{suffix}")
    write_run()
    promptmix("eval claims_follows_score_eval --model run --out results")
    for path in Path("home/rows").glob("*/copies/*.json"):  # They name the scratch folder.
        notes = unseal(path.read_bytes())
        path.write_bytes(seal([x | {"origin": os.path.relpath(x["origin"])} for x in notes]))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_all()
        shutil.copytree(scratch, target, ignore=shutil.ignore_patterns("*.lock"))
