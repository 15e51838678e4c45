"""Problems that a user can mend. Each message names the place, the cause and the fix."""

import difflib
from collections.abc import Iterable


class PromptmixError(Exception):
    """A problem in the user's data, experiment or set-up, as opposed to a bug."""


class ExperimentError(PromptmixError):
    """A sheet, its TOML file or a name asked of them is wrong."""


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


class EvaluationError(PromptmixError):
    """Predictions or saved results do not fit what is asked."""


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `wrong`, or lists the first few."""
    names = list(known)
    if nearest := difflib.get_close_matches(wrong, names):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    if not names:
        return "There are none."
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"Choose from {', '.join(names[:12])}{more}."
