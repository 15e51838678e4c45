"""What the tokenizer loses or misreads: characters, whitespace and special tokens."""

import functools
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from ..vocabulary import Tokenizer, load_tokenizer
from ..vocabulary.huggingface.pretrained import open_pretrained
from .arrays import any_item, first_matches, holds_text, lengths
from .batch import SIDES, Batch
from .checked_split import CheckedSplit
from .findings import Finding, Severity
from .stats import SplitStats, Tally, excerpt

# With more of its targets' tokens unknown than this, a task teaches the model to write <unk>.
MOST_UNKNOWN = 0.05
_NAMED_CHARACTERS = 8
_UNKNOWN_FIX = (
    'Name a model whose tokenizer has them, with the setting model = "...", or replace them in '
    "the data or the template."
)

# Meaningful whitespace is indentation, tabs between cells, and line breaks. A stray tab, the
# paragraphs of an input and a template's own line breaks do not count.
# An indented line that follows a line of text.
_INDENTED = r"\S[ \t\r]*\n(?:\t| [ \t])[ \t]{0,30}\S"
_TABLE_CELL = r"\S\t+[^\t\n]{1,40}\t+\S"
_ANY_BREAK = r"\S\s*\n\s*[^\s.]"
# A short line, as in lists, verse and dialogue, that ends in a word or lies between two others.
_STRUCTURAL_BREAK = r"(?m:^)[^\n]{0,40}[\pL\pN]\r?\n[\pL\pN*-]|\S\r?\n[^\n]{0,60}\S\r?\n\S"

# For each kind, two texts that differ only in it. A vocabulary loses it if they encode alike.
_WHITESPACE = {
    "indentation": ("a\n    b", "a\nb"),
    "tabs": ("a\tb", "a b"),
    "line breaks": ("a\nb", "a b"),
}


def measure_vocabulary(batch: Batch) -> None:
    for side in SIDES:
        _no_tokens(batch, side)
        measure_unknown(batch, side)
        _whitespace(batch, side)
    if batch.task.model.name:
        _special_tokens(batch)


def has_unknown_token(tokenizer: Tokenizer) -> bool:
    """A tokenizer of bytes may name an unknown token, but never gives it."""
    return _is_unknown(tokenizer, "\U00010348")


def has_unknown_characters(tokenizer: Tokenizer, texts: list[str]) -> bool:
    return any(_is_unknown(tokenizer, character) for character in set("".join(texts)))


def measure_unknown(batch: Batch, side: str) -> None:
    """Notes the examples that have the unknown token, and counts the characters behind it."""
    ids, texts, tokenizer = (
        batch.columns[side],
        batch.texts(side),
        load_tokenizer(batch.task.tokens),
    )
    if not has_unknown_token(tokenizer):
        return
    is_unknown = ids.flatten().to_numpy() == tokenizer.unk_id
    found = any_item(ids, is_unknown)
    if side == "targets":
        found &= batch.labelled
        own = np.repeat(batch.labelled, lengths(ids))
        # Each target ends in EOS, which is not text.
        batch.stats.target_tokens = int(own.sum() - batch.labelled.sum())
        batch.stats.unknown_target_tokens = int((is_unknown & own).sum())
    if not found.any():
        return
    joined = "".join(texts.filter(found).to_pylist())
    counts = np.bincount(np.frombuffer(joined.encode("utf-32-le"), "<u4"))
    seen = {chr(point): int(counts[point]) for point in np.flatnonzero(counts)}
    unknown = Counter({char: n for char, n in seen.items() if _is_unknown(tokenizer, char)})
    if batch.task.model.name:
        # Its unknown token may stand in the chat template.
        points = "".join(f"\\x{{{ord(char):x}}}" for char in unknown)
        found &= holds_text(texts, f"[{points}]") if unknown else False

    def describe(index: int) -> str:
        text = texts[index].as_py()
        places = (at for at in map(text.find, unknown) if at >= 0)
        return excerpt(text, min(places, default=None))

    batch.note(f"unknown {side}", found, describe, unknown)


def unknown_share(stats: SplitStats) -> float:
    return stats.unknown_target_tokens / max(1, stats.target_tokens)


def unwritable_targets(checked: CheckedSplit) -> Iterator[Finding]:
    if (share := unknown_share(checked.stats)) > MOST_UNKNOWN:
        tally = checked.stats.tallies["unknown targets"]
        predicate = f"{_lacking('targets', tally)}. That is {share:.1%} of the targets' tokens"
        yield from checked.found(
            "unknown targets", "unknown-tokens", "error", predicate, _UNKNOWN_FIX
        )


def vocabulary_findings(checked: CheckedSplit) -> Iterator[Finding]:
    def if_in_most(kind: str, otherwise: Severity | None) -> Severity | None:
        in_most = 2 * checked.stats.tallies[kind].count > checked.stats.examples
        return "error" if in_most else otherwise

    as_text = "tokens" in checked.limits
    yield from checked.found(
        "special",
        "special-tokens",
        None if as_text else "warning",
        "spell a special token, which is encoded as "
        + ("ordinary characters" if as_text else "that token"),
        "Remove it, unless it is meant: promptmix adds the tokens that the format needs.",
    )
    for side in SIDES:
        yield from checked.found(
            f"empty {side}",
            "no-tokens",
            if_in_most(f"empty {side}", "warning"),
            f"have {side} with no tokens, since the vocabulary drops all their characters",
            "Fill in the rows, or remove them.",
        )
        unknown = f"unknown {side}"
        if side == "targets" and unknown_share(checked.stats) > MOST_UNKNOWN:
            yield from unwritable_targets(checked)
        else:
            severity = if_in_most(unknown, None) if side == "targets" else None
            lacking = _lacking(side, checked.stats.tallies[unknown])
            yield from checked.found(unknown, "unknown-tokens", severity, lacking, _UNKNOWN_FIX)
        for kind in _WHITESPACE:
            yield from checked.found(
                f"{kind} in {side}",
                "whitespace-lost",
                # Most inputs can still be read on one line.
                "note" if (kind, side) == ("line breaks", "inputs") else None,
                f"have {side} whose data has {kind}, which the vocabulary turns into one space",
                "If it has a meaning, use a vocabulary that keeps it, or spell it out, as with "
                "{{ text | replace('\\n', ' / ') }}.",
            )


def _lacking(side: str, tally: Tally) -> str:
    named = " ".join(map(repr, tally.commonest(_NAMED_CHARACTERS)))
    if (more := len(tally.details) - _NAMED_CHARACTERS) > 0:
        named += f" and {more:,} more"
    return f"have {side} with characters that the vocabulary lacks" + (named and f": {named}")


def _no_tokens(batch: Batch, side: str) -> None:
    end = batch.split.format.kept_end(side) if side == "targets" else 0
    batch.note(f"empty {side}", lengths(batch.columns[side]) <= end)


def _whitespace(batch: Batch, side: str) -> None:
    """Each example counts once, under the first kind that it has."""
    unseen = np.ones(len(batch.rows), np.bool_)
    for kind, pattern in _lost_whitespace(batch.split.format.tokenizer, side):
        shown: dict[int, str] = {}
        for name in batch.names:
            candidates = np.flatnonzero(unseen & batch.holds(name, pattern)[batch.positions])
            if len(candidates):
                fields = batch.values[name].take(batch.positions[candidates])
                matches = first_matches(fields, pattern)
                texts = batch.texts(side).take(candidates).to_pylist()
                # Look for the field's own text in the example, since the template has
                # whitespace too.
                for index, match, text in zip(candidates.tolist(), matches, texts, strict=True):
                    if (position := text.find(match)) >= 0:
                        shown[index], unseen[index] = excerpt(text, position), False
        if shown:
            first = min(shown)
            tally = Tally(len(shown), int(batch.rows[first]), shown[first])
            batch.stats.tallies[f"{kind} in {side}"] = tally


def _lost_whitespace(encoder: Tokenizer, side: str) -> Iterator[tuple[str, str]]:
    """The kinds that `encoder` drops, each with its pattern.

    In targets every line break counts, since the model could never write it.
    """
    breaks = _ANY_BREAK if side == "targets" else _STRUCTURAL_BREAK
    for (kind, texts), pattern in zip(
        _WHITESPACE.items(), (_INDENTED, _TABLE_CELL, breaks), strict=True
    ):
        if encoder.encode(texts[0]) == encoder.encode(texts[1]):
            yield kind, pattern


def _special_tokens(batch: Batch) -> None:
    name, tokenizer = batch.task.model.name, batch.split.format.tokenizer
    if "spelled" in batch.columns:
        found = batch.columns["spelled"].to_numpy() > 0
    else:
        # In the format seq2seq they become the tokens themselves.
        counts = np.zeros(len(batch.rows), np.int64)
        for ids in (batch.columns[side] for side in SIDES):
            flat = ids.flatten().to_numpy()
            special = [id_ for id_ in np.unique(flat).tolist() if _special_name(name, id_)]
            np.add.at(counts, pc.list_parent_indices(ids).to_numpy(), np.isin(flat, special))
        found = counts > 1  # The target's own EOS is one.

    def describe(index: int) -> str:
        for text in (batch.texts(side)[index].as_py() for side in SIDES):
            names = filter(None, (_special_name(name, i) for i in tokenizer.encode(text)))
            if (first := next(names, None)) is not None:
                return f"{first} in {excerpt(text, text.find(first))}"
        return batch.excerpt(index)

    batch.note("special", found, describe)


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
