from ..errors import PromptmixError


class TrainingError(PromptmixError):
    """A run cannot start or go on as asked."""
