"""Running Hugging Face models. Nothing here imports torch until a model is loaded or wrapped."""

from ..errors import ModelError
from .adapters import model_fingerprint
from .language_model import Generated, LanguageModel, Ranked
from .loading import load_model
from .options import ModelOptions
from .speech_model import SpeechModel

__all__ = [
    "Generated",
    "LanguageModel",
    "ModelError",
    "ModelOptions",
    "Ranked",
    "SpeechModel",
    "load_model",
    "model_fingerprint",
]
