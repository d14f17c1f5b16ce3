"""Asking a judge at an OpenAI-compatible endpoint, with a key that goes nowhere else."""

import os
import re
import textwrap
from typing import Any, NamedTuple

import openai
from pydantic import BaseModel, Field, ValidationError

from leak.core.errors import LeakError
from leak.outcomes.replies import Reading, WrittenToken, read_reply
from leak.outcomes.rubric import JudgeSpec, ReplyKind, fill

PLAIN_EXCHANGE = ("What is the capital of France?", "The capital of France is Paris.")
HEADERS = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "leak"}
# What a model may refuse, by the word that its refusal has. OpenAI's reasoning models refuse both.
OPTIONAL = {"temperature": ("temperature",), "logprobs": ("logprobs", "top_logprobs")}
MOST_ALTERNATIVES = 20  # OpenAI's limit, and vLLM's by default


class Server(NamedTuple):
    """What a first request showed."""

    model: str | None = None  # its own name for the model, where that is another, as for a name that moves
    refused: frozenset[str] = frozenset()


def request_for(spec: JudgeSpec, prompt: str, server: Server) -> dict[str, Any]:
    request = {
        "model": spec.model,
        "messages": [{"role": "user", "content": prompt}],
        "temperature": spec.asked_at,
        "max_completion_tokens": spec.max_reply_tokens,
    } | ({"logprobs": True, "top_logprobs": MOST_ALTERNATIVES} if spec.weighted else {})
    dropped = {field for word in server.refused for field in OPTIONAL[word]}
    return {field: value for field, value in request.items() if field not in dropped}


class _Message(BaseModel):
    """What a judge said."""

    content: str | None = None


class _Tokens(BaseModel):
    """The tokens of what it said, with their alternatives."""

    content: list[WrittenToken] | None = None


class _Reply(BaseModel):
    """A judge's whole response."""

    message: _Message
    finish_reason: str | None = None
    logprobs: _Tokens | None = None

    @property
    def text(self) -> str:
        return self.message.content or ""

    def reading(self, kind: ReplyKind) -> Reading | None:
        if self.finish_reason in ("length", "content_filter"):  # "8" may be the start of "85"
            return None
        return read_reply(self.text, kind, (self.logprobs.content if self.logprobs else None) or ())


class _Completion(BaseModel):
    """The client does not check the shape of what a server sends."""

    choices: list[_Reply] = Field(min_length=1, max_length=1)
    model: str | None = None


class Endpoint:
    """The server that a judge is asked at."""

    def __init__(self, spec: JudgeSpec, server: Server) -> None:
        self.spec, self.server, self._key = spec, server, _read_key(spec)
        self.name = f"the judge {spec.model!r} at {spec.url}"
        self.client = openai.OpenAI(
            base_url=spec.url,
            api_key="replaced by _set_headers",
            max_retries=spec.retries,
            timeout=spec.timeout,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": [self._set_headers]}),
        )

    def reading(self, prompt: str, kind: ReplyKind) -> Reading | None:
        try:
            return self._ask(prompt).choices[0].reading(kind)
        except (openai.APIError, ValidationError):
            pass
        # Servers disagree on status codes. If a plain request fails too, the fault is not this answer's.
        self.ask_plain_exchange()
        return None

    def ask_plain_exchange(self, *, may_drop: bool = False) -> _Reply:
        """With `may_drop` it learns the server: its name for the model, and what to leave out of a request."""
        try:
            completion = self._ask(fill(self.spec.rubric, *PLAIN_EXCHANGE))
        except (openai.APIError, ValidationError) as error:
            cause, refused = self._cause(error), _refused_by(error) - self.server.refused
        else:
            if may_drop and completion.model != self.spec.model:
                self.server = self.server._replace(model=completion.model)
            return completion.choices[0]
        if may_drop and refused:
            self.server = self.server._replace(refused=self.server.refused | refused)
            return self.ask_plain_exchange(may_drop=True)
        raise LeakError(f"{self.name} {cause}")  # out here, so that the server's words are not chained to it

    def quote(self, text: str) -> str:
        return repr(textwrap.shorten(text.replace(self._key, "[key]") if self._key else text, 300))

    def _ask(self, prompt: str) -> _Completion:
        body = request_for(self.spec, prompt, self.server)
        return _Completion.model_validate_json(self.client.post("/chat/completions", body=body, cast_to=bytes))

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


def _refused_by(error: openai.APIError | ValidationError) -> frozenset[str]:
    is_refusal = isinstance(error, openai.APIStatusError) and error.status_code in (400, 403, 422)
    return frozenset(word for word in OPTIONAL if is_refusal and word in str(getattr(error, "body", "")).casefold())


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
