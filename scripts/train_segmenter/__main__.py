"""Trains a segmenter on a CoNLL-U treebank, and keeps the epoch that does best on its dev split.

Usage: python scripts/train_segmenter TRAIN.conllu DEV.conllu --out MODEL.onnx --language CODE
"""

import argparse
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import treebank
from alphabet import learn_alphabet
from augmentation import augment
from batches import IGNORED, Batch, Batcher
from graph import export
from network import Network
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from promptmix.segmenter import Segmenter
from promptmix.system.errors import PromptmixError
from promptmix.system.files import atomic_path

LEARNING_RATE = 8e-3
WEIGHT_DECAY = 0.05
AVERAGE_DECAY = 0.97
STEPS_BETWEEN_AVERAGES = 10
MIN_AVERAGES_PER_EPOCH = 15
# Of the labels, the parts of speech and the relations.
LOSS_WEIGHTS = (1.0, 0.15, 0.15)


def loss_of(network: Network, batch: Batch) -> torch.Tensor:
    rows, targets = batch
    losses = [
        weight
        * torch.nn.functional.cross_entropy(s.flatten(0, 1), t.flatten(), ignore_index=IGNORED)
        for weight, s, t in zip(LOSS_WEIGHTS, network(rows), targets.unbind(-1), strict=True)
    ]
    return torch.stack(losses).sum()


def score(model: bytes, dev: list[treebank.GoldParagraph]) -> tuple[float, float]:
    """Token and sentence F1 of the exported file, run as users run it."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model)
        found = Segmenter(path).segment([treebank.raw_text(paragraph) for paragraph in dev])
    return treebank.scores(dev, found)


def train(arguments: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(arguments.seed)
    rng = random.Random(arguments.seed)
    paragraphs, dev = map(treebank.read_treebank, (arguments.train, arguments.dev))
    alphabet = learn_alphabet(paragraphs)
    batcher = Batcher(alphabet, paragraphs)
    network = Network(len(batcher.keys) + 1, len(batcher.parts_of_speech), len(batcher.relations))
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
    optimizer = torch.optim.AdamW(
        network.parameters(), betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True
    )
    best = -1.0
    for epoch in range(arguments.epochs):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(
            1, 1.5 - 1.4 * epoch / arguments.epochs
        )
        batches = batcher.batches(augment(paragraphs, rng), rng)
        # A small treebank has few steps, and its average must not lag many epochs behind.
        interval = max(1, min(STEPS_BETWEEN_AVERAGES, len(batches) // MIN_AVERAGES_PER_EPOCH))
        for step, batch in enumerate(batches):
            optimizer.zero_grad()
            loss_of(network, batch).backward()
            torch.nn.utils.clip_grad_norm_(network.layers.parameters(), 1.0)
            optimizer.step()
            if step % interval == 0:
                average.update_parameters(network)
        model = export(alphabet, batcher.keys, average.module, arguments.language)
        tokens, sentences = score(model, dev)
        if is_best := tokens + sentences > best:
            best = tokens + sentences
            with atomic_path(arguments.out) as scratch:
                scratch.write_bytes(model)
        print(
            f"epoch {epoch + 1}/{arguments.epochs}: token F1 {tokens:.2f}, sentence F1 "
            f"{sentences:.2f}, {time.process_time():.0f} CPU-seconds{', saved' * is_best}",
            file=sys.stderr,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path, help="a CoNLL-U file, plain or .gz")
    parser.add_argument("dev", type=Path, help="another, on which the best epoch is chosen")
    parser.add_argument("--out", type=Path, required=True, help="the .onnx file to write")
    parser.add_argument("--language", required=True, help="a code to record, such as en")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        train(arguments)
    except (PromptmixError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
