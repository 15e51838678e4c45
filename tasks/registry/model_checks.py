"""What seqio would get wrong in silence with a model's tokens."""

import functools
import logging
from collections.abc import Mapping

import pyarrow as pa

from ..errors import ModelError
from ..examples.formats import Format, format_of
from ..examples.text import CONVERSATION
from ..experiment.specs import TaskSpec


def check_model(task: TaskSpec, limits: Mapping[str, int]) -> None:
    """Reads the model's tokenizer, so it waits until the task is read."""
    if not task.model.name:
        return
    format = format_of(task)
    _warn_of_zero(format, task.model.name)
    for side, ids in _shortest_example(format).items():
        if limits.get(side, len(ids)) < len(ids):
            raise ModelError(
                f"The length of {side} is {limits[side]}, and the prompt format of "
                f"{task.model.name} leaves no room for text in that. Give {len(ids)} or more."
            )


@functools.cache
def _shortest_example(format: Format) -> dict[str, list[int]]:
    text = {"inputs_pretokenized": ["a"], "targets_pretokenized": ["a"]}
    table = pa.table(text | {CONVERSATION: pa.nulls(1, pa.string())})
    return dict(format.encode(table, ["inputs", "targets"]).to_pylist()[0])


@functools.cache
def _warn_of_zero(format: Format, name: str) -> None:
    # A special token decodes to nothing, and is in an example only if the format puts it there.
    if format.tokenizer.decode([0]) or any(0 in ids for ids in _shortest_example(format).values()):
        logging.getLogger("promptmix").warning(
            "promptmix: id 0 is a real token of %s. seqio's own feature converters take it for "
            "padding, and lose tokens. Use those of promptmix.registry.converters.",
            name,
        )
