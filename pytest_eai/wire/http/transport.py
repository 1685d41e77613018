"""HTTP for one slot. The only module that knows httpx; its errors leave here as RequestError."""

import logging
import os
import ssl
import zlib
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache

import httpx

from pytest_eai.records.endpoint import Endpoint
from pytest_eai.wire import limits
from pytest_eai.wire.errors.request_error import RequestError, malformed
from pytest_eai.wire.http.address import headers_of, url_of
from pytest_eai.wire.http.sockets import Connection, Sockets

# At DEBUG it logs each response's headers, which may echo a secret, into pytest's reports.
logging.getLogger("httpcore").setLevel(logging.INFO)

_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_HEADERS = {"User-Agent": "pytest-eai", "Accept": "*/*", "Accept-Encoding": "identity"}
_TIMEOUT = {"timeout": {"connect": limits.CONNECT_SECONDS}}  # silence is timed by the caller
_LONGEST_NAP = 0.5


class Response:
    def __init__(self, response: httpx.Response, asked_at: float = 0.0) -> None:
        self._response = response
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers
        self.connection: Connection = response.extensions["network_stream"]
        self.asked_at = asked_at  # once connected, and before any redirect

    async def read(self, take: Callable[[bytes], bool]) -> None:
        """Hand over the body piece by piece, for as long as `take` returns True."""
        if self.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate"):
            take = _inflating(take)
        assert isinstance(self._response.stream, httpx.AsyncByteStream)
        async for piece in self._response.stream:
            if not take(piece):
                break


def _inflating(take: Callable[[bytes], bool]) -> Callable[[bytes], bool]:
    """httpx would inflate a piece all at once, however large it turns out."""
    inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)

    def take_compressed(piece: bytes) -> bool:
        try:
            while not inflater.eof and (inflated := inflater.decompress(piece, limits.MIB)):
                if not take(inflated):
                    return False
                piece = inflater.unconsumed_tail
        except zlib.error as error:
            raise malformed("it cannot be decompressed", str(error)) from None
        return not inflater.unused_data

    return take_compressed


class Transport:
    """httpx's transport without its client, which would log each URL and keep cookies."""

    def __init__(self, endpoint: Endpoint, proxy: str | None) -> None:
        self._endpoint = endpoint
        self._proxy = proxy
        self._http: httpx.AsyncHTTPTransport | None = None

    @asynccontextmanager
    async def post(self, content: bytes, headers: dict[str, str]) -> AsyncIterator[Response]:
        try:
            response, asked_at = await self._following_redirects(content, headers)
            try:
                yield Response(response, asked_at)
            finally:
                await response.aclose()
        except httpx.TransportError as error:
            raise _trouble(error) from None

    async def aclose(self) -> None:
        if self._http is not None:
            await self._http.aclose()

    async def _following_redirects(
        self, content: bytes, more: dict[str, str]
    ) -> tuple[httpx.Response, float]:
        try:
            http = self._http or self._open()
            url = httpx.URL(url_of(self._endpoint))
            headers = httpx.Headers(_HEADERS | more, encoding="utf-8")
            headers.update(httpx.Headers(headers_of(self._endpoint), encoding="utf-8"))
        except (httpx.InvalidURL, ValueError, ImportError, OSError) as error:
            remedy = "Check base_url, headers, and the variables for a proxy and certificates"
            raise RequestError(
                "unreachable", f"no request can be made. {remedy}", str(error)
            ) from None
        method, asked_at = "POST", 0.0
        for _ in range(limits.REDIRECTS):
            request = httpx.Request(
                method, url, headers=headers, content=content, extensions=dict(_TIMEOUT)
            )
            response = await http.handle_async_request(request)
            asked_at = asked_at or response.extensions["network_stream"].asked_at
            if not response.has_redirect_location:
                return response, asked_at
            await response.aclose()
            url = _same_origin(url, response)
            if response.status_code == httpx.codes.SEE_OTHER:
                method, content = "GET", b""
        raise RequestError("not-found", "the endpoint redirects without end. Check base_url")

    def _open(self) -> httpx.AsyncHTTPTransport:
        secure = self._endpoint.base_url.lower().startswith("https:")
        trust = trusted_certificates() if secure else _no_trust()
        proxy = None
        if self._proxy is not None:
            secure_proxy = self._proxy.startswith("https:")
            proxy_trust = trusted_certificates() if secure_proxy else None
            proxy = httpx.Proxy(self._proxy, ssl_context=proxy_trust)
        self._http = httpx.AsyncHTTPTransport(verify=trust, proxy=proxy)
        stall = self._endpoint.stall_timeout or limits.NEXT_TOKEN_SECONDS
        # httpcore takes a network backend as an argument, but httpx does not pass one on.
        self._http._pool._network_backend = Sockets(min(_LONGEST_NAP, stall / 8))
        return self._http


def trusted_certificates() -> ssl.SSLContext:
    """Raises RequestError if a variable names certificates that cannot be read."""
    return _trust(*map(os.environ.get, _CA_VARIABLES))


@cache
def _trust(file: str | None, folder: str | None, *bundles: str | None) -> ssl.SSLContext:
    """One for the process: loading the certificates takes tens of milliseconds."""
    file = next(filter(None, (file, *bundles)), None)
    if file or folder:
        try:
            return ssl.create_default_context(cafile=file, capath=folder or None)
        except OSError as error:
            message = f"the certificates in {file or folder} cannot be read. Name a PEM file"
            raise RequestError("unreachable", message, str(error)) from None
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


@cache
def _no_trust() -> ssl.SSLContext:
    """Plain HTTP needs no certificates loaded."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _same_origin(url: httpx.URL, redirect: httpx.Response) -> httpx.URL:
    location = redirect.headers["location"]
    try:
        target = url.join(location)
    except (httpx.InvalidURL, ValueError):
        target = httpx.URL()
    if (target.scheme, target.netloc) != (url.scheme, url.netloc):
        raise RequestError(
            "not-found",
            "the endpoint redirects to another origin, which gets neither key nor task. "
            "If you trust it, make it the base_url",
            location,
            redirect.status_code,
        )
    return target


def _trouble(error: httpx.TransportError) -> RequestError:
    words = str(error) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in words:
        remedy = "For a private CA, name its certificate in SSL_CERT_FILE"
        return RequestError(
            "unreachable", f"the server's certificate is not trusted. {remedy}", words
        )
    if isinstance(error, httpx.LocalProtocolError | httpx.UnsupportedProtocol):
        # Its words would quote the header, in a spelling that scrubbing may not know.
        remedy = "Check base_url, and the key and headers for line breaks and outer spaces"
        return RequestError("unreachable", f"no request can be made. {remedy}")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        message = "no connection could be made"
        if isinstance(error, httpx.ProxyError):
            message = "the proxy refused to connect"
        return RequestError("connection", message, words, retry=True, unconnected=True)
    return RequestError("connection", "the connection broke", words, retry=True)
