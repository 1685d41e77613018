"""What a server says of itself at /models. Many say nothing, so no failure here is an error."""

import json
from contextlib import aclosing, suppress

import anyio
import httpx

from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.values import JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.errors.request_error import RequestError
from pytest_eai.wire.http.address import headers_of, proxy_for
from pytest_eai.wire.http.transport import Response, Transport

_BYTES = 16 * limits.MIB  # a router lists thousands of models
_UNSENT = (httpx.HTTPError, httpx.InvalidURL, ImportError, OSError)  # negotiation will say why
_UNREAD = (RequestError, ValueError, RecursionError)


async def listed_models(endpoint: Endpoint) -> dict[str, int | None]:
    """Each model's window in tokens, by its name."""
    entries = None
    async with aclosing(_Lister(endpoint, proxy_for(endpoint))) as lister:
        with suppress(*_UNSENT, *_UNREAD), anyio.move_on_after(limits.CONNECT_SECONDS):
            listing = json.loads(await lister.fetch())
            entries = listing.get("data") if isinstance(listing, dict) else listing
    return {
        entry["id"]: _window(entry)
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and _is_a_name(entry.get("id"))
    }


def _is_a_name(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.isprintable()


def _window(entry: JsonObject) -> int | None:
    meta = entry.get("meta")  # llama.cpp's, with the window of each of its slots
    value = entry.get("max_model_len") or (isinstance(meta, dict) and meta.get("n_ctx"))
    return value if type(value) is int and value > 0 else None


class _Lister(Transport):
    async def fetch(self) -> bytearray:
        path, mark, query = self._endpoint.base_url.partition("?")
        headers = {"User-Agent": "pytest-eai"} | headers_of(self._endpoint)
        request = httpx.Request("GET", f"{path}/models{mark}{query}", headers=headers)
        body = bytearray()

        def take(piece: bytes) -> bool:
            body.extend(piece)
            return len(body) < _BYTES

        async with aclosing(await self._open().handle_async_request(request)) as response:
            if response.is_success:
                await Response(response).read(take)
        return body
