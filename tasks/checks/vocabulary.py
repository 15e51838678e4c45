"""What the tokenizer loses or misreads: characters, whitespace and special tokens."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from ..vocabulary import Tokenizer, load_tokenizer
from ..vocabulary.huggingface.pretrained import open_pretrained
from .batch import SIDES, Batch
from .checked_split import CheckedSplit, Fault, Tally, excerpt
from .columns import lengths
from .findings import Finding

# With more of its targets' tokens unknown than this, a task teaches the model to write <unk>.
MOST_UNKNOWN = 0.05
_NAMED_CHARACTERS = 8

# The kinds of whitespace that have a meaning. Each has two texts that differ only in it, which a
# vocabulary that loses it encodes alike, and a pattern. A stray tab does not count.
_WHITESPACE = {
    "indentation": ("a\n    b", "a\nb", r"\S[ \t\r]*\n(?:\t| [ \t])[ \t]{0,30}\S"),
    "tabs": ("a\tb", "a b", r"\S\t+[^\t\n]{1,40}\t+\S"),
    "line breaks": ("a\nb", "a b", r"\S\s*\n\s*[^\s.]"),
}
# An input's paragraphs do not count either, but only a short line, as in lists, verse and
# dialogue, that ends in a word or lies between two others.
_BREAK_IN_INPUT = r"(?m:^)[^\n]{0,40}[\pL\pN]\r?\n[\pL\pN*-]|\S\r?\n[^\n]{0,60}\S\r?\n\S"


def measure_vocabulary(batch: Batch) -> None:
    for side in SIDES:
        end = batch.split.format.kept_end(side) if side == "targets" else 0
        predicate = f"have {side} with no tokens, since the vocabulary drops all their characters"
        batch.note(Fault("no-tokens", predicate), lengths(batch.columns[side]) <= end)
        measure_unknown(batch, side)
        _whitespace(batch, side)
    if batch.task.model.name:
        _special_tokens(batch)


def has_unknown_token(tokenizer: Tokenizer) -> bool:
    """A tokenizer of bytes may name an unknown token, but never gives it."""
    return _is_unknown(tokenizer, "\U00010348")


def unknown_characters(tokenizer: Tokenizer, text: str) -> Counter[str]:
    counts = np.bincount(np.frombuffer(text.encode("utf-32-le"), "<u4"))
    seen = {chr(point): int(counts[point]) for point in np.flatnonzero(counts)}
    return Counter({char: count for char, count in seen.items() if _is_unknown(tokenizer, char)})


def measure_unknown(batch: Batch, side: str) -> None:
    """Notes the examples that have the unknown token, and counts the characters behind it."""
    if not has_unknown_token(tokenizer := load_tokenizer(batch.task.tokens)):
        return
    ids, texts = batch.columns[side], batch.texts(side)
    owners = pc.list_parent_indices(ids).to_numpy()[ids.flatten().to_numpy() == tokenizer.unk_id]
    counts = np.bincount(owners, minlength=len(ids))
    if side == "targets":
        counts *= batch.labelled
        # Each target ends in EOS, which is not text.
        batch.stats.target_tokens = int((lengths(ids) - 1)[batch.labelled].sum())
        batch.stats.unknown_target_tokens = int(counts.sum())
    unknown = unknown_characters(tokenizer, "".join(texts.filter(counts > 0).to_pylist()))

    def describe(index: int) -> str:
        text = texts[index].as_py()
        places = (at for at in map(text.find, unknown) if at >= 0)
        return excerpt(text, min(places, default=None))

    if unknown:  # Otherwise the token stands in the chat template.
        tally = replace(batch.tally(counts > 0, describe), details=unknown)
        batch.stats.tallies[f"unknown {side}"] = tally


def unwritable_targets(checked: CheckedSplit) -> Iterator[Finding]:
    if (share := checked.stats.unknown_share) > MOST_UNKNOWN:
        tally = checked.stats.tallies["unknown targets"]
        predicate = f"{_lacking('targets', tally)}. That is {share:.1%} of the targets' tokens"
        yield from checked.found(Fault("unknown-tokens", predicate, "error"), tally)


def unknown_tokens(checked: CheckedSplit) -> Iterator[Finding]:
    inputs, targets = (checked.stats.tallies[f"unknown {side}"] for side in SIDES)
    yield from checked.found(Fault("unknown-tokens", _lacking("inputs", inputs)), inputs)
    fault = Fault("unknown-tokens/targets", _lacking("targets", targets))
    yield from list(unwritable_targets(checked)) or checked.found(fault, targets)


def _lacking(side: str, tally: Tally) -> str:
    named = " ".join(map(repr, tally.commonest(_NAMED_CHARACTERS)))
    if (more := len(tally.details) - _NAMED_CHARACTERS) > 0:
        named += f" and {more:,} more"
    return f"have {side} with characters that the vocabulary lacks" + (named and f": {named}")


def _whitespace(batch: Batch, side: str) -> None:
    """Each example counts once, under the first kind that it has."""
    encode, texts = batch.split.format.tokenizer.encode, getattr(batch.rendered, side)
    seen = set[int]()
    for kind, (first, second, pattern) in _WHITESPACE.items():
        if encode(first) != encode(second):
            continue
        predicate = f"have {side} whose data has {kind}, which the vocabulary turns into one space"
        fault = Fault("whitespace-lost", predicate)
        if (kind, side) == ("line breaks", "inputs"):
            # Most inputs can still be read on one line.
            pattern, fault = _BREAK_IN_INPUT, fault._replace(severity="note")
        places: dict[int, int] = {}
        for matches in filter(None, (batch.matches(name, pattern) for name in batch.names)):
            for index, position in enumerate(batch.positions.tolist()):
                # The field's own text is looked for, since the template has whitespace too.
                if position in matches and index not in seen and matches[position] in texts[index]:
                    places[index] = texts[index].find(matches[position])
                    seen.add(index)
        if places:
            shown = excerpt(texts[index := min(places)], places[index])
            batch.stats.faults[fault] = Tally(len(places), int(batch.rows[index]), shown)


def _special_tokens(batch: Batch) -> None:
    name, tokenizer = batch.task.model.name, batch.split.format.tokenizer
    if "spelled" in batch.columns:
        found = batch.columns["spelled"].to_numpy() > 0
        kind, encoded_as = "special-tokens/as-text", "ordinary characters"
    else:
        # In the format seq2seq they become the tokens themselves.
        counts = np.zeros(len(batch.rows), np.int64)
        for ids in (batch.columns[side] for side in SIDES):
            flat = ids.flatten().to_numpy()
            special = [id_ for id_ in np.unique(flat).tolist() if _special_name(name, id_)]
            np.add.at(counts, pc.list_parent_indices(ids).to_numpy(), np.isin(flat, special))
        found = counts > 1  # The target's own EOS is one.
        kind, encoded_as = "special-tokens", "that token"

    def describe(index: int) -> str:
        for text in (batch.texts(side)[index].as_py() for side in SIDES):
            for id_ in tokenizer.encode(text):
                if token := _special_name(name, id_):
                    return f"{token} in {excerpt(text, text.find(token))}"
        return batch.excerpt(index)

    fault = Fault(kind, f"spell a special token, which is encoded as {encoded_as}")
    batch.note(fault, found, describe)


@functools.lru_cache(maxsize=2**16)
def _special_name(model: str, id_: int) -> str:
    """The text of a special token. Empty for an ordinary token, and for the unknown token."""
    tokenizer = open_pretrained(model).tokenizer
    if id_ == tokenizer.unk_id != tokenizer.eos_id or tokenizer.decode([id_]):
        return ""
    return tokenizer.decode_verbatim([id_]).strip()


@functools.lru_cache(maxsize=2**16)
def _is_unknown(encoder: Tokenizer, character: str) -> bool:
    return encoder.unk_id in encoder.encode(character)
