"""One request to the judge, through the openai SDK."""

import asyncio
import json
import logging
import ssl
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import openai

from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.errors import UsageError
from pytest_eai.records.reply import SIMULATED_HEADER, Usage
from pytest_eai.records.values import JsonObject
from pytest_eai.wire.errors.classify import classify_body
from pytest_eai.wire.errors.request_error import RequestError
from pytest_eai.wire.http.transport import trusted_certificates

# At DEBUG some versions log each request, and with it the text of confidential tasks.
logging.getLogger("openai._base_client").setLevel(logging.INFO)
# At INFO the SDK's HTTP client logs each URL, which may hold a key.
_is_sending = ContextVar("is_sending_to_the_judge", default=False)
for _name in ("httpx", "httpx2"):
    logging.getLogger(_name).addFilter(lambda _: not _is_sending.get())

DEFAULT_TIMEOUT = 600.0
_CONNECT_TIMEOUT = 30.0
_LONGEST_BACKOFF = 60.0
_TRANSPORT_HEADERS = {"host", "accept", "accept-encoding", "content-length", "content-type"}
_RAW_RESPONSE_HEADER = "x-stainless-raw-response"  # the SDK reads it back from its own request
_FILTERED = {"content_filter", "refusal"}
_UNFINISHED = {"length", "max_tokens", "model_length", "error", "abort", *_FILTERED}

REFUSED = "the judge refused it on policy grounds"


@dataclass(frozen=True)
class Completion:
    text: str
    finished: bool
    usage: Usage
    simulated: bool
    refused: bool  # a filter ended it, or it holds a refusal in place of content


class JudgeFailed(Exception):
    """`problem` is in our words. `detail` is in the server's, and may hold a secret or the task."""

    def __init__(
        self, problem: str, detail: str = "", *, status: int | None = None, fatal: bool = False
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.detail = detail
        self.status = status
        self.fatal = fatal


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        timeout = endpoint.stall_timeout or DEFAULT_TIMEOUT
        # Keep-alive bytes reset the SDK's timeout, so all the tries together have a limit too.
        self._deadline = timeout + endpoint.retries * (timeout + _LONGEST_BACKOFF)
        base_url, _, query = endpoint.base_url.partition("?")
        self._sdk = openai.AsyncOpenAI(
            base_url=base_url,
            default_query=dict(parse_qsl(query, keep_blank_values=True)),
            api_key="unused",
            max_retries=endpoint.retries,
            timeout=openai.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT)),
            http_client=openai.DefaultAsyncHttpxClient(
                verify=_certificates() if base_url.lower().startswith("https:") else True,
                follow_redirects=False,
                event_hooks={"request": [self._set_headers]},
            ),
        )

    async def _set_headers(self, request: Any) -> None:
        """The SDK adds headers from OPENAI_* variables. A judge gets only those named for it."""
        for name in set(request.headers) - _TRANSPORT_HEADERS - {_RAW_RESPONSE_HEADER}:
            del request.headers[name]
        request.headers["user-agent"] = "pytest-eai"
        if self._endpoint.api_key:
            request.headers["authorization"] = f"Bearer {self._endpoint.api_key}"
        request.headers.update(self._endpoint.headers)

    async def complete(self, messages: Sequence[Any], fields: JsonObject) -> Completion:
        request = self._sdk.chat.completions.with_raw_response.create(
            model=self._endpoint.model, messages=messages, stream=False, extra_body=fields
        )
        sending = _is_sending.set(True)
        try:
            response = await asyncio.wait_for(request, self._deadline)
        except openai.APIStatusError as error:
            raise self._failure(error.status_code, error.response.text, messages) from None
        except (openai.APITimeoutError, asyncio.TimeoutError):
            raise JudgeFailed("the judge did not answer in time") from None
        except openai.OpenAIError as error:
            detail = repr(error.__cause__ or error)
            problem = "the judge cannot be reached: check its base_url"
            if "CERTIFICATE_VERIFY_FAILED" in detail:
                problem = "the judge's certificate is not trusted: name its CA in SSL_CERT_FILE"
            raise JudgeFailed(problem, detail) from None
        finally:
            _is_sending.reset(sending)
        return _read_completion(response.text, simulated=SIMULATED_HEADER in response.headers)

    async def aclose(self) -> None:
        await self._sdk.close()

    def _failure(self, status: int, body: str, messages: Sequence[Any]) -> JudgeFailed:
        remedy = self._remedy(status, body)
        if not remedy and classify_body(status, body, {"messages": messages}).cause == "filtered":
            return JudgeFailed(REFUSED, body, status=status)
        problem = f"the judge answered HTTP {status}" + (f": {remedy}" if remedy else "")
        return JudgeFailed(problem, body, status=status, fatal=bool(remedy))

    def _remedy(self, status: int, body: str) -> str | None:
        """For a refusal that every later request would meet too."""
        if status < 400:
            return "redirects are not followed, so give its final base_url"
        if status == 401:
            variable = self._endpoint.api_key_env
            return f"check the key in {variable}" if variable else "name its key with api_key_env"
        if status == 402 or (status == 429 and "insufficient_quota" in body):
            return "add credit to its account"
        if status in (404, 405):
            return "check its base_url and model"
        return None


def _certificates() -> ssl.SSLContext:
    """Those that endpoints are checked against: the SDK reads fewer of the variables."""
    try:
        return trusted_certificates()
    except RequestError as error:
        raise UsageError(f"This suite needs a judge, and {error.message}.") from None


def _read_completion(body: str, *, simulated: bool) -> Completion:
    try:
        completion = json.loads(body)
        choice = completion["choices"][0]
        content = choice["message"].get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        usage = completion.get("usage") or {}
        counts = [usage.get(name) for name in ("prompt_tokens", "completion_tokens")]
        finished = choice.get("finish_reason") not in _UNFINISHED
        refusal = choice["message"].get("refusal")
        refused = bool(refusal) or choice.get("finish_reason") in _FILTERED
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise JudgeFailed("the judge's reply is not a chat completion", body, status=200) from None
    known = [count if isinstance(count, int) else None for count in counts]
    return Completion(content or str(refusal or ""), finished, Usage(*known), simulated, refused)
