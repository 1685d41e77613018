"""What a run measures: the options' choices, applied to endpoints.yaml."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_eai.config.configuration import Configuration
from pytest_eai.config.credentials import keys_in_path, read_url
from pytest_eai.config.endpoints import Variables, make_endpoint
from pytest_eai.config.endpoints_file import FILE_NAME, EndpointEntry
from pytest_eai.config.places import Place, suggestion
from pytest_eai.config.suites import read_suite
from pytest_eai.records.endpoint import ROUTES, ApiName, Endpoint, Profile
from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import REFERENCE
from pytest_eai.records.suite import SuiteSpec

URL_ENDPOINT = "endpoint"  # the name of the one that --eai-base-url gives
URL_ENDPOINT_KEY = "EAI_API_KEY"
URL_REFERENCE_KEY = "EAI_REFERENCE_API_KEY"


@dataclass(frozen=True)
class Selection:
    model: str
    config_file: Path | None
    search_dirs: tuple[Path, ...]  # for endpoints.yaml, when no file is named
    endpoints: tuple[str, ...] = ()
    base_url: str | None = field(default=None, repr=False)
    served_model: str | None = None
    api: ApiName | None = None  # at the options' URLs
    suite: str | None = None
    profile: str | None = None
    accept: tuple[str, ...] = ()
    reference_file: Path | None = None
    reference_url: str | None = field(default=None, repr=False)
    reference_only: bool = False  # --eai-save-reference
    offline: bool = False  # nothing is sent, so unset variables and keys are no error
    in_fleet: bool = False


@dataclass(frozen=True)
class Targets:
    model: str
    suite: SuiteSpec
    profile: Profile
    reference: Endpoint | Path | None
    endpoints: tuple[Endpoint, ...]
    # Call it only if the suite needs one, and say whether it would see tasks of the user's own.
    judge: Callable[[bool], Endpoint] = field(repr=False)
    suite_is_named: bool = True  # False: it is the default


def read_targets(selection: Selection) -> Targets:
    _refuse_conflicts(selection)
    model = selection.model
    configuration = Configuration.read(
        selection.config_file, selection.search_dirs, offline=selection.offline
    )
    if selection.base_url is None and not (selection.reference_only and selection.reference_url):
        configuration.require_model(model)
    suite = configuration.suite(model, selection.suite)
    profile = configuration.profile(model, selection.profile)
    is_named = selection.suite is not None or configuration.names_suite(model)
    if selection.reference_only:
        to_save = _reference_to_save(selection, configuration)
        return Targets(model, suite, profile, to_save, (), configuration.judge, is_named)
    reference = given_reference(selection) or configuration.reference(model)
    _refuse_url_as_file(reference)
    endpoints = accepting(_endpoints(selection, configuration), selection)
    return Targets(model, suite, profile, reference, endpoints, configuration.judge, is_named)


def accepting(endpoints: Iterable[Endpoint], selection: Selection) -> tuple[Endpoint, ...]:
    """Adds what --eai-accept names to each endpoint's own list."""
    return tuple(replace(each, accept=(*each.accept, *selection.accept)) for each in endpoints)


def read_endpoint(config_file: Path | None, model: str, name: str) -> Endpoint:
    """One configured endpoint, or the live reference. The default file is the current folder's."""
    configuration = Configuration.read(config_file, [Path.cwd()])
    configuration.require_model(model)
    if name != REFERENCE:
        return configuration.endpoint(model, name)
    return configuration.live_reference(model)


def read_suite_here(name_or_file: str, config_file: Path | None) -> SuiteSpec:
    """A suite, with the local copies of its data sets that endpoints.yaml names."""
    suite = read_suite(name_or_file)
    return Configuration.read(config_file, [Path.cwd()]).with_local_copies(suite)


def api_named(name: str | None) -> ApiName | None:
    """What --eai-api names."""
    api = next((each for each in ROUTES if each == name), None)
    if api is None and name is not None:
        raise Place("--eai-api").error(f"there is no API {name!r}. {suggestion(name, ROUTES)}")
    return api


def endpoint_at(base_url: str, served_model: str, api: ApiName | None = None) -> Endpoint:
    """The endpoint that an option's URL gives, with the key in EAI_API_KEY if that is set."""
    return _at(base_url, api, URL_ENDPOINT_KEY, Place("--eai-base-url"), URL_ENDPOINT, served_model)


def given_reference(selection: Selection) -> Endpoint | Path | None:
    """What --eai-reference names."""
    if (url := selection.reference_url) is None:
        return selection.reference_file
    reference = _at(
        url, selection.api, URL_REFERENCE_KEY, Place("--eai-reference"), REFERENCE, selection.model
    )
    return replace(_as_served(reference, selection), gate=False)


def _at(
    url: str, api: ApiName | None, key_variable: str, place: Place, name: str, model: str
) -> Endpoint:
    """A URL that ends in a route speaks that API, whatever `api` is."""
    has_key = os.environ.get(key_variable, "").strip()
    entry = EndpointEntry(base_url=url, api_key_env=key_variable if has_key else None)
    endpoint = make_endpoint(entry, place, name=name, model=model)
    has_route = read_url(Variables().fill(url, place), place).api
    return endpoint if has_route or api is None else replace(endpoint, api=api)


def _as_served(endpoint: Endpoint, selection: Selection) -> Endpoint:
    """Several models at one URL must each be asked for by name, whatever it lists."""
    if not (selection.served_model or selection.in_fleet):
        return endpoint
    return replace(endpoint, model=selection.served_model or endpoint.model, model_is_default=False)


def _refuse_url_as_file(reference: Endpoint | Path | None) -> None:
    """A URL that lacks its scheme is taken for a file, and an error would quote its key."""
    if isinstance(reference, Path) and reference.suffix != ".json" and not reference.exists():
        absent = [path.name for path in (reference, *reference.parents) if not path.exists()]
        if any(keys_in_path("/".join(["", *reversed(absent)]))):
            raise UsageError(
                "The reference is not a file. A URL must start with http:// or https://."
            )


def _refuse_conflicts(selection: Selection) -> None:
    has_url = selection.base_url is not None or selection.reference_url is not None
    if selection.served_model is not None and not has_url:
        raise UsageError(
            f"--eai-served-model needs --eai-base-url. In {FILE_NAME}, set an endpoint's `model`."
        )
    if selection.api is not None and not has_url:
        raise UsageError(
            f"--eai-api needs --eai-base-url. In {FILE_NAME}, set an endpoint's `api`."
        )
    if selection.base_url is not None and set(selection.endpoints) - {URL_ENDPOINT}:
        raise UsageError("--eai-base-url replaces the configured endpoints: drop --eai-endpoint.")
    if selection.reference_only and (selection.endpoints or selection.reference_file):
        raise UsageError(
            "--eai-save-reference measures only the live reference: "
            "drop --eai-endpoint and --eai-reference."
        )
    if selection.reference_only and selection.reference_url and selection.base_url is not None:
        raise UsageError("--eai-save-reference measures only the reference: drop --eai-base-url.")


def _endpoints(selection: Selection, configuration: Configuration) -> tuple[Endpoint, ...]:
    model = selection.model
    if selection.base_url is not None:
        endpoint = endpoint_at(selection.base_url, model, selection.api)
        if selection.api not in (None, endpoint.api):
            raise UsageError(
                f"--eai-base-url ends in {ROUTES[endpoint.api]}, but --eai-api is {selection.api}. "
                "Drop one of the two."
            )
        return (_as_served(endpoint, selection),)
    if not selection.endpoints:
        return configuration.endpoints(model)
    names = dict.fromkeys(selection.endpoints)
    return tuple(replace(configuration.endpoint(model, name), gate=True) for name in names)


def _reference_to_save(selection: Selection, configuration: Configuration) -> Endpoint:
    if isinstance(given := given_reference(selection), Endpoint):
        return given
    if selection.base_url is None:
        return configuration.live_reference(selection.model)
    if configuration.has_live_reference(selection.model):
        raise UsageError(
            f"--eai-save-reference could mean --eai-base-url or the live reference in "
            f"{configuration.place.file}. Remove one of them."
        )
    (endpoint,) = _endpoints(selection, configuration)
    return replace(endpoint, name=REFERENCE, gate=False)
