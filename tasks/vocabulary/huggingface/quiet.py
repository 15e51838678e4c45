"""Silences the log output of `transformers`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides the library's log lines and its bar for loading, but not the bars of downloads."""
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars
    from transformers.utils import logging

    library: Any = logging
    verbosity, had_bars = library.get_verbosity(), library.is_progress_bar_enabled()
    library.set_verbosity_error()
    silence = had_bars and not are_progress_bars_disabled()
    if silence:
        library.disable_progress_bar()
        enable_progress_bars()
    try:
        yield
    finally:
        library.set_verbosity(verbosity)
        if silence:
            library.enable_progress_bar()
