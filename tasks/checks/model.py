"""Findings about the model itself: its chat template, and where its generation stops."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..examples.kinds.causal import CausalFormat
from ..examples.limits import prompt_format_of
from ..system.errors import ModelError, TemplateError
from ..vocabulary import ModelSpec
from ..vocabulary.huggingface.pretrained import open_pretrained
from .batch import Batch
from .checked_split import CheckedSplit, Fault, excerpt
from .findings import Finding, finding

_REASONING = Fault(
    "part-ignored/reasoning",
    "have an answer whose reasoning the model's format leaves out, so it is not trained",
)


def check_model(model: ModelSpec, limits: Mapping[str, int]) -> tuple[ModelSpec, list[Finding]]:
    """Returns the model spec to check the examples with, and the findings.

    If the chat template is refused, that spec has the format `completion`.
    """
    if not model.name:
        return model, []
    if (kind := prompt_format_of(model)) == "seq2seq":
        return model, _no_stop(model.name, [open_pretrained(model.name).tokenizer.eos_id])
    try:
        format = CausalFormat(replace(model, prompt_format=kind))
        end_ids = format.encoder.end_ids
    except (ModelError, TemplateError) as error:
        if kind != "chat":
            raise
        message = f"{error} The examples are checked in the format completion instead."
        refused = finding("chat-template", message, model.name)
        return replace(model, prompt_format="completion"), [refused]
    format.check(limits)
    return model, _no_stop(model.name, end_ids)


def measure_reasoning(batch: Batch) -> None:
    """Notes answers whose reasoning the format leaves out. Tests only the first such answer."""
    conversations, format = batch.rendered.conversations, batch.split.format
    found = np.array(["reasoning_content" in each.turns[-1] for each in conversations], bool)
    if found.any() and isinstance(format, CausalFormat):
        first = conversations[int(found.argmax())]
        answer = dict(first.turns[-1])
        reasoning = answer.pop("reasoning_content")
        without, encode = replace(first, turns=[*first.turns[:-1], answer]), format.encoder.encode
        if np.array_equal(encode(first).ids, encode(without).ids):
            batch.note(_REASONING, found, lambda _: excerpt(reasoning))


def format_findings(checked: CheckedSplit) -> Iterator[Finding]:
    if count := (failing := checked.stats.tallies["chat"]).count:
        rows = f"{count:,} of {len(checked.rows):,} rows"
        message = f"The model's format fails on {rows}, which would stop a run."
        yield checked.finding("chat-template/rows", message, failing.example, count)


def _no_stop(name: str, end_ids: Sequence[int]) -> list[Finding]:
    model = open_pretrained(name)

    def named(ids: Iterable[int]) -> str:
        return " or ".join(f"{model.tokenizer.decode_verbatim([i])!r} (id {i})" for i in ids)

    if not end_ids:
        message = (
            f"The chat template of {name} writes no token after the last answer, so training "
            "does not teach the model to stop."
        )
        return [finding("no-stop", message, name)]
    # A tokenizer that was saved alone says nothing about generation.
    if model.stop_ids.intersection(end_ids) or not (model.config or model.stop_ids):
        return []
    stops = f"only at {named(sorted(model.stop_ids))}" if model.stop_ids else "at no token"
    message = (
        f"{name} is trained to end an answer with {named(end_ids)}, but its own `generate` "
        f"stops {stops}."
    )
    fix = f"Add {end_ids[-1]} to eos_token_id in the model's generation_config.json."
    return [finding("no-stop", message, name, fix=fix)]
