"""A causal language model, and its loss on a batch of the stream, packed or not."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

from ..examples.kinds.causal import CausalFormat
from ..models.loading import ModelFiles, fit_embeddings
from ..models.records import record_format
from ..prompts.conversation import Conversation
from ..system.errors import TrainingError
from ..vocabulary.tokenizer import IGNORED_LABEL
from .model import Batch, Loss, TrainableModel, Weights, text_decoder
from .packed_attention import TokenTrie, like_lengths, may_suit, packed_attention, padded

# The most logits that are held at once: 512 MiB in float32.
LOGITS_AT_ONCE = 2**27
# A model that also takes images or sound prepares them by these.
_PROCESSOR_FILES = (
    *("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"),
)
# A model that knows its chat template is surer than this that a complete answer ends.
_LEAST_CHANCE_OF_A_STOP = 0.01
# Probe examples: two share a prefix and have similar lengths, and the shortest sorts first.
_PROBE = ([5, 2, 3, 4, 1, 6], [5, 2, 7, 8, 9], [1, 8, 3])
# As a share of the largest logit. Rounding in float32 gives a tenth of this or less.
_PROBE_TOLERANCE = 1e-4


class CausalModel(TrainableModel):
    def __init__(self, weights: Weights, format: CausalFormat) -> None:
        self._format, encoder, files = format, format.encoder, ModelFiles(weights.name)
        self.tokenizer, self.encoder = format.pretrained.trained_tokenizer(), encoder.tokenizer
        self.model = weights.load()
        if self.tokenizer.vocab_size > (rows := len(self.model.get_input_embeddings().weight)):
            raise TrainingError(
                f"{weights.name} has {rows:,} embeddings, too few for the {len(self.tokenizer):,} "
                "ids of its tokenizer. Save it with the tokenizer it came with."
            )
        self._new_tokens = fit_embeddings(self.model, [*encoder.template_ids, *encoder.end_ids])
        # Read now, since a checkpoint may be deleted before the next is saved.
        found = filter(None, map(files.base.optional_file, _PROCESSOR_FILES))
        self._processor = {path.name: path.read_bytes() for path in found}
        _stop_at(self.model.generation_config, encoder.end_ids)
        self.loss = CausalLoss(self.model)

    def untrained_tokens(self) -> list[int]:
        """The chat template's added tokens, unless the model shows that it knows its own."""
        encoder = self._format.encoder
        if self._format.tokens.prompt_format != "chat":
            return list(self._new_tokens)
        ids = np.concatenate(encoder.encode(Conversation.of_pair("What is 2 + 2?", "It is 4.")))
        labels = np.where(np.arange(len(ids)) == len(ids) - 1, ids, IGNORED_LABEL)
        row = {"input_ids": ids, "labels": labels, "segment_ids": np.ones_like(ids)}
        [loss] = self.loss.measure({name: values[None] for name, values in row.items()})
        is_own = not (self._new_tokens or self._format.tokens.chat_template)
        if is_own and np.exp(-loss) >= _LEAST_CHANCE_OF_A_STOP:
            return []
        return sorted({*self._new_tokens, *encoder.template_ids, *encoder.end_ids})

    def save_settings(self, folder: Path) -> None:
        super().save_settings(folder)
        record_format(self._format.tokens, folder)
        for name, content in self._processor.items():
            (folder / name).write_bytes(content)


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
    # Its number in the batch.
    number: int = 0


class Part(NamedTuple):
    examples: Sequence[Example]
    # How many examples the whole batch has.
    total: int


class CausalLoss(Loss):
    """Unpacks the examples from their rows, so that none can attend to another.

    They run as one sequence if a probe shows that this gives the model's own logits. Any other
    model, such as one with ALiBi or recurrence, gets a row for each example.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.one_sequence = may_suit(model) and self._passes_probe()

    @staticmethod
    def tokens(batch: Batch) -> np.ndarray:
        return np.array([np.sum(each.targets != IGNORED_LABEL) for each in _unpack(batch)], int)

    def parts(self, batch: Batch) -> list[Part]:
        unpacked = _unpack(batch)
        # The other processes wait for this one's gradients, even if it has only padding.
        padding = Example(np.zeros(1, np.int64), np.full(1, IGNORED_LABEL))
        examples = [example for example in unpacked if len(example.ids)] or [padding]
        if self.one_sequence:
            return [Part(examples, len(unpacked))]
        groups = like_lengths([example.ids for example in examples])
        return [Part([examples[number] for number in group], len(unpacked)) for group in groups]

    def running(self) -> AbstractContextManager[None]:
        return packed_attention(self.model) if self.one_sequence else nullcontext()

    def forward(self, part: Part) -> Tensor:
        """Computes the logits in chunks, and all but the first again in the backward pass.

        Each chunk is a call of the model, which may scale or soft-cap them in its own way. Its
        decoder runs only for the first, and then repeats that output.
        """
        inputs, all_places = self._inputs(part.examples, self.one_sequence)
        labels = np.concatenate([example.targets for example in part.examples])
        numbers = np.concatenate([np.full(len(each.ids), each.number) for each in part.examples])
        places, targets, owners = (
            torch.as_tensor(array[labels != IGNORED_LABEL], device=self.model.device).long()
            for array in (all_places, labels, numbers)
        )
        size = max(1, LOGITS_AT_ONCE // self.model.config.get_text_config().vocab_size)
        decoder, outputs = text_decoder(self.model), list[Any]()

        def losses_of(call: Any, start: int) -> Tensor:
            logits = self._logits(call, inputs, places[start : start + size])
            return cross_entropy(logits.float(), targets[start : start + size], reduction="none")

        def later_losses(start: int) -> Tensor:
            with patch.object(decoder, "forward", lambda *_, **__: outputs[0]):
                return losses_of(self.model.forward, start)  # Without FSDP's hooks.

        with decoder.register_forward_hook(lambda _, __, output: outputs.append(output)):
            losses = [losses_of(self.model, 0)]
        for start in range(size, len(targets), size):
            losses.append(checkpoint(later_losses, start, use_reentrant=False))
        return losses[0].new_zeros(part.total).index_add(0, owners, torch.cat(losses))

    def _inputs(
        self, examples: Sequence[Example], one_sequence: bool
    ) -> tuple[dict[str, Any], np.ndarray]:
        """The model's arguments, and where each token of each example is in them."""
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
        # Without a mask, transformers would try to detect packed examples from the positions.
        mask = torch.ones_like(inputs["input_ids"])
        return inputs | {"attention_mask": mask, "use_cache": False}, np.concatenate(places)

    def _logits(self, call: Any, inputs: dict[str, Any], wanted: Tensor) -> Tensor:
        """Gives the output layer only the positions that are wanted."""
        shape, selected = inputs["input_ids"].shape, False

        def select(_: Any, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            nonlocal selected
            if selected := len(arguments) == 1 and arguments[0].shape[:-1] == shape:
                return (arguments[0].flatten(0, 1).index_select(0, wanted)[None],)
            return arguments

        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(select) if head else nullcontext():
            logits: Tensor = call(**inputs).logits.flatten(0, 1)
        return logits if selected else logits.index_select(0, wanted)

    def _passes_probe(self) -> bool:
        size = self.model.get_input_embeddings().weight.shape[0]
        examples = [Example(ids := np.array(own) * (size // 12), ids) for own in _PROBE]

        def logits(one_sequence: bool) -> Tensor:
            inputs, places = self._inputs(examples, one_sequence)
            return self.model(**inputs).logits.flatten(0, 1)[places]  # type: ignore[no-any-return]

        try:
            with torch.no_grad(), _in_float32(self.model.eval()):
                apart = logits(one_sequence=False)
                with packed_attention(self.model):
                    together = logits(one_sequence=True)
            return bool((together - apart).abs().max() <= _PROBE_TOLERANCE * apart.abs().max())
        # A model that builds its own masks may raise any kind of error here.
        except Exception:
            return False


def _unpack(batch: Batch) -> list[Example]:
    examples: list[Example] = []
    rows = (batch[name] for name in ("input_ids", "labels", "segment_ids"))
    for ids, labels, segments in zip(*rows, strict=True):
        ends = np.flatnonzero(np.diff(segments, append=0)) + 1
        # The last piece is the padding.
        for own, targets in zip(np.split(ids, ends)[:-1], np.split(labels, ends), strict=False):
            # Tokens after the last label cannot affect the loss, so they are dropped.
            end = np.flatnonzero(targets != IGNORED_LABEL).max(initial=0)
            examples.append(Example(own[:end], targets[1 : end + 1], len(examples)))
    return examples


@contextmanager
def _in_float32(model: Any) -> Iterator[None]:
    """Widens each module's weights while it runs, since bfloat16's rounding could hide a leak."""
    own = {weight: weight.data for weight in model.parameters()}

    def widen(module: Any, *_: Any) -> None:
        for weight in module.parameters(recurse=False):
            weight.data = weight.data.float()

    def restore(module: Any, *_: Any) -> None:
        for weight in module.parameters(recurse=False):
            weight.data = own[weight]

    with ExitStack() as stack:
        for module in model.modules():
            stack.enter_context(module.register_forward_pre_hook(widen))
            stack.enter_context(module.register_forward_hook(restore, always_call=True))
        yield
