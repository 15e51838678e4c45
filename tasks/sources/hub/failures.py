"""Explains in one message why a dataset cannot be fetched from the Hub."""

from collections.abc import Callable
from typing import TypeVar

from ...system.errors import SourceError
from ...system.hub_access import cause_of, explain_refusal, status_of, with_retries

USE_FILES = "name local files as the dataset's source"
USE_ANOTHER = f"Name another repository, or {USE_FILES}."

_Result = TypeVar("_Result")


class MissingDatasetError(SourceError):
    """The Hub works but does not have the rows, so waiting or a token is unlikely to help."""


def ask_hub(name: str, work: Callable[[], _Result]) -> _Result:
    try:
        return with_retries(name, work)
    except SourceError:
        raise
    except Exception as error:
        kind, problem = _explain(error)
        raise kind(f"{name}: {problem}") from error


def _explain(error: Exception) -> tuple[type[SourceError], str]:
    from huggingface_hub import errors

    if refusal := explain_refusal(error):
        return SourceError, refusal
    cause = cause_of(error)
    if isinstance(error, errors.GatedRepoError):
        return SourceError, (
            f"the dataset is gated ({cause}). Ask for access on its page, then run `hf auth login`."
        )
    if isinstance(error, errors.DisabledRepoError):
        return MissingDatasetError, f"the Hub has disabled the dataset ({cause}). {USE_ANOTHER}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return MissingDatasetError, (
            f"the Hub has no such dataset, or it is private ({cause}). Check the id, run "
            f"`hf auth login`, or {USE_FILES}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return MissingDatasetError, (
            "the repository has no such revision. Pin a commit, tag or branch that it has."
        )
    if status_of(error) in (401, 403):
        return SourceError, (
            f"the Hub refuses access ({cause}). Check HF_TOKEN and its permissions, or {USE_FILES}."
        )
    # By name, because the client's HTTP library differs from one release to the next.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & {"TransportError", "ConnectionError", "Timeout"}:
        return SourceError, (
            f"not downloaded yet, and the Hub cannot be reached ({cause}). "
            "Run `promptmix fetch` with a network, or put the files under PROMPTMIX_DATA."
        )
    return SourceError, (
        f"cannot be loaded ({cause}). Check the subset and the revision, or {USE_FILES}."
    )
