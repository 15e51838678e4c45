"""The marker that stands for a clip in a prompt, and the run of ids that it becomes."""

MARKER = "<SpeechHere>"
PLACEHOLDER_LENGTH = 100
# Reserved by a shifted vocabulary, so that no text encodes to it.
PLACEHOLDER_ID = 103
