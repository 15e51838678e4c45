"""What scoring needs of a model, wherever it runs: token ids in, scores or token ids out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..vocabulary.tokenizer import Ids

# Called with the number of queries that have just been answered.
Advance = Callable[[int], None]


@dataclass(frozen=True)
class ModelOptions:
    # The most inputs in a batch, or requests that a server has at once.
    batch_size: int | None = None
    # The most tokens in a batch, with padding and choices. None: what suits the device.
    batch_tokens: int | None = None
    # None: the accelerator if there is one. "auto": spread over all, and then the CPU. A model that
    # is already in memory keeps its own device and dtype.
    device: str | None = None
    dtype: str = "float32"
    # The address of a server that runs the model, and its name for it.
    endpoint: str | None = None
    served_name: str | None = None
    # None: all that the model has positions for.
    max_input_tokens: int | None = None
    # None: enough for the references.
    max_new_tokens: int | None = None
    # Above 0, answers are sampled.
    temperature: float = 0
    seed: int = 0


@dataclass(frozen=True)
class Query:
    # An encoder's input, or all that a decoder-only model reads before its answer. Never empty.
    context: Ids
    # The most tokens that may follow the context.
    room: int
    choices: tuple[Ids, ...] = ()
    # 0 is greedy. Above that, the seed alone decides the draws.
    temperature: float = 0
    seed: int = 0


@dataclass(frozen=True)
class Stop:
    """What ends an answer, besides the model's own end tokens."""

    ids: Ids = ()
    # The first line feed after some text.
    line_feed: bool = False


@dataclass(frozen=True)
class Generated:
    # Without the end token.
    ids: Ids
    # False if the answer ran out of room.
    finished: bool


class Backend(Protocol):
    """Results are in the order of the queries."""

    @property
    def positions(self) -> int | None:
        """The most tokens that the model can read, if it has a limit."""

    def score(self, queries: Sequence[Query], advance: Advance) -> Iterable[list[float]]:
        """For each query, the log-probability of each of its choices."""

    def generate(
        self, queries: Sequence[Query], stop: Stop, advance: Advance
    ) -> Iterable[Generated]:
        """Answers by the queries' temperature, whatever the model's own settings."""
