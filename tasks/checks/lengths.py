"""How long the examples are, and what they lose to the length limits and to `field_limit`."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from ..errors import ModelError, PromptmixError, TemplateError
from ..examples.kinds.causal import LOSS_COLUMNS, with_sequences
from ..prompts.prompt import Prompt
from ..vocabulary.huggingface.pretrained import open_pretrained
from .arrays import lengths
from .batch import SIDES, Batch
from .checked_split import CheckedSplit
from .findings import Finding
from .stats import Tally, excerpt

# How many ids to decode at each end of a long text. This is more than an excerpt shows.
_SHOWN_IDS = 1000


def measure_lengths(batch: Batch) -> None:
    sizes = {side: lengths(batch.columns[side]) for side in SIDES}
    if (choices := batch.columns.get("choice_ids")) is not None:
        sizes["choice_ids"] = lengths(choices.flatten())
    if limit := batch.limits.get("tokens"):
        around = sizes["inputs"] + lengths(batch.columns["ending"])
        sizes["tokens"] = around + sizes["targets"]
        sizes["loss_tokens"] = batch.split.format.loss_tokens(with_sequences(batch.table))
        if choices is not None:
            sizes["choice_tokens"] = np.repeat(around, lengths(choices)) + sizes["choice_ids"]
        _shortened(batch, batch.table.filter(sizes["tokens"] > limit), limit)
    else:
        sizes["inputs"] = sizes["inputs"] + batch.task.input_eos
        for side, limit in batch.limits.items():
            describe = functools.partial(_side_lost, batch, side)
            batch.note(f"long {side}", sizes[side] > limit, describe)
    for name, each in sizes.items():
        values, counts = np.unique(each, return_counts=True)
        batch.stats.lengths[name].update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    _cut_fields(batch)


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
    rows, tallies = long["row"].to_pylist(), batch.stats.tallies
    if not rows:
        return
    try:
        cut = batch.split.cut(long, {"tokens": limit})
    except (ModelError, TemplateError) as error:
        if len(long) == 1:
            tallies["unfit"].add(Tally(1, rows[0], str(error)))
        else:
            _shortened(batch, long[: len(long) // 2], limit)
            _shortened(batch, long[len(long) // 2 :], limit)
        return
    lost = {kind: cut[kind].to_numpy() for kind in LOSS_COLUMNS}
    # An answer is cut only after its input is gone. `answer-cut` says so, so do not count it twice.
    lost["truncated_inputs"] = lost["truncated_inputs"] & ~lost["truncated_targets"]
    decode = open_pretrained(batch.task.model.name).tokenizer.decode_verbatim
    for kind, found in lost.items():
        if found.any():
            first = int(found.argmax())
            whole = with_sequences(long[first : first + 1])["input_ids"][0].values.to_numpy()
            shown = _lost(whole, cut["input_ids"][first].values.to_numpy(), decode)
            tallies[kind].add(Tally(int(found.sum()), rows[first], shown))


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
    batch.note("cut", np.isin(batch.rows, list(cuts)), describe)
    batch.note("severe cut", np.isin(batch.rows, severe), describe)


def length_findings(checked: CheckedSplit) -> Iterator[Finding]:
    prompt, limits, longer = checked.task.prompt, checked.limits, "Train with a greater length, or"
    shorter_inputs = f"{longer} {_shorter_inputs(prompt)}"
    if limit := limits.get("tokens"):
        is_common = 2 * checked.stats.tallies["truncated_targets"].count > checked.stats.examples
        yield from checked.found(
            "truncated_targets",
            "answer-cut",
            "error" if is_common else "warning",
            f"have an answer that alone does not fit in {limit:,} tokens. They lose their input "
            "and the answer's end, and teach the model to stop too soon",
            f"{longer} remove those rows.",
        )
        unfit = f"cannot be shortened to {limit:,} tokens, and would stop a run"
        yield from checked.found("unfit", "answer-lost", "error", unfit, f"{longer} remove them.")
        for kind, code, lost, fix in (
            (
                "dropped_turns",
                "answer-lost",
                "their earliest turns, with the answers in them",
                f"{longer} split the conversations.",
            ),
            ("dropped_demonstrations", "truncated", "demonstrations", f"{longer} use fewer shots."),
            ("truncated_inputs", "truncated", "part of their input", shorter_inputs),
        ):
            predicate = f"have more than {limit:,} tokens, and lose {lost}"
            yield from checked.found(kind, code, None, predicate, fix)
    else:
        fields = "demonstrations, and then " * bool(prompt.shots) + "part of their longest field"
        for side, lost, fix in (
            ("inputs", "their end" if prompt.cuts_end else fields, shorter_inputs),
            ("targets", "their end, except for EOS", f"{longer} remove those rows."),
        ):
            predicate = f"have {side} of more than {limits[side]:,} tokens, and lose {lost}"
            yield from checked.found(f"long {side}", "truncated", None, predicate, fix)
    no_limit = "Set field_limit = 0, so that only the token lengths cut the text."
    cut = f"have a field that is cut to at most {prompt.field_limit:,} characters"
    yield from checked.found("cut", "truncated", None, cut, no_limit)
    cut_short = (
        f"have a field that keeps under half of the {prompt.field_limit:,} characters that it may, "
        "because the cut falls at the last space"
    )
    yield from checked.found("severe cut", "cut-too-short", "warning", cut_short, no_limit)


def _shorter_inputs(prompt: Prompt) -> str:
    """Advice, to end a sentence."""
    if prompt.cuts_end:
        return 'set cut = "fields", so that a question at the end is kept.'
    return "drop the long rows with the dataset's where."
