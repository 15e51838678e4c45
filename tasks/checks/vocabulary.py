"""What the tokenizer loses or misreads: characters, whitespace and special tokens."""

import functools
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from ..vocabulary import Tokenizer, load_tokenizer
from ..vocabulary.huggingface.pretrained import open_pretrained
from .arrays import lengths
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
        batch.note(f"empty {side}", lengths(batch.columns[side]) <= end)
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
        batch.note(f"unknown {side}", counts > 0, describe, unknown)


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


def _whitespace(batch: Batch, side: str) -> None:
    """Each example counts once, under the first kind that it has."""
    encode, texts, seen = (
        batch.split.format.tokenizer.encode,
        getattr(batch.rendered, side),
        set[int](),
    )
    for kind, (first, second, pattern) in _WHITESPACE.items():
        if encode(first) != encode(second):
            continue
        pattern = _BREAK_IN_INPUT if (kind, side) == ("line breaks", "inputs") else pattern
        places: dict[int, int] = {}
        for matches in filter(None, (batch.matches(name, pattern) for name in batch.names)):
            for index, position in enumerate(batch.positions.tolist()):
                # The field's own text is looked for, since the template has whitespace too.
                if position in matches and index not in seen and matches[position] in texts[index]:
                    places[index] = texts[index].find(matches[position])
                    seen.add(index)
        if places:
            shown = excerpt(texts[index := min(places)], places[index])
            batch.stats.tallies[f"{kind} in {side}"] = Tally(
                len(places), int(batch.rows[index]), shown
            )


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
