"""Settings of the whole process, which a command may change but a library should not."""

import atexit
import gc
import logging
import os
import sys
import warnings
from importlib.abc import MetaPathFinder


def quiet_libraries() -> None:
    """Hides libraries' warnings, unless PYTHONWARNINGS or TRANSFORMERS_VERBOSITY asks for them."""
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    # The Hub's other warnings say why a download is waiting.
    logging.getLogger("huggingface_hub.utils._http").addFilter(_is_relevant)
    logging.getLogger().addFilter(_is_relevant)
    if "WORLD_SIZE" not in os.environ:  # It warns of old kernels, on which several processes hang.
        logging.getLogger("accelerate.utils.other").setLevel(logging.ERROR)


def _is_relevant(record: logging.LogRecord) -> bool:
    """The Hub asks for a token, and Beam for a client of BigQuery. Neither is needed."""
    message = record.getMessage()
    return "unauthenticated requests" not in message and "apitools not found" not in message


def tune_for_bulk_work() -> None:
    # Nothing here multiplies matrices, and idle BLAS threads spin when they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Rows are many small containers without cycles, which the collector would scan over and over.
    gc.set_threshold(200_000)
    # Nor need it go through every module's objects when the process ends.
    atexit.register(gc.freeze)
    # Once glibc has freed a block this large, it reuses smaller ones. Until then each array of
    # megabytes goes back to the kernel, which has to clear new pages for the next.
    bytes(31 * 2**20)
    if "pandas" not in sys.modules:
        _spare_pyarrow_pandas()


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *unused: object, **also_unused: object) -> None:
        if name == "pandas":
            raise ImportError(name)


def _spare_pyarrow_pandas() -> None:
    """Saves importing pandas. pyarrow tries it once, only to ask if a list is a Series."""
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(finder)
