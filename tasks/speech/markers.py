"""The marker that stands for a clip in a prompt, and the run of ids that it becomes."""

from collections.abc import Sequence

from ..errors import VocabularyError
from ..vocabulary.spec import PEGASUS_SHIFT, VocabularySpec

MARKER = "<SpeechHere>"
PLACEHOLDER_LENGTH = 100
PLACEHOLDER_ID = 103
"""Reserved by a shifted vocabulary, so that no text encodes to it."""


def placeholder_id(vocabulary: VocabularySpec) -> int:
    if vocabulary.shift < PEGASUS_SHIFT:
        raise VocabularyError(
            f"The vocabulary {vocabulary.name} reserves no id for speech. "
            f"Use t5-shifted, or shift your own by {PEGASUS_SHIFT}."
        )
    return PLACEHOLDER_ID


def truncate(
    ids: Sequence[int],
    length: int,
    placeholder: int = PLACEHOLDER_ID,
    run_length: int = PLACEHOLDER_LENGTH,
) -> list[int]:
    """Cuts `ids` to `length` by dropping text from the end. Every placeholder is kept."""
    placeholders = sum(id_ == placeholder for id_ in ids)
    if placeholders > length:
        raise ValueError(
            f"{length} ids cannot hold {placeholders // run_length} run(s) of {run_length} speech "
            f"placeholders. Allow at least {placeholders}."
        )
    kept, room = [], length - placeholders
    for id_ in map(int, ids):
        if id_ == placeholder:
            kept.append(id_)
        elif room:
            kept.append(id_)
            room -= 1
    return kept
