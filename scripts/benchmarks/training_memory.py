"""The peak memory of training Llama-3-8B with LoRA, counted with fake tensors. No GPU is used.

It runs `train`'s own loss, adapter and optimizer for two steps, with a loss on every token, and
adds up the tensors that are alive. A GPU needs more: its context, its kernels' workspaces and what
its allocator wastes.
"""

import argparse
import weakref
from unittest.mock import patch

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, LlamaConfig

from promptmix.training.causal import CausalLoss
from promptmix.training.lora import Adapter
from promptmix.training.model import TrainableModel
from promptmix.training.optimizer import Optimizer
from promptmix.training.processes import autocast
from promptmix.training.recipe import CausalRecipe

LLAMA_3_8B = LlamaConfig(
    vocab_size=128_256,
    hidden_size=4096,
    intermediate_size=14_336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
)


class LiveBytes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.sizes, self.now, self.peak = {}, 0, 0

    def add(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self.sizes:
            self.sizes[id(storage)] = storage.nbytes()
            self.now += storage.nbytes()
            self.peak = max(self.peak, self.now)
            weakref.finalize(storage, self.remove, id(storage))

    def remove(self, key: int) -> None:
        self.now -= self.sizes.pop(key)

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        result = function(*arguments, **(named or {}))
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor):
                self.add(leaf)
        return result


def peak_gib(rows: int, length: int, precision: str, new_tokens: int) -> float:
    recipe = CausalRecipe(lora_rank=16, mixed_precision=precision)
    ids = np.random.default_rng(0).integers(LLAMA_3_8B.vocab_size, size=(rows, length))
    batch = {"input_ids": ids, "labels": ids, "segment_ids": np.ones_like(ids)}
    trainable = TrainableModel()
    trainable.untrained_tokens = lambda: list(range(new_tokens))
    with torch.device("meta"):
        dtype = "bfloat16" if precision == "bf16" else "float32"
        model = trainable.model = AutoModelForCausalLM.from_config(LLAMA_3_8B, dtype=dtype)
        # Tensors without values cannot pass the probe, which a Llama does.
        with patch.object(CausalLoss, "_passes_probe", return_value=True):
            loss = CausalLoss(model).train()
        Adapter(trainable, "llama", recipe, None)
    model.gradient_checkpointing_enable({"use_reentrant": False})

    # Nor can they be compared. The one comparison finds that Llama's mask is the plain causal one.
    with FakeTensorMode(allow_non_fake_inputs=True), patch.object(torch.Tensor, "equal"):
        live = LiveBytes()
        for module in model.modules():
            for table in (module._parameters, module._buffers):
                for name, own in table.items():
                    if own is not None:
                        table[name] = torch.empty(own.shape, dtype=own.dtype)
                        live.add(table[name].requires_grad_(own.requires_grad))
        optimizer = Optimizer([each for each in model.parameters() if each.requires_grad], recipe)
        with live:
            for _ in range(2):  # The first allocates the optimizer's state.
                [part] = loss.parts(batch)
                with loss.running():
                    with autocast(precision):
                        total = loss(part).sum()
                    total.backward()
                optimizer.step(recipe.learning_rate)
    return live.peak / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--lengths", type=int, nargs="+", default=[2048, 8192])
    parser.add_argument("--precision", choices=["bf16", "no"], default="bf16")
    parser.add_argument("--new-tokens", type=int, default=0, help="embeddings to train as well")
    given = parser.parse_args()
    for length in given.lengths:
        peak = peak_gib(given.rows, length, given.precision, given.new_tokens)
        print(f"{given.rows} x {length:,} tokens: {peak:.1f} GiB", flush=True)


if __name__ == "__main__":
    main()
