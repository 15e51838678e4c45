"""Manifests, audio, transcripts and features. Importing this package loads no audio library."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .processor import SpeechProcessor

__all__ = ["SpeechProcessor"]


def __getattr__(name: str) -> Any:
    if name == "SpeechProcessor":
        from .processor import SpeechProcessor

        return SpeechProcessor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
