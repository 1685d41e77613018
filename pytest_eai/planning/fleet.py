"""Several models in one command. Each gets its own options, and so its own plan and run."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_eai.config.configuration import Configuration
from pytest_eai.config.places import suggestion
from pytest_eai.planning.options import Options
from pytest_eai.planning.targets import DEMO
from pytest_eai.records.errors import UsageError

ALL = "all"


def fleet_of(options: Options, names: Sequence[str]) -> list[Options] | None:
    """None if the names come to one model. `all` is a fleet however short the file is, so that
    its reports keep their shape as the file grows."""
    names = list(dict.fromkeys(names))
    if len(names) == 1 and names != [ALL]:
        return None
    selection = options.selection
    configuration = Configuration.read(selection.config_file, selection.search_dirs)
    models = configuration.file.models
    takes_all = ALL in names and ALL not in models and bool(models or not selection.base_url)
    if len(names) == 1 and not takes_all:
        return None
    _refuse_what_fits_one_model(options)
    if takes_all:
        configuration.require_file()
        if DEMO in models or not models:
            found = f"a model named {DEMO!r}, as ours is. Rename it" if models else "no models"
            raise configuration.place.error(f"--eai-model={ALL} finds {found}")
        names = list(dict.fromkeys([*models, *(name for name in names if name != ALL)]))
    chosen = dict.fromkeys(names, selection.endpoints)
    if selection.endpoints and selection.base_url is None:
        chosen = _endpoints_by_model(options, configuration, names, may_skip=takes_all)
    return [
        replace(options, selection=replace(selection, model=name, endpoints=own, in_fleet=True))
        for name, own in chosen.items()
    ]


def _refuse_what_fits_one_model(options: Options) -> None:
    selection = options.selection
    for option, is_given, remedy in (
        ("--eai-served-model", selection.served_model, "Set `model` in endpoints.yaml"),
        ("--eai-reference=FILE", selection.reference_file, "Set `reference` in endpoints.yaml"),
        ("--eai-save-reference", options.save_reference, "Save each with a command of its own"),
    ):
        if is_given:
            raise UsageError(f"{option} is for one model, and there are several. {remedy}.")


def _endpoints_by_model(
    options: Options, configuration: Configuration, names: Sequence[str], *, may_skip: bool
) -> dict[str, tuple[str, ...]]:
    """Each model takes those of the named endpoints that it has."""
    wanted, models = options.selection.endpoints, configuration.file.models
    has = {name: list(models[name].endpoints) if name in models else wanted for name in names}
    known = dict.fromkeys(endpoint for endpoints in has.values() for endpoint in endpoints)
    for endpoint in wanted:
        if endpoint not in known:
            advice = suggestion(endpoint, known)
            raise UsageError(f"--eai-endpoint: no model has an endpoint {endpoint!r}. {advice}")
    own = {name: tuple(each for each in wanted if each in has[name]) for name in names}
    # A model that was asked for by name gets the usual message about its missing endpoint.
    return {name: found or wanted for name, found in own.items() if found or not may_skip}
