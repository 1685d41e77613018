"""`eai init`: writes a commented endpoints.yaml, and its schema beside it."""

import argparse
import os
import shlex
import sys
from pathlib import Path

import yaml

from pytest_eai.config import credentials
from pytest_eai.config.endpoints_file import FILE_NAME, EndpointsFile
from pytest_eai.config.json_schema import ENDPOINTS_SCHEMA
from pytest_eai.config.places import Place
from pytest_eai.config.profiles import default_profile
from pytest_eai.config.urls import read_url
from pytest_eai.config.validation import validated
from pytest_eai.records.endpoint import Profile
from pytest_eai.records.errors import ExitStatus, UsageError

_URL_VARIABLE = "ENDPOINT_URL"

_TEMPLATE = """\
# yaml-language-server: $schema={schema}
#
# Any text may hold a ${{VARIABLE}}. Paths are relative to this file.
models:
  {model}:
    # lite is a smoke check that needs no download and no judge.
    # The Index is v1.0 or v1.1. The path of a suite file of your own works too.
    suite: lite

    # {profile_advice}
    # profile: my-profile.yaml

    # A verdict needs a reference: your own deployment of this model, set up as its lab recommends.
    # reference:
    #   base_url: ${{REFERENCE_URL}}
    #   model: {model}
    #   setup: # shown with every result, so say what you really run
{setup}
    # Save it once with --eai-save-reference=reference.json, and use this in its place:
    # reference: reference.json

    endpoints:
      staging:
        base_url: {base_url}
        model: {served_model} # its name at this endpoint
        {key_line} # the variable that holds the key. None named, none sent
        # concurrency: 32 # requests in flight
        # price: {{input: 0.50, output: 2.00}} # dollars per million tokens
        # headers: {{X-Team: evals}}
        # extra_body: {{service_tier: priority}}
        # gate: false # report it, but do not gate on it

# v1.0 and v1.1 need a judge. With none named here, this one is used if its key is set.
# judge:
#   base_url: https://api.openai.com/v1
#   model: gpt-5.6-luna
#   api_key_env: OPENAI_API_KEY
"""
_EXAMPLE_SETUP = {"gpu": "8x NVIDIA B200", "framework": "SGLang 0.5.13", "precision": "FP8"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", nargs="?", help="the endpoint's base URL")
    parser.add_argument("model", nargs="?", help="the name that --eai-model will take")
    parser.add_argument("--base-url", metavar="URL", help="the URL, as an option")
    parser.add_argument("--model", dest="named_model", metavar="NAME", help="the name, likewise")
    parser.add_argument("--served-model", metavar="ID", help="its name at the endpoint, if other")
    parser.add_argument("--api-key-env", metavar="VARIABLE", help="the variable with the key")
    parser.add_argument(
        "--config", type=Path, default=Path(FILE_NAME), metavar="FILE", help="the file to write"
    )


def run(arguments: argparse.Namespace) -> int:
    url, model = _url_and_model(arguments)
    path: Path = arguments.config
    text = _configuration(url, model, arguments.served_model or model, arguments.api_key_env)
    if not _create(path, text):
        raise UsageError(f"{path} is already there, and was left as it is.")
    print(f"Wrote {path}.")
    schema = path.with_name(ENDPOINTS_SCHEMA.name)
    if _create(schema, ENDPOINTS_SCHEMA.read_text(encoding="utf-8")):
        print(f"Wrote {schema}, which gives editors completion.")
    if _holds_a_secret(url):
        print(f"The URL holds a secret, so it is not in the file. Set {_URL_VARIABLE} to it.")
    options = [f"--eai-model={model}"]
    if path != Path(FILE_NAME):
        options.append(f"--eai-config={path}")
    print(f"\nCheck the endpoint:  pytest {shlex.join(options)} --eai-preflight")
    print(f"Then add a reference to the file, and gate on it:  pytest {shlex.join(options)}")
    return ExitStatus.PASSED


def _url_and_model(arguments: argparse.Namespace) -> tuple[str, str]:
    words = [word for word in (arguments.url, arguments.model) if word]
    url = arguments.base_url or (words.pop(0) if words else None)
    model = arguments.named_model or (words.pop(0) if words else None)
    if words or not (url and model):
        raise UsageError("Give one URL and one model, as in: eai init https://HOST/v1 glm-5.2")
    return url, model


def _holds_a_secret(url: str) -> bool:
    return any(credentials.secrets_in_url(read_url(url, Place("eai init")), {}))


def _configuration(url: str, model: str, served_model: str, key_variable: str | None) -> str:
    base_url = read_url(url, Place("eai init")).base_url
    if _holds_a_secret(url):
        base_url = f"${{{_URL_VARIABLE}}}"
    entry = {"base_url": base_url, "model": served_model, "api_key_env": key_variable}
    as_read = {"models": {model: {"endpoints": {"staging": entry}}}}
    validated(EndpointsFile, as_read, Place("eai init"))
    profile = default_profile(model)
    setup = profile.reference_setup or _EXAMPLE_SETUP
    return _TEMPLATE.format(
        schema=ENDPOINTS_SCHEMA.name,
        model=_scalar(model),
        served_model=_scalar(served_model),
        base_url=_scalar(base_url),
        key_line=f"api_key_env: {_scalar(key_variable)}" if key_variable else "# api_key_env: KEY",
        profile_advice=_profile_advice(profile),
        setup="\n".join(f"    #     {key}: {_scalar(value)}" for key, value in setup.items()),
    )


def _profile_advice(profile: Profile) -> str:
    if profile.name:
        return f"Requests use the shipped profile {profile.name}. To change it, name a file:"
    return (
        f"No profile has this name, so requests use temperature {profile.temperature} and "
        f"{profile.reasoning_effort} effort. To change that:"
    )


def _scalar(text: str) -> str:
    """As YAML on one line, with quotes only where they are needed."""
    return yaml.safe_dump(text, allow_unicode=True, width=sys.maxsize).partition("\n")[0]


def _create(path: Path, text: str) -> bool:
    """False if something is there already."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    return True
