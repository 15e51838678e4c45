"""The marker that stands for a clip in a prompt, and the run of ids that it becomes."""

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
