"""Makes an endpoint from its entry, with variables filled in and secrets listed."""

from pytest_eai.config import credentials
from pytest_eai.config.endpoints_file import EndpointEntry, ReferenceEntry
from pytest_eai.config.places import Place
from pytest_eai.config.urls import Address, read_url
from pytest_eai.config.variables import Variables
from pytest_eai.records.endpoint import ROUTES, ApiName, Endpoint, Price

_UNSET_URL = "http://unset.invalid"  # stands in where nothing will be sent


def make_endpoint(
    entry: EndpointEntry, place: Place, *, name: str, model: str, offline: bool = False
) -> Endpoint:
    """`model` is the served name unless the entry has its own."""
    variables = Variables(optional=offline)
    hidden = Variables(optional=offline)  # whatever it fills in is a secret
    url = variables.fill(entry.base_url, place / "base_url")
    address = read_url(_UNSET_URL if variables.any_unset else url, place / "base_url")
    key = _key(entry.api_key_env, hidden, place / "api_key_env")
    headers = {
        header: _header_value(hidden.fill(value, place / "headers" / header), place / "headers")
        for header, value in entry.headers.items()
    }
    extra_body = variables.fill_within(entry.extra_body, place / "extra_body")
    note = variables.fill_within(entry.note, place / "note")
    setup = variables.fill_within(entry.setup, place / "setup")
    secrets = [
        *hidden.names_by_value,
        *credentials.secrets_in_variables(variables.names_by_value),
        *credentials.secrets_in_url(address, variables.names_by_value),
        *credentials.secrets_in_headers(headers),
        *credentials.secrets_in_body(extra_body),
    ]
    sources = variables.names_by_value | hidden.names_by_value
    return Endpoint(
        name=name,
        base_url=address.base_url,
        model=variables.fill(entry.model, place / "model") if entry.model else model,
        api_key=key,
        api_key_env=entry.api_key_env,
        headers=headers if key else _with_basic_authorization(headers, address),
        secrets={secret: sources.get(secret) for secret in secrets if secret},
        extra_body=extra_body,
        max_output_tokens=entry.max_output_tokens,
        context_window=entry.context_window,
        stream=entry.stream,
        concurrency=entry.concurrency,
        retries=entry.retries,
        stall_timeout=entry.stall_timeout,
        price=Price(entry.price.input, entry.price.output) if entry.price else None,
        note=credentials.without(secrets, note) or None,
        gate=entry.gate,
        accept=tuple(entry.accept),
        setup=credentials.without(secrets, setup),
        hosted=isinstance(entry, ReferenceEntry) and entry.hosted,
        model_is_default=not entry.model,
        api=_api(entry, address, place),
    )


def _api(entry: EndpointEntry, address: Address, place: Place) -> ApiName:
    if entry.api and address.api not in (None, entry.api):
        route = ROUTES[address.api or entry.api]
        raise (place / "base_url").error(
            f"the URL ends in {route}, but the API is given as {entry.api}. Drop one of the two"
        )
    api = entry.api or address.api or "chat"
    if api == "responses" and "input" in entry.extra_body:
        raise (place / "extra_body").error("must not set 'input', which comes from each task")
    return api


def _key(variable: str | None, variables: Variables, place: Place) -> str | None:
    key = variables.read(variable, place) if variable else None
    if key and not _fits_a_header(key):
        raise place.error(f"the key in {variable} holds a line break or a non-ASCII character")
    return key


def _header_value(value: str, place: Place) -> str:
    if not _fits_a_header(value.strip()):
        raise place.error("a header's value holds a line break or a non-ASCII character")
    return value.strip()


def _fits_a_header(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _with_basic_authorization(headers: dict[str, str], address: Address) -> dict[str, str]:
    token = credentials.basic_token(address)
    if token is None or any(name.lower() == "authorization" for name in headers):
        return headers
    return {**headers, "Authorization": f"Basic {token}"}
