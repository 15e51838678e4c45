"""Running Hugging Face models. Nothing here imports torch until a model is loaded."""

from ..errors import ModelError
from .adapters import model_fingerprint
from .loading import load_model
from .options import ModelOptions

__all__ = ["ModelError", "ModelOptions", "load_model", "model_fingerprint"]
