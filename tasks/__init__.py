"""Prompted multitask training: one sheet of datasets in, seqio tasks and mixtures out.

Importing this package loads no framework, uses no network and registers nothing.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .system.errors import PromptmixError
from .system.garbage import collection_paused

if TYPE_CHECKING:
    from .api.check import check as check
    from .api.compare import compare as compare
    from .api.evaluate import evaluate as evaluate
    from .api.fetch import fetch as fetch
    from .api.plan import plan as plan
    from .api.report import write_report as write_report
    from .api.show import show as show
    from .api.suggest import suggest as suggest
    from .api.sweep import sweep as sweep
    from .api.trace import trace as trace
    from .api.train import train as train
    from .api.verify import verify as verify
    from .api.writing import cache as cache
    from .api.writing import export as export
    from .api.writing import prepare as prepare
    from .experiment.loading import ExperimentLike
    from .experiment.specs import Experiment
    from .mixing.batches import BatchStream
    from .mixing.examples import ExampleStream
    from .mixing.indexable import Indexable
    from .mixing.order import MixtureOrder
    from .mixing.torch_dataset import TorchDataset
    from .registry.speech import SpeechFeatureConverter as SpeechFeatureConverter
    from .registry.vocabulary import ShiftedVocabulary as ShiftedVocabulary
    from .shares.mixing_law import fit_mixing_law as fit_mixing_law
    from .vocabulary.spec import PromptFormat

# The module of each name that is imported when first used.
_LAZY = {
    "ShiftedVocabulary": "registry.vocabulary",
    "SpeechFeatureConverter": "registry.speech",
    "check": "api.check",
    "fetch": "api.fetch",
    "plan": "api.plan",
    "compare": "api.compare",
    "evaluate": "api.evaluate",
    "cache": "api.writing",
    "export": "api.writing",
    "prepare": "api.writing",
    "write_report": "api.report",
    "show": "api.show",
    "verify": "api.verify",
    "trace": "api.trace",
    "train": "api.train",
    "sweep": "api.sweep",
    "suggest": "api.suggest",
    "fit_mixing_law": "shares.mixing_law",
}
_ADAPTERS = ("indexable", "tf_dataset", "torch_dataset", "torch_loader")
__all__ = ["PromptmixError", "batches", "load", "register", "stream"]
__all__ += [*_ADAPTERS, *_LAZY]


def load(experiment: ExperimentLike) -> Experiment:
    """Loads an experiment. It reads no dataset.

    Args:
        experiment: `"d4"`, `"t0"`, `"sample"`, the path of a sheet, a loaded experiment, or a dict
            with the keys of the TOML file. In a dict, a dataset's `source` may be a DataFrame, an
            Arrow table, a `datasets.Dataset` or a list of dicts, or a dict of those by split.

    Returns:
        An immutable `Experiment`, whose `tasks` and `mixtures` map names to specs.
    """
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
    """Adds an experiment's tasks and mixtures to seqio. Registering it twice is harmless.

    Args:
        experiment: Anything that `load` takes.
        vocabulary: Replaces the experiment's vocabulary. It is a preset (`"t5"`, `"t5-shifted"` or
            `"pegasus"`), the path of a SentencePiece model, or a `ShiftedVocabulary`.
        prefix: Goes before every name, so that experiments with the same names can coexist.
        model: A Hugging Face model's name or folder, whose tokenizer the tasks use. For a
            decoder-only model, `targets` are the last answer and `inputs` are all ids before it.
        prompt_format: As in `stream`.

    Returns:
        The experiment as it was registered.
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
    length: int | None = None,
) -> ExampleStream:
    """An iterator over a mixture's examples, in a seeded order.

    Each is a dict with `task`, the source `row` and the columns that `promptmix export` writes. For
    a decoder-only model it has `task`, `row`, `input_ids` and `labels`. If any task is a speech
    task, every example also has `audio`.

    Args:
        name: A mixture, a task, or a glob over task names.
        experiment: Anything that `load` takes.
        split: The split to read. Tasks that lack it are skipped, with a warning.
        seed: Decides the order. Example n depends only on the experiment, the seed and n.
        start: The position to start at, counted over all shards. Nothing before it is replayed.
        shard: `(i, k)` gives the positions n with `n % k == i`.
        epochs: Gives every example this many times, and ends. Tasks are then drawn by size, not by
            rate. With None, the stream is endless.
        text_only: Leaves out the token ids. No vocabulary is then needed, unless inputs are fitted
            to a length.
        skip_failing_rows: When a template fails on a row, gives the task's next example in its
            place and counts it in `failing_rows`. By default, the failure is raised.
        model: A Hugging Face model's name or folder, whose tokenizer replaces the experiment's
            vocabulary.
        prompt_format: How examples are presented to `model`: `"seq2seq"`, `"completion"` or
            `"chat"`. The default is the experiment's setting, or else what suits the model.
        length: Fits a decoder-only model's examples in this many tokens, as `batches` does. One
            that cannot fit is skipped and counted in `too_long`; read by index, it has no tokens.
    """
    from .examples.limits import given_limits
    from .mixing.examples import ExampleStream

    options = {"text_only": text_only, "skip_failing_rows": skip_failing_rows}
    loaded = load(experiment).with_model(model, prompt_format)
    if text_only and not loaded.text_needs_tokens:
        loaded = loaded.with_model("")
    limits = given_limits(loaded.model, None, None, length) if length else {}
    return ExampleStream(_order(name, loaded, split, seed, epochs, **options), start, shard, limits)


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
    """An iterator over the examples of `stream`, as batches of NumPy arrays.

    A batch is a dict with the features of seqio's `EncDecFeatureConverter`. For a decoder-only
    model it has `input_ids`, `labels`, `position_ids` and `segment_ids`. Speech tasks add
    `input_features` and `feature_attention_mask`.

    Args:
        name: A mixture, a task, or a glob over task names.
        experiment: Anything that `load` takes.
        split: The split to read. Tasks that lack it are skipped, with a warning.
        seed: Decides the order.
        batch_size: The rows of one step, over all shards. The number of shards must divide it.
        lengths: Each example is truncated to these. The default is `{"inputs": 1024, "targets":
            256}`. A decoder-only model takes one length, by default `{"tokens": 2048}`. That
            default is refused if it would lose over 5% of a dataset's loss tokens.
        pack: Puts several examples in a row. Speech tasks need False.
        start_step: The step to start at. Nothing before it is replayed.
        shard: `(i, k)` gives the i-th of k equal parts of each batch.
        epochs: Gives every example this many times, and ends. Examples that packing had no room for
            come last, in extra batches. To find them, those batches and `len()` may read the whole
            stream. With None, the stream is endless.
        row_lengths: The lengths of a packed row, by default `lengths`. Longer rows can need less
            padding.
        skip_failing_rows: As in `stream`. The count is `counts.failing_rows`.
        model: As in `stream`.
        prompt_format: As in `stream`.
    """
    with collection_paused():  # Imports make many objects, and no garbage.
        from .mixing.batches import BatchStream

        loaded = load(experiment).with_model(model, prompt_format)
    if loaded.input_eos:
        loaded = loaded.with_changes(input_eos=True)
    order = _order(name, loaded, split, seed, epochs, skip_failing_rows=skip_failing_rows)
    return BatchStream(order, batch_size, lengths, pack, start_step, shard, row_lengths)


def indexable(source: ExampleStream | BatchStream) -> Indexable:
    """A stream with `len` and indexing, such as grain takes for a source. Do not shuffle it.

    An endless stream has the length `sys.maxsize`.

    Args:
        source: What `stream` or `batches` returned. It is read from its start and does not advance,
            so save your position with `source.state_dict(consumed=n)`.
    """
    from .mixing.indexable import Indexable

    return Indexable(source)


def torch_dataset(source: ExampleStream | BatchStream) -> TorchDataset:
    """A stream as a map-style PyTorch dataset. Its order is already random, so do not shuffle it.

    Args:
        source: What `stream` or `batches` returned. It is read from its start and does not advance,
            so save your position with `source.state_dict(consumed=n)`.
    """
    from .system.extras import require_extra

    require_extra("torch", "torch_dataset", "torch")
    from .mixing.torch_dataset import TorchDataset

    return TorchDataset(source)


def torch_loader(source: BatchStream, **options: Any) -> Iterator[dict[str, Any]]:
    """Iterates over a stream's remaining batches as tensors, prefetched by a `DataLoader`.

    Args:
        source: What `batches` returned. It advances with each batch that you receive, so its
            `step`, `counts` and `state_dict()` stay exact.
        **options: For the `DataLoader`: `num_workers`, `pin_memory`, `prefetch_factor`, `timeout`,
            `multiprocessing_context`, `worker_init_fn` or `generator`.
    """
    from .system.extras import require_extra

    require_extra("torch", "torch_loader", "torch")
    from .mixing.torch_dataset import load_batches

    return load_batches(source, options)


def tf_dataset(source: ExampleStream | BatchStream) -> Any:
    """A stream as a `tf.data.Dataset`. Examples keep only the columns that all tasks share.

    Args:
        source: What `stream` or `batches` returned. It is read from its start and does not advance,
            so save your position with `source.state_dict(consumed=n)`.
    """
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


def __dir__() -> list[str]:
    return [*{*globals(), *_LAZY}]


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f".{_LAZY[name]}", __name__), name)
    if name in ("segmenter", "speech", "vocabulary"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
