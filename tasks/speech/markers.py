"""The marker that stands for a clip in a prompt, and the run of ids that it becomes."""

MARKER = "<SpeechHere>"
# Stands for a template's own marker while it runs, to tell it from the same text in the data.
HIDDEN_MARKER = "7c1f0b6e52a94d38b0e4a97d6c35f218"
PLACEHOLDER_LENGTH = 100
# Reserved by a shifted vocabulary, so that no text encodes to it.
PLACEHOLDER_ID = 103
