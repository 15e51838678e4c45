"""What a batch of rows gives under one prompt."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from .conversation import Conversation
from .jinja.labels import Outside
from .jinja.program import Cut


@dataclass
class Rendered:
    """Examples as parallel lists; all but three stay empty for a prompt that has no such thing.

    Rows read equal examples plus `dropped`.
    """

    rows: list[int] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    choices: list[list[str]] = field(default_factory=list)
    gold: list[list[int]] = field(default_factory=list)
    # What `{{ options }}` listed, in the order of `choices`. A list with dashes has no marks.
    option_texts: list[list[str]] = field(default_factory=list)
    option_marks: list[list[str]] = field(default_factory=list)
    references: list[list[str]] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    # Where in each input the speech marker starts.
    markers: list[int] = field(default_factory=list)
    # For a dataset of conversations. `inputs` and `targets` are then their plain text.
    conversations: list[Conversation] = field(default_factory=list)
    # The rows that give no example, by reason.
    dropped_rows: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    # The rows that raised an error, if `Renderer.decide` went on past them.
    failed: list[int] = field(default_factory=list)
    # By row, kept or not, a label that picks none of the answer choices.
    outside: dict[int, Outside] = field(default_factory=dict)
    # By row, the examples in which a field was cut to the prompt's limit.
    cuts: dict[int, Cut] = field(default_factory=dict)
    # For keys of `messages.IGNORED`, the rows whose example lacks something for that reason.
    ignored: dict[str, list[int]] = field(default_factory=dict)

    @property
    def dropped(self) -> Counter[str]:
        return Counter({reason: len(rows) for reason, rows in self.dropped_rows.items()})
