"""How long the examples are, and what they lose to the length limits and to `field_limit`."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..examples.arrays import list_lengths
from ..examples.kinds.causal import with_sequences
from ..examples.parts import all_parts
from ..prompts.prompt import Prompt
from ..system.errors import PromptmixError
from .batch import SIDES, Batch
from .checked_split import Fault, Tally, excerpt
from .columns import lengths

# How many ids to decode at each end of a long text. This is more than an excerpt shows.
_SHOWN_IDS = 1000


def measure_lengths(batch: Batch) -> None:
    sizes = {side: lengths(batch.columns[side]) for side in SIDES}
    if (choices := batch.columns.get("choice_ids")) is not None:
        sizes["choice_ids"] = lengths(choices.flatten())
    if limit := batch.limits.get("tokens"):
        whole = with_sequences(parts := all_parts(batch.split, batch.table))
        sizes["tokens"] = list_lengths(whole["input_ids"])
        sizes["loss_tokens"] = batch.split.format.loss_tokens(whole)
        if choices is not None:
            around = sizes["inputs"] + lengths(batch.columns["ending"])
            sizes["choice_tokens"] = np.repeat(around, lengths(choices)) + sizes["choice_ids"]
        _shortened(batch, parts.filter(sizes["tokens"] > limit), limit)
    else:
        sizes["inputs"] = sizes["inputs"] + batch.task.input_eos
        for side, limit in batch.limits.items():
            describe = functools.partial(_side_lost, batch, side)
            batch.note(_too_long(batch.task.prompt, side, limit), sizes[side] > limit, describe)
    for name, each in sizes.items():
        batch.stats.lengths[name].update(each.tolist())
    _cut_fields(batch)


def _too_long(prompt: Prompt, side: str, limit: int) -> Fault:
    predicate = f"have {side} of more than {limit:,} tokens, and lose"
    if side == "targets":
        return Fault("truncated/targets", f"{predicate} their end, except for EOS")
    if prompt.cuts_end:
        return Fault("truncated/end", f"{predicate} their end")
    first = "demonstrations, and then " if prompt.shots else ""
    return Fault("truncated", f"{predicate} {first}part of their longest field")


def _losses(prompt: Prompt, limit: int) -> dict[str, Fault]:
    """The fault that each column of a decoder-only model's cut examples stands for."""
    lose = f"have more than {limit:,} tokens, and lose"
    inputs = "truncated/end" if prompt.cuts_end else "truncated"
    return {
        "too_long": Fault(
            "answer-cut", f"do not fit in {limit:,} tokens with a whole answer, and are skipped"
        ),
        "truncated_inputs": Fault(inputs, f"{lose} part of their input"),
        "dropped_demonstrations": Fault("truncated/demonstrations", f"{lose} demonstrations"),
        "dropped_turns": Fault("answer-lost", f"{lose} their last turns, with the answers in them"),
    }


def _side_lost(batch: Batch, side: str, index: int) -> str:
    whole = batch.columns[side][index].values.to_numpy()
    try:
        cut = batch.split.cut(batch.table[index : index + 1], {side: batch.limits[side]})
    except (PromptmixError, ValueError) as error:  # The length may leave no room for a clip.
        return f"{len(whole):,} tokens. {error}"
    kept = cut[side][0].values.to_numpy()
    kept = kept[:-1] if side == "inputs" and batch.task.input_eos else kept
    return _lost(whole, kept, batch.split.format.tokenizer.decode)


def _shortened(batch: Batch, long: pa.Table, limit: int) -> None:
    """Tallies what a decoder-only model's examples in `long`, all over `limit`, lose."""
    rows, faults = long["row"].to_pylist(), batch.stats.faults
    if not rows:
        return
    cut = batch.split.cut(long, {"tokens": limit})
    decode = batch.split.format.verbatim
    for column, fault in _losses(batch.task.prompt, limit).items():
        if (found := cut[column].to_numpy()).any():
            first = int(found.argmax())
            whole = with_sequences(long[first : first + 1])["input_ids"][0].values.to_numpy()
            shown = _lost(whole, cut["input_ids"][first].values.to_numpy(), decode)
            faults[fault].add(Tally(int(found.sum()), rows[first], shown))


def _lost(whole: np.ndarray, kept: np.ndarray, decode: Callable[[list[int]], str]) -> str:
    """Shows `whole` without the start and the end that it shares with `kept`."""

    def shared(longer: np.ndarray, shorter: np.ndarray) -> int:
        return int(np.append(longer[: len(shorter)] != shorter, True).argmax())

    start = shared(whole, kept)
    lost = whole[start : len(whole) - shared(whole[start:][::-1], kept[start:][::-1])]
    text = decode(np.delete(lost, np.s_[_SHOWN_IDS:-_SHOWN_IDS]).tolist())
    return f"{len(whole):,} tokens, which lose {excerpt(text)}"


def _cut_fields(batch: Batch) -> None:
    cuts, limit = batch.rendered.cuts, batch.task.prompt.field_limit

    def describe(index: int) -> str:
        cut, shown = cuts[int(batch.rows[index])], batch.excerpt(index)
        return f"{cut.length:,} characters are cut to {cut.kept:,} in {shown}"

    severe = [row for row, cut in cuts.items() if cut.is_severe(limit)]
    predicate = f"have a field that is cut to at most {limit:,} characters"
    batch.note(Fault("truncated/field", predicate), np.isin(batch.rows, list(cuts)), describe)
    predicate = (
        f"have a field that keeps under half of the {limit:,} characters that it may, "
        "because the cut falls at the last space"
    )
    batch.note(Fault("cut-too-short", predicate), np.isin(batch.rows, severe), describe)
