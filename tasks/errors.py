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
    if nearest := _nearest(wrong, names):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    if not names:
        return "There are none."
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"Choose from {', '.join(names[:12])}{more}."


def _nearest(wrong: str, names: list[str]) -> list[str]:
    # A glob such as "imbd_*" is far from every long name, so it is compared with their starts.
    starts = [f"{name[: len(wrong) - 1]}*" for name in names if wrong.endswith("*")]
    return _alike(wrong, starts) or difflib.get_close_matches(wrong, names) or _alike(wrong, names)


def _alike(wrong: str, names: list[str]) -> list[str]:
    """Those that differ from `wrong` by case or by a slip of the hand."""
    folded = {name.casefold(): name for name in names if name != wrong}
    close = difflib.get_close_matches(wrong.casefold(), folded, cutoff=0.8)
    return [folded[name] for name in close]
