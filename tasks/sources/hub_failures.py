"""What to do when the Hub fails: wait if it is busy, and else say why in one message."""

import itertools
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import SourceError

USE_FILES = "name local files in the sheet's source column"

_RETRIES = 4
_RATE_LIMITED = 429
_OVERLOADED = (500, 502, 503, 504)
# The Hub counts calls in windows of this length.
_LONGEST_WAIT_SECONDS = 300

_Result = TypeVar("_Result")


def with_retries(name: str, work: Callable[[], _Result]) -> _Result:
    """The Hub's client retries a file's download, but not most of its other calls."""
    attempts = itertools.count(1)
    while True:
        try:
            return work()
        except SourceError:
            raise
        except Exception as error:
            response, attempt = _busy_response(error), next(attempts)
            if response is None or attempt > _RETRIES:
                raise SourceError(f"{name}: {_explain(error)}") from error
            seconds = _seconds_to_wait(response, attempt)
            print(f"{name}: the Hub is busy. Trying again in {seconds} s", file=sys.stderr)
            time.sleep(seconds)


def _busy_response(error: BaseException | None) -> Any:
    """The Hub's answer behind `error`, if that was to come back later."""
    while error:
        response = getattr(error, "response", None)
        if getattr(response, "status_code", None) in (_RATE_LIMITED, *_OVERLOADED):
            return response
        error = error.__cause__
    return None


def _seconds_to_wait(response: Any, attempt: int) -> int:
    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

    limit = parse_ratelimit_headers(response.headers)
    if limit and limit.remaining == 0:
        return min(limit.reset_in_seconds, _LONGEST_WAIT_SECONDS) + 1
    return 1 << attempt


def _explain(error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "the dataset is gated. Ask for access on its page, then run `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            "the Hub has no such dataset, or it is private. Check the id, run `hf auth login`, "
            f"or {USE_FILES}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return "the repository has no such revision. Pin a commit, tag or branch that it has."
    if (response := _busy_response(error)) is not None:
        if response.status_code == _RATE_LIMITED:
            return "the Hub's rate limit stays reached. Set HF_TOKEN, or try again later."
        return f"the Hub keeps failing (HTTP {response.status_code}). Try again later."
    cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
    # By name, because the client's HTTP library differs from one release to the next.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & {"TransportError", "ConnectionError", "Timeout"}:
        return (
            f"not downloaded yet, and the Hub cannot be reached ({cause}). "
            "Run `promptmix fetch` with a network, or put the files under PROMPTMIX_DATA."
        )
    return f"cannot be loaded ({cause}). Check the subset and the revision, or {USE_FILES}."
