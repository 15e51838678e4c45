from ..errors import PromptmixError


class SegmenterError(PromptmixError):
    """A segmenter's model, or a treebank to make one from, cannot be used."""
