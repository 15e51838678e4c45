"""Prompted multitask training: one sheet of datasets in, seqio tasks and mixtures out.

Importing this package loads no framework, uses no network and registers nothing.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .errors import PromptmixError

if TYPE_CHECKING:
    from .experiment.loading import ExperimentLike
    from .experiment.specs import Experiment
    from .mixing.batches import BatchStream
    from .mixing.examples import ExampleStream
    from .mixing.order import MixtureOrder
    from .mixing.torch_dataset import TorchDataset
    from .registry.speech import SpeechFeatureConverter
    from .registry.vocabulary import ShiftedVocabulary
    from .vocabulary.pretrained import PromptFormat

__all__ = [
    "PromptmixError",
    "ShiftedVocabulary",
    "SpeechFeatureConverter",
    "batches",
    "load",
    "register",
    "stream",
    "tf_dataset",
    "torch_dataset",
    "torch_loader",
]


def load(experiment: ExperimentLike) -> Experiment:
    """The frozen experiment `"d4"`, `"t0"`, `"sample"`, or the one whose sheet is at a path."""
    from .experiment import loading

    return loading.load(experiment)


def register(
    experiment: ExperimentLike,
    vocabulary: str | os.PathLike[str] | ShiftedVocabulary | None = None,
    prefix: str = "",
    *,
    model: str | os.PathLike[str] | None = None,
    prompt_format: PromptFormat | None = None,
) -> Experiment:
    """Adds an experiment's tasks and mixtures to seqio, with `prefix` before every name.

    `vocabulary` takes the place of the experiment's: a preset, a SentencePiece file or a
    `ShiftedVocabulary`. Registering the same experiment twice is harmless. With `model`, tasks have
    that model's tokens in `prompt_format`: `inputs` are the context and `targets` the last answer.
    """
    from .registry.registration import register_experiment, vocabulary_spec

    loaded = load(experiment)
    if vocabulary is not None:
        loaded = loaded.with_vocabulary(vocabulary_spec(vocabulary))
    loaded = loaded.with_model(model, prompt_format)
    register_experiment(loaded, prefix)
    return loaded


def stream(
    name: str,
    experiment: ExperimentLike = "d4",
    split: str = "train",
    seed: int = 0,
    start: int = 0,
    shard: tuple[int, int] = (0, 1),
    epochs: int | None = None,
    *,
    text_only: bool = False,
    skip_failing_rows: bool = False,
    model: str | os.PathLike[str] | None = None,
    prompt_format: PromptFormat | None = None,
) -> ExampleStream:
    """The examples of a mixture, task or glob, as dicts with `task`, `row` and the export columns.

    Example n depends on the experiment, the seed and n alone, so any `start` is reached at once.
    `shard=(i, k)` gives those with `n % k == i`. With `epochs`, every example comes that many
    times and the stream ends. With speech tasks, every example has `audio`. A row on which its
    template fails is an error; with `skip_failing_rows`, the task's next row takes its place.

    `model`, a name on the Hub or a folder, gives the examples that model's tokens in
    `prompt_format`. For a decoder-only model they have `task`, `row`, `input_ids` and `labels`.
    """
    from .mixing.examples import ExampleStream

    options = {"text_only": text_only, "skip_failing_rows": skip_failing_rows}
    loaded = load(experiment).with_model(model, prompt_format)
    if text_only and not any(task.prompt.fit_length for task in loaded.tasks.values()):
        loaded = loaded.with_model("")
    return ExampleStream(_order(name, loaded, split, seed, epochs, **options), start, shard)


def batches(
    name: str,
    experiment: ExperimentLike = "d4",
    split: str = "train",
    seed: int = 0,
    *,
    batch_size: int,
    lengths: Mapping[str, int] | None = None,
    pack: bool = True,
    start_step: int = 0,
    shard: tuple[int, int] = (0, 1),
    epochs: int | None = None,
    row_lengths: Mapping[str, int] | None = None,
    skip_failing_rows: bool = False,
    model: str | os.PathLike[str] | None = None,
    prompt_format: PromptFormat | None = None,
) -> BatchStream:
    """The examples of `stream` as NumPy batches, with seqio's encoder-decoder feature names.

    An example is cut to `lengths`, by default 1,024 for `inputs` and 256 for `targets`. Packed
    rows have `row_lengths`, by default the same. `batch_size` counts the rows of all shards
    together. Any `start_step` is reached at once. Speech tasks need `pack=False`,
    and add `input_features` and `feature_attention_mask`.

    With `epochs`, every example is given: those that packing had no room for follow the others,
    in batches of their own. Only those batches and `len()` may take a pass over the whole stream.

    With a decoder-only `model`, the lengths are such as `{"tokens": 2048}`, and a batch has
    `input_ids`, `labels`, `position_ids` and `segment_ids`.
    """
    from .mixing.batches import BatchStream

    loaded = load(experiment).with_model(model, prompt_format)
    order = _order(name, loaded, split, seed, epochs, skip_failing_rows=skip_failing_rows)
    return BatchStream(order, batch_size, lengths, pack, start_step, shard, row_lengths)


def torch_dataset(source: ExampleStream | BatchStream) -> TorchDataset:
    """What `stream` or `batches` returned, from its start, as a map-style PyTorch dataset."""
    from .extras import require_extra

    require_extra("torch", "torch_dataset", "torch")
    from .mixing.torch_dataset import TorchDataset

    return TorchDataset(source)


def torch_loader(source: BatchStream, **options: Any) -> Iterator[dict[str, Any]]:
    """The next batches of what `batches` returned, as tensors that a `DataLoader` makes ahead.

    `source` moves as each is handed over, so its `step`, `counts` and `state_dict()` are exact.
    `options` go to the `DataLoader`, such as `num_workers` and `pin_memory`.
    """
    from .extras import require_extra

    require_extra("torch", "torch_loader", "torch")
    from .mixing.torch_dataset import load_batches

    return load_batches(source, options)


def tf_dataset(source: ExampleStream | BatchStream) -> Any:
    """What `stream` or `batches` returned, from its start, as a `tf.data.Dataset`."""
    from .registry.stream import tf_dataset

    return tf_dataset(source)


def _order(
    name: str,
    experiment: ExperimentLike,
    split: str,
    seed: int,
    epochs: int | None,
    **options: bool,
) -> MixtureOrder:
    from .experiment.selection import select_mixture
    from .mixing.order import MixtureOrder

    loaded = load(experiment)
    mixture = select_mixture(loaded, name)
    return MixtureOrder.open(loaded, mixture, split, int(seed), epochs, **options)


def __getattr__(name: str) -> Any:
    if name == "ShiftedVocabulary":
        from .registry.vocabulary import ShiftedVocabulary

        return ShiftedVocabulary
    if name == "SpeechFeatureConverter":
        from .registry.speech import SpeechFeatureConverter

        return SpeechFeatureConverter
    if name in ("segmenter", "speech", "vocabulary"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
