"""Makes and measures every example of some splits, in one pass, and stores none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..examples.index.scan import Visitor, scan, sharing_rows
from ..examples.lazy import LazySplit
from ..examples.text import Examples
from ..prompts.rows import RowBatch
from ..store.stored_split import find_stored
from ..system.errors import SourceError, TemplateError
from ..system.jobs import Runner
from ..vocabulary import load_tokenizer
from .batch import Batch
from .checked_split import CheckedSplit, SplitStats, Tally
from .choices import measure_choices
from .content import measure_content
from .dropped_rows import measure_dropped
from .label_order import measure_classes
from .label_range import measure_labels
from .lengths import measure_lengths
from .model import measure_notes
from .vocabulary import measure_vocabulary

# Bytes of source rows to process at once. Tokenising their examples takes many times as much.
_BYTES_AT_ONCE = 2**21
_OF_ROWS = (measure_dropped, measure_labels)
_OF_EXAMPLES = (
    measure_content,
    measure_lengths,
    measure_notes,
    measure_vocabulary,
    measure_choices,
    measure_classes,
)


def read_splits(
    splits: Sequence[CheckedSplit], limits: Mapping[str, int], runner: Runner
) -> dict[LazySplit, SourceError | TemplateError]:
    """Fills in each split's `stats`. Returns the first error of each split that fails."""
    by_lazy = {each.lazy: each for each in splits}
    # With its row, so that the same failure is reported whichever job ends first.
    failures: dict[LazySplit, tuple[int, SourceError | TemplateError]] = {}
    for group in sharing_rows(list(by_lazy)):
        load_tokenizer(group[0].task.tokens)  # Once, for forked workers to inherit.
        if group[0].task.is_speech:
            from .clips import clip_failure

            if error := clip_failure(group[0], runner):
                failures |= dict.fromkeys(group, (0, error))
    if readable := [lazy for lazy in by_lazy if lazy not in failures]:
        shots = max(lazy.task.prompt.shots for lazy in readable)
        visitor = _Measuring(limits, _BYTES_AT_ONCE // (1 + shots))
        for lazy, (_, rows, result) in scan("Checking", readable, visitor, runner):
            if not isinstance(result, SourceError | TemplateError):
                by_lazy[lazy].stats.add(result)
            elif (first := min(rows[:1], default=0)) <= failures.get(lazy, (first,))[0]:
                failures[lazy] = first, result
    return {s: type(error)(f"{error} (split {s.name})") for s, (_, error) in failures.items()}


@dataclass
class _Measuring(Visitor[LazySplit, SplitStats]):
    limits: Mapping[str, int]
    most_bytes: int | None

    def visit(self, split: LazySplit, batch: RowBatch) -> SplitStats:
        failing = Tally()
        made = Batch(split, batch, _encodable(split, batch, failing), self.limits)
        made.stats.tallies["chat"] = failing
        for measure in (*_OF_ROWS, *(_OF_EXAMPLES if len(made.rows) else ())):
            measure(made)
        return made.stats


def _encodable(split: LazySplit, source: RowBatch, failing: Tally) -> Examples:
    """The examples, except those on which a chat template fails. These are added to `failing`."""
    if source.numbers and (stored := find_stored(split)) is not None:
        # Rendering tells more than the store holds, but tokenising again would not.
        rendered = split.maker.renderer.render(source)
        start = stored.before(source.numbers[0], len(split.rows))
        return Examples(stored.take(start + np.arange(len(rendered.rows))), rendered)
    try:
        return split.of_rows(source)
    except TemplateError:
        if not split.format.is_decoder_only:
            raise
    columns = ["targets", *["choice_ids"] * split.task.prompt.has_choices]
    text = split.maker.make(source, split.format.text_columns(["row", *columns])).table
    unnumbered, kept = text.drop_columns("row"), {row: at for at, row in enumerate(source.numbers)}
    for place, row in enumerate(text["row"].to_pylist()):
        try:
            split.format.encode(unnumbered[place : place + 1], columns)
        except TemplateError as error:
            del kept[row]
            failing.add(Tally(1, row, str(error)))  # A tally names its row itself.
    return split.of_rows(source.select(list(kept.values())))
