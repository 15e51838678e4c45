"""How many rows, examples and tokens a split or a part of it has."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from ..examples.arrays import flat_values
from ..examples.text import Examples
from ..prompts.prompt import NO_LABEL


@dataclass(frozen=True)
class SplitCounts:
    """Target tokens include EOS. A twin has an example for each choice."""

    rows: int = 0
    examples: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    clipped: int = 0
    fitted: int = 0
    impossible: int = 0
    unlabelled: int = 0
    inputs_tokens: int = 0
    targets_tokens: int = 0
    twin_examples: int = 0
    twin_inputs_tokens: int = 0
    twin_targets_tokens: int = 0
    # Clips of over 30 s.
    long_clips: int = 0

    @classmethod
    def of(cls, examples: Examples) -> "SplitCounts":
        """Examples of text alone have no token counts."""
        table, more = examples.table, {}
        if "answer_choices" in table.column_names:
            more["twin_examples"] = len(flat_values(table["answer_choices"])[0])
        if "inputs" in table.column_names:
            input_lengths = np.diff(flat_values(table["inputs"])[1])
            more["inputs_tokens"] = int(input_lengths.sum())
            more["targets_tokens"] = len(flat_values(table["targets"])[0])
        if "choice_ids" in table.column_names:
            choices, offsets = flat_values(table["choice_ids"])
            more["twin_inputs_tokens"] = int(input_lengths.astype(np.int64) @ np.diff(offsets))
            more["twin_targets_tokens"] = len(choices.flatten())
        return cls(
            rows=len(table) + examples.dropped.total(),
            examples=len(table),
            dropped=dict(sorted(examples.dropped.items())),
            clipped=len(examples.rendered.cuts),
            fitted=examples.fitted,
            impossible=examples.impossible,
            unlabelled=pc.sum(pc.equal(table["targets_pretokenized"], NO_LABEL)).as_py() or 0,
            **more,
        )

    @classmethod
    def total(cls, parts: Iterable["SplitCounts"]) -> "SplitCounts":
        numbers, dropped = Counter[str](), Counter[str]()
        for part in parts:
            numbers.update({name: n for name, n in vars(part).items() if name != "dropped"})
            dropped.update(part.dropped)
        return cls(dropped=dict(sorted(dropped.items())), **numbers)

    def of_twin(self) -> "SplitCounts":
        return replace(
            self,
            examples=self.twin_examples,
            inputs_tokens=self.twin_inputs_tokens,
            targets_tokens=self.twin_targets_tokens,
        )
