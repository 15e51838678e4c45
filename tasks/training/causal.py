"""A causal language model, and its loss on a batch of the stream, packed or not."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from ..examples.kinds.causal import CausalFormat
from ..models.loading import ModelFiles
from ..models.records import record_format
from ..system.errors import TrainingError
from ..vocabulary.tokenizer import IGNORED_LABEL
from .model import Batch, Loss, TrainableModel, load_weights
from .packed_attention import TokenTrie, like_lengths, may_suit, packed_attention, padded

# Probe examples: two share a prefix and have similar lengths, and the shortest sorts first.
_PROBE = ([5, 2, 3, 4, 1, 6], [5, 2, 7, 8, 9], [1, 8, 3])
# As a share of the largest logit. Rounding in float32 gives a tenth of this or less.
_PROBE_TOLERANCE = 1e-4


class CausalModel(TrainableModel):
    def __init__(self, name: str, format: CausalFormat) -> None:
        self._format, encoder = format, format.encoder
        self.tokenizer, self.encoder = ModelFiles(name).tokenizer(), encoder.tokenizer
        self.model = load_weights(name, AutoModelForCausalLM)
        rows = self.model.get_input_embeddings().weight.shape[0]
        if max(encoder.end_ids, default=0) >= rows or self.tokenizer.vocab_size > rows:
            raise TrainingError(
                f"{name} has {rows:,} embeddings, too few for the {len(self.tokenizer):,} ids of "
                "its tokenizer. Save it with the tokenizer it came with, or resize its embeddings."
            )
        _stop_at(self.model.generation_config, encoder.end_ids)
        self.loss = CausalLoss(self.model)

    def save_settings(self, folder: Path) -> None:
        super().save_settings(folder)
        record_format(self._format.tokens, folder)


def _stop_at(config: Any, end_ids: tuple[int, ...]) -> None:
    own = config.eos_token_id
    stops = own if isinstance(own, list) else [] if own is None else [own]
    if missing := [id_ for id_ in end_ids if id_ not in stops]:
        config.eos_token_id = [*missing, *stops]
        # Or else transformers would take the tokens from the model's configuration again.
        config._from_model_config = False
    # Published models have settings for sampling without `do_sample`, which transformers loads
    # but refuses to save.
    if not config.do_sample:
        for name in ("temperature", "top_p", "top_k", "min_p", "typical_p"):
            setattr(config, name, None)


class Example(NamedTuple):
    ids: np.ndarray
    # The next token at each position, or -100 where there is no loss.
    targets: np.ndarray


class CausalLoss(Loss):
    """Unpacks the examples from their rows, so that none can attend to another.

    They run as one sequence if a probe shows that this gives the model's own logits. Any other
    model, such as one with ALiBi or recurrence, gets a row for each example.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.one_sequence = may_suit(model) and self._passes_probe()

    @staticmethod
    def tokens(batch: Batch) -> int:
        return int(np.count_nonzero(batch["labels"] != IGNORED_LABEL))

    def parts(self, batch: Batch) -> list[list[Example]]:
        examples = []
        rows = (batch[name] for name in ("input_ids", "labels", "segment_ids"))
        for ids, labels, segments in zip(*rows, strict=True):
            starts = np.flatnonzero(np.diff(segments)) + 1
            for own, targets in zip(np.split(ids, starts), np.split(labels, starts), strict=True):
                # Tokens after the last label cannot affect the loss, so they are dropped.
                if end := np.flatnonzero(targets != IGNORED_LABEL).max(initial=0):
                    examples.append(Example(own[:end], targets[1 : end + 1]))
        # The other processes wait for this one's gradients, even if it has only padding.
        examples = examples or [Example(np.zeros(1, np.int64), np.full(1, IGNORED_LABEL))]
        if self.one_sequence:
            return [examples]
        groups = like_lengths([example.ids for example in examples])
        return [[examples[number] for number in group] for group in groups]

    def running(self) -> AbstractContextManager[None]:
        return packed_attention(self.model) if self.one_sequence else nullcontext()

    def forward(self, examples: Sequence[Example]) -> Tensor:
        logits = self._logits(examples, self.one_sequence)
        targets = np.concatenate([example.targets for example in examples])
        labels = torch.as_tensor(targets[targets != IGNORED_LABEL], device=logits.device)
        return torch.nn.functional.cross_entropy(logits.float(), labels.long(), reduction="sum")

    def _logits(self, examples: Sequence[Example], one_sequence: bool) -> Tensor:
        """The logits at positions with a loss, after the model's own scaling or soft-capping."""
        ids, device = [example.ids for example in examples], self.model.device
        inputs: dict[str, Any]
        if one_sequence:
            trie = TokenTrie(ids, device)
            places = trie.places
            inputs = {"input_ids": trie.ids, "position_ids": trie.positions, "trie": trie}
        else:
            rows = padded(ids)
            places = [rows.shape[1] * row + np.arange(len(own)) for row, own in enumerate(ids)]
            inputs = {"input_ids": torch.as_tensor(rows, device=device)}
        has_loss = np.concatenate([example.targets for example in examples]) != IGNORED_LABEL
        wanted = torch.as_tensor(np.concatenate(places)[has_loss], device=device)
        shape, selected = inputs["input_ids"].shape, False

        def select(_: Any, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            nonlocal selected
            if selected := len(arguments) == 1 and arguments[0].shape[:-1] == shape:
                return (arguments[0].flatten(0, 1).index_select(0, wanted)[None],)
            return arguments

        head = self.model.get_output_embeddings()
        # Without a mask, transformers would try to detect packed examples from the positions.
        mask = torch.ones_like(inputs["input_ids"])
        with head.register_forward_pre_hook(select) if head else nullcontext():
            logits: Tensor = self.model(**inputs, attention_mask=mask, use_cache=False).logits
        logits = logits.flatten(0, 1)
        return logits if selected else logits.index_select(0, wanted)

    def _passes_probe(self) -> bool:
        size = self.model.get_input_embeddings().weight.shape[0]
        examples = [Example(ids := np.array(own) * (size // 12), ids) for own in _PROBE]
        training = self.model.training
        self.model.eval()
        try:
            with torch.no_grad():
                apart = self._logits(examples, one_sequence=False)
                with packed_attention(self.model):
                    together = self._logits(examples, one_sequence=True)
            return bool((together - apart).abs().max() <= _PROBE_TOLERANCE * apart.abs().max())
        # A model that builds its own masks may raise any kind of error here.
        except Exception:
            return False
        finally:
            self.model.train(training)
