"""Everything that decides the text of one task."""

import re
from dataclasses import dataclass, field

NO_LABEL = "<NO LABEL>"
SEPARATOR = "|||"
# In `where`, the tokens of the row's example, unless the data has such a column.
N_TOKENS = "n_tokens"
NATURAL_INSTRUCTIONS = "natural-instructions"
PLAIN_TEXT = "text"
SEVERAL_TARGETS_FIX = "If each ||| starts a right answer, set the dataset's several_targets = true."
# What stands before a demonstration's input, between that and its target, and after the target.
ShotFormat = tuple[str, ...]
PLAIN_SHOTS = ("", "\n", "\n\n")


@dataclass(frozen=True)
class Template:
    """A prompt template, as its author wrote it."""

    name: str
    jinja: str
    answer_choices: str | None = None
    metrics: tuple[str, ...] = ()
    original_task: bool = True
    # Where `jinja` starts, for messages. Moving a template does not change it.
    path: str = field(default="<template>", compare=False)
    line: int = field(default=1, compare=False)
    # Whether each line of `jinja` is one line of the file, as in a literal block.
    keeps_lines: bool = field(default=False, compare=False)
    languages: tuple[str, ...] = ()
    # A message for each earlier template of its file that had its id or name, and is not used.
    replaces: tuple[str, ...] = field(default=(), compare=False)
    # How `{{ options }}` lists the choices: "letters", "numbers", "dashes" or "random".
    options: str = ""
    # With "mark", the choices and the target are the list's letters or numbers.
    answer: str = "text"
    shuffle_choices: bool = False
    # What is scored of a generated answer. Empty: what its dataset says.
    extract: str = ""


@dataclass(frozen=True)
class Answers:
    """What a dataset says about right answers, beyond its template."""

    # (column, value) pairs that mark an unlabelled row. None means -1 in any column that is used as
    # `answer_choices[column]`.
    unlabelled: tuple[tuple[str, int | str], ...] | None = None
    # Jinja for every right answer, separated like answer choices.
    references: str | None = None
    # Jinja for a key shared by the rows that a metric scores together.
    group: str | None = None


@dataclass(frozen=True)
class Prompt:
    template: Template
    # The dataset, subset and part. With the template's name, they seed its random draws.
    dataset_key: tuple[str | None, ...] = ()
    answers: Answers = Answers()
    seed: int = 0
    # Characters that one `{{ ... }}` may print; 0 is no limit.
    field_limit: int = 0
    # The most demonstrations before an input, and the numbers to draw from if there are several.
    shots: int = 0
    shot_counts: tuple[int, ...] = ()
    shot_format: ShotFormat = PLAIN_SHOTS
    # Tokens that an input is fitted to, by cutting its data at sentence ends; 0 is no fitting.
    fit_length: int = 0
    # Whether each row has a clip, for which the template writes a marker.
    speech: bool = False
    # A key of `SHAPES`, which then makes the text. The template is empty, and only names the task.
    shape: str = ""
    # A Jinja condition that a row must meet, and its file and line.
    where: str = ""
    where_place: str = field(default="", compare=False)
    # Whether the template may give several targets, which are then the references.
    several_targets: bool = False
    # Whether a null prints as "None" and an unlabelled row's target as `NO_LABEL`.
    prints_missing: bool = False
    # Whether an integer label is always a position in the choices, even where it spells one.
    labels_are_positions: bool = False
    # Whether a long input loses its end, in place of its demonstrations and longest fields.
    cuts_end: bool = False
    # Which order `{{ options }}` has. 0 is the template's own, and scoring may ask for others.
    order: int = 0
    # The text of a system turn, for conversations that have none. It wins over the experiment's.
    system: str = ""
    # Variables for a chat template, as the JSON of an object. A row's own win over them.
    template_kwargs: str = ""
    # Columns of the source that exports carry along.
    kept_columns: tuple[str, ...] = ()
    # Whether it only stands for the task that a run of an earlier release had, to resume that.
    is_of_old_run: bool = False

    @property
    def has_references(self) -> bool:
        is_listed = self.answers.references or self.several_targets
        return bool(is_listed) or self.shape == NATURAL_INSTRUCTIONS

    @property
    def uses_segmenter(self) -> bool:
        template, answers = self.template, self.answers
        text = f"{template.jinja} {template.answer_choices} {answers.references} {answers.group}"
        text += f" {self.where}"
        return bool(self.fit_length or re.search(r"""(\||filter|map\(['"])\s*sentences\b""", text))

    @property
    def filters_by_length(self) -> bool:
        return bool(re.search(rf"\b{N_TOKENS}\b", self.where))

    @property
    def has_choices(self) -> bool:
        return self.template.answer_choices is not None

    @property
    def provided_names(self) -> list[str]:
        """The variables of the template that are no columns."""
        return ["answer_choices"] * self.has_choices + ["options"] * bool(self.template.options)

    @property
    def fixed_choices(self) -> tuple[str, ...] | None:
        """The examples' answer choices, if they are the same and in one order for every row."""
        varies = self.template.shuffle_choices or self.template.answer == "mark" or self.order
        return None if varies else self.written_choices

    @property
    def written_choices(self) -> tuple[str, ...] | None:
        """The choices that a label picks from, if they are plain text."""
        text = self.template.answer_choices
        if text is None or any(opener in text for opener in ("{{", "{%", "{#")):
            return None
        return tuple(split_items(text))


def parse_shot_format(text: str) -> ShotFormat | None:
    """None unless the text has `{{ input }}`, then `{{ target }}`, and no other Jinja."""
    parts = re.split(r"\{\{\s*(input|target)\s*\}\}", text or "{{ input }}\n{{ target }}")
    if parts[1::2] != ["input", "target"] or re.search(r"\{[{%]", "".join(parts)):
        return None
    return parts[0], parts[2], parts[4] or PLAIN_SHOTS[2]


def split_items(text: str) -> list[str]:
    return [item.strip() for item in text.split(SEPARATOR)]
