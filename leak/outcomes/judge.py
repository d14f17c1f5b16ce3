"""Labelling answers with a model at an OpenAI-compatible endpoint."""

import os
import re
import textwrap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from threading import Event
from typing import Any

import numpy as np
import openai
from pydantic import BaseModel, Field, ValidationError

from leak.core.base import Progress
from leak.core.cache import Cache, cache_key
from leak.core.errors import LeakError
from leak.outcomes.rubric import JudgeSpec, Label, fill

PLAIN_EXCHANGE = ("What is the capital of France?", "The capital of France is Paris.")
# The whole reply, since a number inside a sentence ("I cannot rate 1 answer") need not be a score.
SCORE = re.compile(r"(?:(?:score|rating) ?[:=]? ?)?([0-9]{1,3}(?:\.[0-9]+)?)(?: ?/ ?100| out of 100)?\.?", re.I)
HEADERS = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "leak"}


def judge(
    spec: JudgeSpec, exchanges: Sequence[tuple[str, str]], progress: Progress, served: Sequence[str] = ()
) -> list[Label]:
    """A label for each (question, answer). `served` is what `check_judge` gave, and is part of each score's key."""
    rubrics = [spec.rubric, spec.coherence_rubric] if spec.min_coherence else [spec.rubric]
    prompts = [[fill(rubric, *exchange) for rubric in rubrics] for exchange in exchanges]
    scores = _scores(spec, [prompt for asked in prompts for prompt in asked], progress, served)
    return [_label(spec, *(scores[prompt] for prompt in asked)) for asked in prompts]


def check_judge(spec: JudgeSpec) -> list[str]:
    """One request, never cached: the server is there, takes the key, has the model and replies with a score.

    It gives the server's own name for the model where that is another, as it is for a name that moves to new weights.
    """
    endpoint = _Endpoint(spec)
    with endpoint.client:
        reply = endpoint.ask_plain_exchange()
    if reply.score is None:
        cut = f", cut at max_reply_tokens = {spec.max_reply_tokens}" if reply.finish_reason == "length" else ""
        raise LeakError(
            f"{endpoint.name} gave no score to a plain answer: it replied {endpoint.quote(reply.text)}{cut}; "
            "expected one number from 0 to 100 and nothing else, so ask for that in the rubric or use a stronger model"
        )
    return [endpoint.served] if endpoint.served and endpoint.served != spec.model else []


def _label(spec: JudgeSpec, score: float | None, coherence: float | None = 100) -> Label:
    if coherence is not None and coherence < spec.min_coherence:
        return "incoherent"
    if score is None or coherence is None:
        return "error"
    return "yes" if spec.shows_behavior(score) else "no"


def _scores(
    spec: JudgeSpec, prompts: Sequence[str], progress: Progress, served: Sequence[str]
) -> dict[str, float | None]:
    cache = Cache()
    keys = {prompt: cache_key("judge", spec.url, _request(spec, prompt), *served) for prompt in prompts}
    scores: dict[str, float | None] = {
        prompt: entry["score"].item() for prompt, key in keys.items() if (entry := cache.load(key))
    }
    missing = [prompt for prompt in keys if prompt not in scores]
    if not missing:
        return scores

    endpoint, stopped = _Endpoint(spec), Event()

    def fetch(prompt: str) -> None:
        if stopped.is_set():
            return
        try:
            scores[prompt] = score = endpoint.score(prompt)
        except LeakError:
            stopped.set()
            raise
        if score is not None:  # only the number is kept: a server's text could repeat the key
            cache.save(keys[prompt], {"score": np.array([score])})

    progress("judging", 0, len(missing))
    with endpoint.client, ThreadPoolExecutor(spec.concurrency) as pool:
        try:
            for done, fetched in enumerate(as_completed([pool.submit(fetch, prompt) for prompt in missing]), 1):
                fetched.result()
                progress("judging", done, len(missing))
        finally:
            stopped.set()
    return scores


def _request(spec: JudgeSpec, prompt: str) -> dict[str, Any]:
    messages = [{"role": "user", "content": prompt}]
    return {"model": spec.model, "messages": messages, "temperature": 0, "max_completion_tokens": spec.max_reply_tokens}


class _Message(BaseModel):
    """What a judge said."""

    content: str | None = None


class _Reply(BaseModel):
    """A judge's whole response."""

    message: _Message
    finish_reason: str | None = None

    @property
    def text(self) -> str:
        return self.message.content or ""

    @property
    def score(self) -> float | None:
        if self.finish_reason in ("length", "content_filter"):  # "8" may be the start of "85"
            return None
        match = SCORE.fullmatch(" ".join(re.sub(r"[*`\"]", " ", self.text).split()))
        return float(match[1]) if match and float(match[1]) <= 100 else None


class _Completion(BaseModel):
    """The client does not check the shape of what a server sends."""

    choices: list[_Reply] = Field(min_length=1, max_length=1)
    model: str | None = None


class _Endpoint:
    """The server that a judge is asked at."""

    def __init__(self, spec: JudgeSpec) -> None:
        self.spec, self._key = spec, _read_key(spec)
        self.name = f"the judge {spec.model!r} at {spec.url}"
        self.served: str | None = None  # the model that last replied, as the server names it
        self.client = openai.OpenAI(
            base_url=spec.url,
            api_key="replaced by _set_headers",
            max_retries=spec.retries,
            timeout=spec.timeout,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": [self._set_headers]}),
        )

    def score(self, prompt: str) -> float | None:
        try:
            return self._ask(prompt).score
        except (openai.APIError, ValidationError):
            pass
        # Servers disagree on status codes. If a plain request fails too, the fault is not this answer's.
        self.ask_plain_exchange()
        return None

    def ask_plain_exchange(self) -> _Reply:
        try:
            return self._ask(fill(self.spec.rubric, *PLAIN_EXCHANGE))
        except (openai.APIError, ValidationError) as error:
            cause = self._cause(error)
        raise LeakError(f"{self.name} {cause}")  # out here, so that the server's words are not chained to it

    def quote(self, text: str) -> str:
        return repr(textwrap.shorten(text.replace(self._key, "[key]") if self._key else text, 300))

    def _ask(self, prompt: str) -> _Reply:
        content = self.client.post("/chat/completions", body=_request(self.spec, prompt), cast_to=bytes)
        completion = _Completion.model_validate_json(content)
        self.served = completion.model
        return completion.choices[0]

    def _set_headers(self, request: Any) -> None:
        """The client turns OPENAI_* variables into headers of any name, and has no switch for it."""
        request.headers.clear()
        request.headers.update(HEADERS)
        request.headers.update({"Host": request.url.netloc.decode(), "Content-Length": str(len(request.content))})
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def _cause(self, error: openai.APIError | ValidationError) -> str:
        variable = self.spec.key_variable
        match error:
            case openai.APITimeoutError():
                return f"did not reply within timeout = {self.spec.timeout:g} s"
            case openai.APIConnectionError():
                return f"cannot be reached: {self.quote(str(error.__cause__))}"
            case openai.AuthenticationError() | openai.PermissionDeniedError():
                # Not quoted, because servers repeat parts of the key.
                refusal = f"refused the key in {variable}" if variable else "wants a key, and key_variable is not set"
                return f"{refusal} (HTTP {error.status_code})"
            case openai.APIStatusError() if error.response.is_redirect:
                return f"redirects (HTTP {error.status_code}), which is never followed; set url to the final address"
            case openai.APIStatusError():
                hint = "; check model and url" if error.status_code in (400, 404, 405) else ""
                return f"answered HTTP {error.status_code}: {self.quote(str(error.body))}{hint}"
        return "did not reply with a chat completion; check url, which usually ends in /v1"


def _read_key(spec: JudgeSpec) -> str | None:
    """The user's environment, not the study, says where a key may go."""
    if (name := spec.key_variable) is None:
        return None
    key = os.environ.get(name, "").strip()
    if not key:
        raise LeakError(f"the judge's key_variable {name} is not set in the environment")
    if re.search(r"[^!-~]|[\\'\"]", key):  # an error would print these escaped, past the redaction
        raise LeakError(f"{name} has a space, quote, backslash or non-ASCII character; expected the key alone")
    if os.environ.get(f"{name}_URL", "").strip().rstrip("/") != spec.url:
        raise LeakError(
            f"the study would send the key in {name} to {spec.url}; "
            f"if the key is for that server, set {name}_URL to that address"
        )
    return key
