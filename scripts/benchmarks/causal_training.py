"""Examples trained per CPU-second, against TRL's SFTTrainer on the same batches.

Both take float32, fused AdamW, clipping and no gradient checkpointing, on one thread. Only steps
are timed, without the first, which allocates the optimizer's state.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
from datasets import Dataset
from measure import real_datasets
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import SFTConfig, SFTTrainer

import promptmix
from promptmix.examples.kinds.causal import CausalFormat
from promptmix.training.causal import CausalModel
from promptmix.training.model import Weights
from promptmix.training.options import TrainOptions
from promptmix.training.recipe import CausalRecipe
from promptmix.training.trainer import Trainer
from promptmix.vocabulary import ModelSpec

SHEET = Path(__file__).parents[2] / "docs/examples/brief.csv"
# `packing` runs the model as `padding_free` does, but would choose other examples for each step.
TRL_SETTINGS = {"padded": {}, "padding-free": {"padding_free": True}}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--length", type=int, default=512, help="tokens in a step's one row")
    parser.add_argument("--steps", type=int, default=3)
    return parser.parse_args()


def examples_of(batch: dict) -> list[dict]:
    segments = batch["segment_ids"]
    return [
        {name: batch[name][segments == number].tolist() for name in ("input_ids", "labels")}
        for number in range(1, segments.max() + 1)
    ]


def ours(model: str, recipe: CausalRecipe, batches: list[dict]) -> tuple[list[float], list[float]]:
    """The loss and the CPU-seconds of each step."""
    format = CausalFormat(ModelSpec(model, "chat"))
    trainable = CausalModel(Weights(model), format)
    options = TrainOptions(out="", steps=len(batches), gradient_checkpointing=False)
    trainer = Trainer(trainable, recipe, options)
    losses, seconds = [], []
    for step, batch in enumerate(batches, 1):
        start = time.process_time()
        losses.append(trainer.update(step, batch, len(batches)).measures["loss"])
        seconds.append(time.process_time() - start)
    return losses, seconds


def theirs(
    model: str, recipe: CausalRecipe, batches: list[dict], settings: dict
) -> tuple[list[float], list[float]]:
    steps, seconds = list(map(examples_of, batches)), []

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            seconds.append(-time.process_time())

        def on_step_end(self, *_, **__):
            seconds[-1] += time.process_time()

    class SameBatches(SFTTrainer):
        def get_train_dataloader(self):
            return torch.utils.data.DataLoader(steps, None, collate_fn=self.data_collator)

    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            output_dir=folder,
            max_steps=len(steps),
            max_length=None,
            learning_rate=recipe.learning_rate,
            lr_scheduler_type="constant",
            optim="adamw_torch_fused",
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        )
        trainer = SameBatches(
            AutoModelForCausalLM.from_pretrained(model, dtype="float32"),
            config,
            train_dataset=Dataset.from_list(list(itertools.chain(*steps))),
            processing_class=AutoTokenizer.from_pretrained(model),
            callbacks=[Clock()],
        )
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], seconds


def main() -> None:
    given = arguments()
    torch.set_num_threads(1)
    os.environ["PROMPTMIX_DATA"] = str(real_datasets())
    recipe = CausalRecipe(batch_size=1, length=given.length, lr_schedule="constant")
    stream = promptmix.batches(
        "brief_train", SHEET, batch_size=1, lengths=recipe.lengths, model=given.model
    )
    batches = list(itertools.islice(stream, given.steps))
    timed = [example for batch in batches[1:] for example in examples_of(batch)]
    tokens = sum(len(example["input_ids"]) for example in timed)

    results = {"promptmix": ours(given.model, recipe, batches)}
    for label, settings in TRL_SETTINGS.items():
        results[f"SFTTrainer, {label}"] = theirs(given.model, recipe, batches, settings)

    print(f"{len(timed)} examples of {tokens:,} tokens in the timed steps")
    own_losses, own_seconds = results["promptmix"]
    for label, (losses, seconds) in results.items():
        print(
            f"  {label}: {len(timed) / sum(seconds[1:]):.2f} examples per CPU-second, "
            f"{sum(seconds[1:]) / sum(own_seconds[1:]):.2f} times as long; "
            f"losses {', '.join(f'{loss:.4f}' for loss in losses)}"
        )
    gaps = (abs(a - b) for x, _ in results.values() for a, b in zip(x, own_losses, strict=True))
    if max(gaps) > 1e-2:
        sys.exit("The losses differ, so the times cannot be compared.")


if __name__ == "__main__":
    main()
