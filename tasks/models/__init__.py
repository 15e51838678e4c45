"""Running Hugging Face models. Nothing here imports torch until a model is loaded."""

from ..errors import ModelError
from .backend import ModelOptions
from .loading import load_model, model_fingerprint

__all__ = ["ModelError", "ModelOptions", "load_model", "model_fingerprint"]
