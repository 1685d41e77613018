"""Takes a configured URL apart. No message quotes it, since it may hold a password."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit, urlunsplit

from pytest_eai.config.places import Place
from pytest_eai.records.endpoint import ROUTES, ApiName


@dataclass(frozen=True)
class Address:
    base_url: str
    query: str
    user: str  # this and the password are still percent-encoded
    password: str
    api: ApiName | None = None  # if the URL ended in its route


def read_url(text: str, place: Place) -> Address:
    url = text.strip()
    if not re.match(r"https?://", url, re.IGNORECASE):
        advice = ". Write a variable as ${NAME}" if url.startswith("$") else ""
        raise place.error(f"the URL must start with http:// or https://{advice}")
    if " " in url or not url.isprintable():
        raise place.error("the URL holds a space or a control character")
    try:
        parts = urlsplit(url)
        valid = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError:
        valid = False
    # An @ after the host is the end of a password that a / or a ? has cut short.
    if not valid or "#" in url or "@" in parts.path + parts.query:
        raise place.error(
            "the URL needs a valid host and port, and no # or @ after them. "
            "In a password, percent-encode / ? # [ and ]"
        )
    path = parts.path.rstrip("/")
    api = next((name for name, route in ROUTES.items() if path.endswith(route)), None)
    if api:
        path = path.removesuffix(ROUTES[api]).rstrip("/")
    host = parts.netloc.rpartition("@")[2]
    base_url = urlunsplit((parts.scheme, host, path, parts.query, ""))
    return Address(base_url, parts.query, parts.username or "", parts.password or "", api)
