"""How a model is run."""

from dataclasses import dataclass

from ..errors import ModelError, suggest

DTYPES = ("float32", "bfloat16", "float16")
DEFAULT_INPUT_TOKENS = 1024
BATCH_TOKENS = 8192
# For ranking on a CPU, where larger batches add padding and memory but no speed.
SMALL_BATCH_TOKENS = 1024


def not_numbers(dtype: object) -> ModelError:
    return ModelError(
        f"The model's scores are not numbers (NaN) in {dtype}. "
        "If that is float16, use bfloat16 or float32; if not, check its weights."
    )


@dataclass(frozen=True)
class ModelOptions:
    input_eos: bool = False
    # The most inputs in a batch.
    batch_size: int | None = None
    # The most tokens in a batch, with padding and choices. None: what suits the device.
    batch_tokens: int | None = None
    # Special tokens included. None: 1,024. Never more than the model has positions for.
    max_input_tokens: int | None = None
    max_new_tokens: int = 256
    # None: the accelerator if there is one. "auto": spread over all, and then the CPU. A model that
    # is already in memory keeps its own device and dtype.
    device: str | None = None
    dtype: str = "float32"

    def __post_init__(self) -> None:
        for name in ("batch_size", "batch_tokens", "max_input_tokens", "max_new_tokens"):
            value = getattr(self, name)
            if value is not None and value < 1:
                raise ModelError(f"{name} is {value}, but must be at least 1.")
        if self.dtype not in DTYPES:
            raise ModelError(f"There is no dtype {self.dtype!r}. {suggest(self.dtype, DTYPES)}")
