"""The `Backend` that asks an OpenAI-compatible server, such as vLLM, SGLang or llama.cpp."""

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import openai

from ..system.errors import ModelError, first_few, option
from ..vocabulary.huggingface.pretrained import Pretrained
from ..vocabulary.tokenizer import Ids
from .backend import Advance, Generated, Query, Stop

_T = TypeVar("_T")
_REQUESTS_AT_ONCE = 32
# llama.cpp's default number of slots. More queries would push each other's inputs out of them.
_FORCED_QUERIES_AT_ONCE = 4
_RETRIES = 5
_LONGEST_WAIT = openai.Timeout(3600, connect=5)
# Servers take their defaults for these from the model's settings, or have their own.
_PLAIN_SAMPLING = {"top_p": 1, "top_k": -1, "min_p": 0, "presence_penalty": 0}
_PLAIN_SAMPLING |= {"frequency_penalty": 0, "repetition_penalty": 1, "repeat_penalty": 1}
# The most that the protocol allows.
_FORCING_BIAS, _MOST_STOP_TEXTS = 100, 4
_LIKELIEST_TOKENS = 1024


class _InvalidRequestError(ModelError):
    """The server does not take a request of this kind."""


class ServedBackend:
    """A decoder-only model. It gets token ids, so the server's own template plays no part."""

    def __init__(self, model: Pretrained, endpoint: str, name: str, at_once: int | None) -> None:
        self._tokenizer, self._ends = model.tokenizer, model.stop_ids
        self._special_tokens = list(filter(model.added_tokens.get, model.added_tokens))
        self._name, self._at_once = name, at_once
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        url = endpoint.rstrip("/").removesuffix("/completions")
        self._client = openai.OpenAI(
            base_url=url if url.count("/") > 2 else f"{url}/v1",
            api_key=self._key or "none",
            max_retries=_RETRIES,
            timeout=_LONGEST_WAIT,
        )
        self._server = f"The server at {self._client.base_url.netloc.decode()}"
        listed = self._ask(lambda: self._client.get("/models", cast_to=object), "data")
        served = {key: each for each in listed for key in (each["id"], *each.get("aliases", ()))}
        # llama.cpp would answer to any name, with whatever model it has.
        if name not in served:
            raise ModelError(
                f"{self._server} has no model {name!r}, but {first_few(list(served))}. "
                f"If it is there under another name, give that with {option('served_name')}."
            )
        own = served[name].get("max_model_len") or served[name].get("meta", {}).get("n_ctx")
        # One position is left for the token that a request for scores must generate.
        self.positions = min(filter(None, (model.positions, own and own - 1)), default=None)

    def generate(
        self, queries: Sequence[Query], stop: Stop, advance: Advance
    ) -> Iterator[Generated]:
        answer = functools.partial(self._generate, stop)
        return self._each(answer, _REQUESTS_AT_ONCE, queries, advance)

    def score(self, queries: Sequence[Query], advance: Advance) -> Iterator[list[float]]:
        for scores in self._each(*self._scorer, queries, advance):
            if any(map(math.isnan, scores)):
                raise ModelError(f"{self._server} left out a log-probability. Check its log.")
            yield scores

    def _each(
        self, ask: Callable[[Query], _T], at_once: int, queries: Sequence[Query], advance: Advance
    ) -> Iterator[_T]:
        # Unlike an executor, this pool does not wait for its requests when the run is stopped.
        with ThreadPool(self._at_once or at_once) as pool:
            for result in pool.imap(ask, queries):
                advance(1)
                yield result

    def _generate(self, stop: Stop, query: Query) -> Generated:
        ends = list(dict.fromkeys([*stop.ids, self._tokenizer.eos_id, *self._ends]))
        # llama.cpp takes no ids to stop at, and shows only the special tokens that are preserved.
        end_texts = [self._tokenizer.decode_verbatim([id_]) for id_ in ends]
        # A line feed before any text does not end the answer, but a server would stop there.
        for texts in (["\n"], []) if stop.line_feed else ([],):
            found = self._complete(
                query.context,
                max_tokens=query.room,
                temperature=query.temperature,
                seed=query.seed,
                stop=[*texts, *end_texts][:_MOST_STOP_TEXTS],
                stop_token_ids=ends,
                preserved_tokens=self._special_tokens,
                skip_special_tokens=False,
                spaces_between_special_tokens=False,
            )
            if (text := found["text"]).strip():
                break
        finished = found["finish_reason"] == "stop" or (stop.line_feed and "\n" in text.lstrip())
        ids = self._tokenizer.encode(text)
        return Generated(tuple(ids[:-1] if ids and ids[-1] in ends else ids), finished)

    @functools.cached_property
    def _scorer(self) -> tuple[Callable[[Query], list[float]], int]:
        """The way that works here, and its concurrency. Servers ignore what they cannot do."""
        first, *unlikely = self._tokenizer.encode("a zebra 7 of")
        ways = {self._echoed: _REQUESTS_AT_ONCE, self._token_by_token: _FORCED_QUERIES_AT_ONCE}
        for way, at_once in ways.items():
            with suppress(_InvalidRequestError):
                if way(Query((first,), len(unlikely), (tuple(unlikely),)))[0] < -1:
                    return way, at_once
        raise ModelError(
            f"{self._server} gives no log-probabilities, of a prompt or of a forced token, so "
            f"{self._name} cannot rank choices there. Use vLLM, SGLang or llama.cpp, or name the "
            "tasks without _score_eval."
        )

    def _echoed(self, query: Query) -> list[float]:
        """From the log-probabilities of the prompt. NaN where the server gives none."""
        scores = []
        for choice in query.choices:
            found = self._complete(query.context + choice, max_tokens=1, echo=True, logprobs=1)
            values = (found.get("logprobs") or {}).get("token_logprobs") or []
            own = values[len(query.context) :][: len(choice)]
            scores.append(sum(own) if len(own) == len(choice) and None not in own else math.nan)
        return scores

    def _token_by_token(self, query: Query) -> list[float]:
        """A request for each token. llama.cpp keeps the input, and reads only what is new."""
        of_last = functools.cache(lambda ids: self._forced(query.context + ids[:-1], ids[-1]))
        return [sum(of_last(ids[: at + 1]) for at in range(len(ids))) for ids in query.choices]

    def _forced(self, context: Ids, token: int) -> float:
        """llama.cpp reports a token's log-probability before any bias.

        A grammar could force a whole choice, but it crashes the server on an end token or on part
        of a character. For such a part it reports nothing, so we look among the alternatives.
        """
        tokenizer = self._tokenizer
        is_whole = "\ufffd" not in tokenizer.decode_verbatim([token])
        bias = {token if is_whole else tokenizer.eos_id: _FORCING_BIAS}
        for count in [1] if is_whole else [_LIKELIEST_TOKENS, tokenizer.vocab_size]:
            found = self._complete(context, max_tokens=1, logprobs=count, logit_bias=bias)
            for step in (found.get("logprobs") or {}).get("content") or ():
                for each in (step, *step.get("top_logprobs", ())):
                    if each.get("id") == token and each.get("logprob") is not None:
                        return float(each["logprob"])
        return math.nan

    def _complete(self, ids: Ids, **settings: Any) -> Any:
        body = {"model": self._name, "prompt": ids, "temperature": 0, **_PLAIN_SAMPLING, **settings}
        post = functools.partial(self._client.post, "/completions", body=body, cast_to=object)
        return self._ask(post, "choices")[0]

    def _ask(self, request: Callable[[], Any], key: str) -> Any:
        try:
            reply = request()
        except openai.APIError as error:
            status = getattr(error, "status_code", None)
            # A server may repeat the key that it refuses.
            cause = str(error).replace(self._key, "...") if self._key else str(error)
            fix = f"Check it and {option('endpoint')}. With {option('out')}, the run then resumes."
            fix = "Set OPENAI_API_KEY to its key." if status in (401, 403) else fix
            kind = _InvalidRequestError if status in (400, 422, 501) else ModelError
            raise kind(f"{self._server} failed ({cause:.300}). {fix}") from None
        if not (isinstance(reply, dict) and reply.get(key)):
            raise ModelError(
                f"{self._server} does not answer as OpenAI's API does. Give {option('endpoint')} "
                "the address of that API, which usually ends in /v1."
            )
        return reply[key]
