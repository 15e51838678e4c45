"""Retries calls to the Hugging Face Hub while it is busy, and explains why a call failed."""

import itertools
import math
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from . import log
from .errors import PromptmixError

RETRIES = 4
# The length of the Hub's rate-limit window.
LONGEST_WAIT_SECONDS = 300

_RATE_LIMITED = 429
_BUSY = (408, _RATE_LIMITED, 500, 502, 503, 504)
# The Hub's client retries file downloads and listings itself, but no other call.
_CLIENT_RETRIES = re.compile(r"/(resolve|resolve-cache|tree)/")

_Result = TypeVar("_Result")


def with_retries(name: str, work: Callable[[], _Result], *, of_files: bool = False) -> _Result:
    """Retries `work` while the Hub is busy. If it stays busy, raises the last error.

    Args:
        name: What is being fetched, for the log.
        work: Calls the Hub's client, or a library that does.
        of_files: Also retries requests for files. Set it for a call that the client does not retry.
    """
    attempts = itertools.count(1)
    while True:
        try:
            return work()
        except PromptmixError:
            raise
        except Exception as error:
            response, attempt = _response(error, _BUSY), next(attempts)
            if response is None or attempt > RETRIES:
                raise
            asked = _retry_after(response)
            repeated = not of_files and _CLIENT_RETRIES.search(response.url.path)
            if repeated or (asked or 0) > LONGEST_WAIT_SECONDS:
                raise
        seconds = 2**attempt if asked is None else asked + 1
        log.warn(
            f"{name}: the Hub is busy (HTTP {response.status_code}). Waiting {seconds} s before "
            f"retry {attempt} of {RETRIES}."
        )
        time.sleep(seconds)


def download(
    repository: str, file: str, *, revision: str | None = None, waits: bool = True, **options: Any
) -> str:
    """The path of a model's file. `options` are those of `hf_hub_download`."""
    import huggingface_hub as hub

    # With no network this fails at once, where a download would retry for 23 seconds.
    url = hub.hf_hub_url(repository, file, revision=revision)
    ask = partial(hub.get_hf_file_metadata, url)
    if waits:
        with_retries(repository, ask, of_files=True)
    else:
        ask()
    return str(hub.hf_hub_download(repository, file, revision=revision, **options))


def explain_refusal(error: BaseException) -> str | None:
    """The cause and the fix if `error` came from a busy Hub or a rejected token, or else None."""
    if (response := _response(error, _BUSY)) is not None:
        asked = _retry_after(response)
        again = f"again in {asked:,} s." if asked else "again later."
        if response.status_code != _RATE_LIMITED:
            return f"the Hub keeps failing ({_quote(response)}). Try {again}"
        fix = "Try" if _has_token(response) else "Set HF_TOKEN for a higher limit, or try"
        return f"the Hub's rate limit is reached ({_quote(response)}). {fix} {again}"
    # With a valid token, a missing repository gives 404 and a gated one 403.
    if (response := _response(error, (401,))) is not None and _has_token(response):
        return (
            f"the Hub rejects your token ({_quote(response)}). "
            "Correct or unset HF_TOKEN, or run `hf auth login`."
        )
    return None


def status_of(error: BaseException) -> int | None:
    """The status of the Hub's answer, which a library may have wrapped in an error of its own."""
    return next((answer.status_code for answer in _responses(error, handled=False)), None)


def cause_of(error: BaseException) -> str:
    """The Hub's own message if it answered, or else the error's, on one line."""
    for response in _responses(error, handled=False):
        return _quote(response)
    return _one_line(str(error.__cause__ or error)) or type(error).__name__


def _responses(error: BaseException | None, *, handled: bool) -> Iterator[Any]:
    """The HTTP responses in the chain of `__cause__`, and with `handled` also of `__context__`."""
    while error is not None:
        if hasattr(response := getattr(error, "response", None), "status_code"):
            yield response
        error = error.__cause__ or (error.__context__ if handled else None)


def _response(error: BaseException, statuses: tuple[int, ...]) -> Any:
    # `datasets` raises "Couldn't find any data file" from None when a README is refused.
    answers = _responses(error, handled=True)
    return next((answer for answer in answers if answer.status_code in statuses), None)


def _has_token(response: Any) -> bool:
    return "Authorization" in response.request.headers


def _quote(response: Any) -> str:
    message = response.headers.get("X-Error-Message")
    if not message:
        try:
            message = response.json()["error"]
        # RuntimeError: an unread stream.
        except (ValueError, LookupError, TypeError, RuntimeError):
            message = response.reason_phrase
    return f"HTTP {response.status_code}: {_one_line(str(message))[:300]}"


def _one_line(text: str) -> str:
    return " ".join(text.split()).rstrip(".")


def _retry_after(response: Any) -> int | None:
    """The seconds in `Retry-After`, which may be a date, or until the rate limit is reset."""
    from email.utils import parsedate_to_datetime

    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

    after = response.headers.get("Retry-After", "").strip()
    if after.isdecimal():
        return int(after)
    try:
        return max(0, math.ceil(parsedate_to_datetime(after).timestamp() - time.time()))
    except (ValueError, OverflowError):
        limit = parse_ratelimit_headers(response.headers)
        return limit.reset_in_seconds if limit and limit.remaining == 0 else None
