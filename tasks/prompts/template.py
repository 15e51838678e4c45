"""A prompt template, as its author wrote it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Template:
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
