"""Problems that a user can fix. Each message names the place, the cause and the fix."""

import difflib
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

# In the environment, so that worker processes word their errors alike.
_ON_COMMAND_LINE = "_PROMPTMIX_COMMAND_LINE"


class PromptmixError(Exception):
    """A problem in the user's data, experiment or set-up, as opposed to a bug."""


class UsageError(PromptmixError, ValueError):
    """Options do not fit together. The command line exits with status 2."""


class ExperimentError(PromptmixError):
    """A sheet or its TOML file is wrong, or has no task or mixture of the given name."""


class TemplateError(PromptmixError):
    """Templates cannot be fetched, read or rendered."""


class SourceError(PromptmixError):
    """A dataset's rows cannot be read."""


class VocabularyError(PromptmixError):
    """A vocabulary cannot be fetched or used."""


class ModelError(PromptmixError):
    """A model cannot be found, loaded or run as asked."""


class StoreError(PromptmixError):
    """Prepared examples cannot be written or read."""


class SegmenterError(PromptmixError):
    """A segmenter's model cannot be used."""


class TrainingError(PromptmixError):
    """A run cannot start or go on as asked."""


class EvaluationError(PromptmixError):
    """Predictions or saved results do not fit what is asked."""


def option(keyword: str, value: object = None, *, flag: str = "") -> str:
    """An option as the user writes it: `--split train` in a shell, `split="train"` in Python.

    True and False are switches: `--input-eos` and `--no-input-eos`. `flag` is the option's name on
    the command line, if that is not the keyword with dashes.
    """
    if not on_command_line():
        shown = json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value
        return f"{keyword}={'' if value is None else shown}"
    name = flag.removeprefix("--") or keyword.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    return f"--{name} {value}"


def on_command_line() -> bool:
    return _ON_COMMAND_LINE in os.environ


@contextmanager
def naming_flags() -> Iterator[None]:
    """While the command line runs, `option` gives flags."""
    os.environ[_ON_COMMAND_LINE] = "1"
    try:
        yield
    finally:
        os.environ.pop(_ON_COMMAND_LINE, None)


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `wrong`, or lists the first few."""
    names = list(known)
    # A glob such as "imbd_*" resembles no full name, so compare it with the names' prefixes.
    starts = [f"{name[: len(wrong) - 1]}*" for name in names if wrong.endswith("*")]
    folded = {name.casefold(): name for name in starts or names if name != wrong}
    if nearest := difflib.get_close_matches(wrong.casefold(), folded):
        return f"Did you mean {' or '.join(repr(folded[name]) for name in nearest)}?"
    if not names:
        return "There are none."
    return f"Choose from {first_few(names, 12)}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def stopped_tasks(errors: Iterable[str]) -> list[str]:
    """Takes one error for each task that failed, and gives equal ones once, with a count."""
    return [f"{text} [stops {counted(count, 'task')}]" for text, count in Counter(errors).items()]


def first_few(names: Sequence[str], most: int = 3) -> str:
    """Names for a message, such as "a, b, c and 7 more"."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def first_line(error: Exception) -> str:
    """The cause that a library's error gives, to quote in a message."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
