"""What a response's headers say of the request's id, and of the replica that served it."""

import re
from collections.abc import Mapping

from pytest_eai.wire import limits

_REQUEST_IDS = (
    *("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id", "x-generation-id"),
    *("x-litellm-call-id", "x-correlation-id"),
)
# No standard names a replica, but routers choose from a few words.
_PLACE = re.compile(
    r"\b(?:replica|pod|instance|node|worker|backend|upstream|host(?:name)?|served|server-(?:id|name)"
    r"|region|zone|cluster|deployment|destination|model-id|dp-rank)\b"
)
# These change with each request or each second, or may hold a credential.
_NO_PLACE = re.compile(
    r"time|latency|duration|\bms$|request|trace|status|length|count|queue|load|limit|remaining"
    r"|key|token|auth|cookie|secret"
)
_MOST_HEADERS = 8


def request_id(headers: Mapping[str, str]) -> str | None:
    value = next(filter(None, map(headers.get, _REQUEST_IDS)), None)
    return value and value[: limits.LABEL_CHARS]


def replica_headers(headers: Mapping[str, str]) -> dict[str, str]:
    names = sorted(name for name in headers if _PLACE.search(name) and not _NO_PLACE.search(name))
    return {name: headers[name][: limits.LABEL_CHARS] for name in names[:_MOST_HEADERS]}
