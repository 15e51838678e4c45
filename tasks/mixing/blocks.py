"""The examples at a run of a mixture's positions, read together and in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

from ..examples.fingerprints import digest
from ..examples.kinds.base import Format
from ..examples.lazy import Request, take_all
from ..examples.lengths import check_pieces
from ..prompts.conversation import Conversation
from ..sources.arrow.reader import equal_runs, take_rows
from ..system.garbage import collection_paused
from ..system.progress import progress
from .failing_rows import ROW_ERRORS, advising_to_skip, take_skipping
from .member import Member
from .order import MixtureOrder
from .shared_work import SharedWork

Columns = Mapping[Member, Sequence[str]]
# What a stream reads ahead, at most: examples, and bytes of their source rows.
_EXAMPLES_AHEAD = 2**15
_BYTES_AHEAD = 2**25
# Of source rows. Small enough to reuse its memory, and for processes to divide a read among them.
_PIECE_BYTES = 2**22


@dataclass(frozen=True)
class Block:
    # Each example once, however often it occurs. A column that its task lacks is null. It also has
    # its `member`, its `number` among all the mixture's examples and, if it stands in for a failing
    # row, that row's `failure`.
    examples: pa.Table
    # For each position, its example.
    places: np.ndarray

    @property
    def numbers(self) -> np.ndarray:
        return np.asarray(self.examples["number"].to_numpy())

    def find(self, numbers: np.ndarray) -> np.ndarray:
        """Where each of these is in `examples`, or -1."""
        own = self.numbers
        ascending = np.argsort(own, kind="stable")
        places = ascending.take(own[ascending].searchsorted(numbers), mode="clip")
        return np.where(own[places] == numbers, places, -1)

    def among(self, numbers: np.ndarray) -> "Block | None":
        """Those of its examples that have one of the distinct `numbers`, or None."""
        places = (found := self.find(numbers))[found >= 0]
        if len(places) == len(self.examples):
            return self
        return Block(take_rows(self.examples, places), places[:0]) if len(places) else None

    def table(self) -> pa.Table:
        """An example for each position."""
        return take_rows(self.examples, self.places)

    @property
    def members(self) -> np.ndarray:
        return np.asarray(self.examples["member"].to_numpy()[self.places])

    def sizes(self, columns: Iterable[str]) -> np.ndarray:
        """For each position, the length in each of `columns`."""
        lengths = [pc.list_value_length(self.examples[name]).to_numpy() for name in columns]
        return np.asarray(np.stack(lengths, axis=1)[self.places], np.int64)


class BlockReader:
    def __init__(
        self,
        order: MixtureOrder,
        columns: Columns | Sequence[str],
        limits: Mapping[str, int] | None = None,
        *,
        offers_skipping: bool = True,
    ) -> None:
        """With `limits`, examples are truncated as soon as they are made, which saves memory."""
        self.order, self._limits = order, limits or {}
        self._advice = advising_to_skip if offers_skipping else nullcontext
        # The number of each member's first example.
        self._starts = np.cumsum(order.sizes) - order.sizes
        self._bytes = np.array([member.split.example_bytes for member in order.members])
        self.most_at_once = min(_EXAMPLES_AHEAD, int(_BYTES_AHEAD / order.example_bytes))
        # Set where other processes of this machine make the same examples.
        self.shared: SharedWork | None = None
        self._columns, self._by_format = [], defaultdict[Format, list[int]](list)
        for place, member in enumerate(order.members):
            own = columns[member] if isinstance(columns, Mapping) else columns
            self._columns.append(tuple(member.lazy.format.uncut_columns(own)))
            self._by_format[member.lazy.format].append(place)
            check_pieces(member.lazy, self._limits)

    def read(self, positions: range | np.ndarray, known: Block | None = None) -> Block:
        """Stops where the stream ends. Examples that `known` has are not made again."""
        return self.gather(self.numbers(positions), known)

    def numbers(self, positions: range | np.ndarray) -> np.ndarray:
        """For each position, the number of its example among all the mixture's examples."""
        members, indices = self.order.locate(positions)
        return np.asarray(self._starts[members] + indices)

    def locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each number, its member and its index there."""
        members = self._starts.searchsorted(numbers, side="right") - 1
        return members, numbers - self._starts[members]

    def key(self, numbers: np.ndarray) -> str:
        """A digest of all that decides these examples."""
        return xxh3_128_hexdigest(self._recipe + numbers.tobytes())

    def gather(
        self,
        numbers: np.ndarray,
        known: Block | None,
        *,
        is_common: bool = False,
        shown: bool = False,
    ) -> Block:
        """With `is_common`, every shard asks for the same. With `shown`, it shows progress."""
        if not known or (known.find(numbers) < 0).any():
            wanted = distinct(numbers)
            missing = wanted[known.find(wanted) < 0] if known else wanted
            known = known and known.among(wanted)
            made = self._make_all(missing, self.shared if is_common else None, shown)
            known = Block(_stack([known.examples, *made] if known else made), numbers[:0])
        return Block(known.examples, known.find(numbers))

    @cached_property
    def _recipe(self) -> bytes:
        tasks = [
            (x.lazy.fingerprint, x.task.score_eval, x.task.input_eos, x.task.prompt.cuts_end)
            for x in self.order.members
        ]
        # Another release might cut examples in another way.
        release = version("promptmix")
        return digest(tasks, self._limits, self.order.skips_failing_rows, release).encode()

    def _make_all(
        self, numbers: np.ndarray, shared: SharedWork | None, shown: bool
    ) -> list[pa.Table]:
        members = self.locate(numbers)[0]
        pieces = []
        for format, own in self._by_format.items():
            is_own = np.isin(members, own)
            runs = equal_runs(np.cumsum(self._bytes[members[is_own]]) // _PIECE_BYTES)
            pieces += [(format, numbers[is_own][run]) for _, run in runs]

        def make(format: Format, piece: np.ndarray) -> pa.Table:
            advance(len(piece))
            return self._make(format, piece)

        shown = shown and len(pieces) > 1 and not self.order.is_quiet
        with progress("Making the first batch", len(numbers), shown=shown) as advance:
            if shared:
                return shared.tables({self.key(each[1]): partial(make, *each) for each in pieces})
            return [make(*each) for each in pieces]

    @collection_paused()
    def _make(self, format: Format, numbers: np.ndarray) -> pa.Table:
        members, indices = self.locate(numbers)
        requests = [
            Request(self.order.members[member].split, indices[own], self._columns[member])
            for member, own in equal_runs(members)
        ]
        tables, failures = self._take(requests)
        uncut = _stack([t.select(r.columns) for t, r in zip(tables, requests, strict=True)])
        uncut = uncut.combine_chunks()

        def conversations(places: np.ndarray) -> list[Conversation]:
            rows, found = uncut["row"].take(places).to_pylist(), []
            for member, own in equal_runs(members[places]):
                found += self.order.members[member].lazy.conversations(rows[own])
            return found

        return (
            format.cut(uncut, self._limits, conversations)
            .append_column("member", pa.array(members))
            .append_column("number", pa.array(numbers))
            .append_column("failure", pa.array(failures or [None] * len(numbers), pa.string()))
            .combine_chunks()
        )

    def _take(self, requests: list[Request]) -> tuple[list[pa.Table], list[str | None]]:
        """A table for each request and, if any row failed, a failure or None for each example."""
        failures: list[str | None] = []
        with suppress(*ROW_ERRORS) if self.order.skips_failing_rows else self._advice():
            return take_all(requests, self._limits), failures
        return [take_skipping(request, failures) for request in requests], failures


def distinct(numbers: np.ndarray) -> np.ndarray:
    """In ascending order. Asking for counts makes NumPy sort, which is far faster than its hash."""
    return np.asarray(np.unique(numbers, return_counts=True)[0])


def _stack(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")
