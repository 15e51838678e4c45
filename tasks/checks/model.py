"""Findings about the model itself: its chat template, and where its generation stops."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..examples.chat.sequence import ADAPTED, Note
from ..examples.kinds.causal import CausalFormat, noted
from ..examples.limits import prompt_format_of
from ..system.errors import ModelError, TemplateError
from ..vocabulary import ModelSpec
from ..vocabulary.huggingface.pretrained import open_pretrained
from .batch import Batch
from .checked_split import CheckedSplit, Fault
from .findings import Finding, finding

_FAULTS = {
    Note.LOST_REASONING: Fault(
        "part-ignored/reasoning", "have reasoning, which is not trained since thinking is off"
    ),
    Note.LOST_TOOLS: Fault("part-ignored/tools", "have tools that the chat template does not list"),
    **{note: Fault("adapted", predicate) for note, predicate in ADAPTED.items()},
}


def check_model(model: ModelSpec, limits: Mapping[str, int]) -> tuple[ModelSpec, list[Finding]]:
    """Returns the model spec to check the examples with, and the findings.

    If the chat template is refused, that spec has the format `completion`.
    """
    if not model.name:
        return model, []
    if (kind := prompt_format_of(model)) == "seq2seq":
        return model, _no_stop(model, [open_pretrained(model.name).tokenizer.eos_id])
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
    return model, _no_stop(model, end_ids)


def measure_notes(batch: Batch) -> None:
    """Tallies what the encoder did to the conversations, and what it could not train."""
    for note, fault in _FAULTS.items() if "notes" in batch.columns else ():
        batch.note(fault, noted(batch.table, note), batch.excerpt)


def format_findings(checked: CheckedSplit) -> Iterator[Finding]:
    if count := (failing := checked.stats.tallies["chat"]).count:
        rows = f"{count:,} of {len(checked.rows):,} rows"
        message = f"The model's format fails on {rows}, which would stop a run."
        yield checked.finding("chat-template/rows", message, failing.example, count)


def _no_stop(spec: ModelSpec, end_ids: Sequence[int]) -> list[Finding]:
    name, model = spec.name, open_pretrained(spec.name, spec.chat_template)

    def named(ids: Iterable[int]) -> str:
        return " or ".join(f"{model.tokenizer.decode_verbatim([i])!r} (id {i})" for i in ids)

    if not end_ids:
        message = (
            f"The chat template of {name} ends an answer with plain text, and not with a token at "
            "which generation can stop."
        )
        return [finding("no-stop", message, name)]
    # A tokenizer that was saved alone says nothing about generation. `train` adds the stop tokens
    # of a template that it is given.
    if end_ids[0] in model.stop_ids or spec.chat_template or not (model.config or model.stop_ids):
        return []
    stops = f"only at {named(sorted(model.stop_ids))}" if model.stop_ids else "at no token"
    message = (
        f"{name} is trained to end an answer with {named(end_ids[:1])}, but its own `generate` "
        f"stops {stops}."
    )
    fix = f"Add {end_ids[0]} to eos_token_id in the model's generation_config.json."
    return [finding("no-stop", message, name, fix=fix)]
