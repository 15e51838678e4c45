from ..errors import PromptmixError


class SegmenterError(PromptmixError):
    """A segmenter's model cannot be used."""
