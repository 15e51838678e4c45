"""Where a model runs, and on how much at once."""

from dataclasses import dataclass

from ..errors import ModelError, option, suggest

DTYPES = ("float32", "bfloat16", "float16")


def check_positive(**options: int | None) -> None:
    for name, value in options.items():
        if value is not None and value < 1:
            raise ModelError(f"{option(name, value)} is too low. It must be at least 1.")


@dataclass(frozen=True)
class ModelOptions:
    # The most inputs in a batch.
    batch_size: int | None = None
    # The most tokens in a batch, with padding and choices. None: what suits the device.
    batch_tokens: int | None = None
    # None: the accelerator if there is one. "auto": spread over all, and then the CPU. A model that
    # is already in memory keeps its own device and dtype.
    device: str | None = None
    dtype: str = "float32"

    def __post_init__(self) -> None:
        check_positive(batch_size=self.batch_size, batch_tokens=self.batch_tokens)
        if self.dtype not in DTYPES:
            raise ModelError(f"There is no dtype {self.dtype!r}. {suggest(self.dtype, DTYPES)}")
