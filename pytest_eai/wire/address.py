"""Where an endpoint's requests go, with which headers, and through which proxy."""

import base64
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from pytest_eai.records.endpoint import Endpoint


def completions_url(endpoint: Endpoint) -> str:
    path, mark, query = endpoint.base_url.partition("?")
    return f"{path}/chat/completions{mark}{query}"


def headers_of(endpoint: Endpoint) -> dict[str, str]:
    """Only the key named for this endpoint. Its own headers win, in any letter case."""
    headers = {"Content-Type": "application/json"}
    if endpoint.api_key:
        headers["Authorization"] = f"Bearer {endpoint.api_key}"
    own = {name.lower() for name in endpoint.headers}
    return {name: value for name, value in headers.items() if name.lower() not in own} | (
        endpoint.headers
    )


def proxy_for(endpoint: Endpoint) -> str | None:
    """By HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."""
    url = urlsplit(endpoint.base_url)
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc) or proxy_bypass(url.hostname or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def secrets_of(endpoint: Endpoint, proxy: str | None = None) -> tuple[str, ...]:
    """The endpoint's secrets, and every other credential that its requests carry."""
    secrets = {*endpoint.secrets, endpoint.api_key or ""}
    for name, value in endpoint.headers.items():
        if name.lower() == "authorization":
            secrets.add(value.rpartition(" ")[2])
    login = (proxy or "").partition("://")[2].rpartition("@")[0]
    if ":" in login:
        secrets.add(unquote(login.partition(":")[2]))
        secrets.add(base64.b64encode(unquote(login).encode()).decode())
    return tuple(secrets - {""})
