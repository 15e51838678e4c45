"""A template's inputs and targets from Arrow to ids, without a Python value for each example.

The frame is that of `frames.py`. Each distinct answer is tokenised once.
"""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...prompts.conversation import Conversation
from ...prompts.proof.columns import WHITE_SPACE, matches
from ...sources.arrow.reader import take_rows
from ..arrays import flat_values, lists_of, with_column
from ..text import CONVERSATION
from .encoder import USUAL_CHARACTERS
from .templated import ChatEncoder

_PAIR = Conversation.of_pair("Zqinput", "Zqtarget")


def encode_pairs(
    encoder: ChatEncoder, text: pa.Table, with_choices: bool, limit: int | None
) -> tuple[np.ndarray, pa.Table] | None:
    """The places of the examples that the frame holds for, and their columns of `encode_text`."""
    if text[CONVERSATION].null_count < len(text) or not (frame := _frame(encoder)):
        return None
    prompt, answer, refused, encoded = frame

    def are_copied(texts: pa.Array) -> np.ndarray:
        sizes = pc.binary_length(texts).to_numpy()
        fits = (sizes > 0) & (sizes <= 4 * USUAL_CHARACTERS * (limit or 2**50))
        ends = [pc.utf8_slice_codeunits(texts, *end) for end in ((0, 1), (-1,))]
        is_padded = matches(pc.binary_join_element_wise(*ends, ""), f"[{WHITE_SPACE}]")
        return np.asarray(fits & ~is_padded & ~matches(texts, refused))

    def ids(texts: pa.Array, around: list[str]) -> pa.ListArray:
        framed = pc.binary_join_element_wise(around[0], texts, around[1], "")
        return encoder.tokenizer.encode_batch(framed)

    inputs, answers = (text[f"{n}_pretokenized"].combine_chunks() for n in ("inputs", "targets"))
    owners = np.arange(len(text))
    if with_choices:
        choices, offsets = flat_values(text["answer_choices"])
        answers = pa.concat_arrays([answers, choices])
        owners = np.concatenate([owners, owners.repeat(np.diff(offsets))])
    distinct, holds = answers.dictionary_encode(), are_copied(inputs)
    numbers, is_copied = distinct.indices.to_numpy(), are_copied(distinct.dictionary)
    holds[owners[~is_copied[numbers]]] = False
    if not len(places := np.flatnonzero(holds)):
        return None

    of_answers = ids(distinct.dictionary.filter(is_copied), answer)
    of_answers = of_answers.take((is_copied.cumsum() - 1)[numbers[holds[owners]]])
    made = take_rows(encoded, np.zeros_like(places))
    made = with_column(made, "inputs", ids(inputs.filter(holds), prompt))
    made = with_column(made, "targets", of_answers[: len(places)])
    if with_choices:
        own = lists_of(of_answers[len(places) :], np.diff(offsets)[places])
        made = made.append_column("choice_ids", own)
    return places, made


@lru_cache(maxsize=16)
def _frame(encoder: ChatEncoder) -> tuple[list[str], list[str], str, pa.Table] | None:
    """The text around the input and the target, a pattern for texts that it does not hold for, and
    one encoded example.
    """
    if not (encoder.tokenizer.is_byte_level and (found := encoder.copying_frame(_PAIR))):
        return None
    prompt, answer = (re.split("Zq(?:input|target)", piece) for piece in found[0].pieces)
    if len(prompt) == len(answer) == 2:
        return prompt, answer, found[1], encoder.encode_all([_PAIR])
    return None
