"""The pytest entry point: the options. The rest is loaded only when --eai-model is given."""

from __future__ import annotations

import sys
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec, PathFinder

import pytest


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from pytest_eai import hookspecs

    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("eai", "endpoint accuracy").addoption

    add("--eai-model", metavar="NAME", help="measure this model of endpoints.yaml, or 'demo'")
    add("--eai-config", metavar="FILE", help="default: endpoints.yaml here, else in the rootdir")
    add("--eai-endpoint", metavar="NAME", action="append", help="only this endpoint (repeatable)")
    add("--eai-base-url", metavar="URL", help="measure this URL instead; key in EAI_API_KEY")
    add("--eai-served-model", metavar="ID", help="the model's name at the options' URLs")
    add("--eai-build", metavar="ID", help="name the deploy under test, in every report")

    add("--eai-suite", metavar="NAME|FILE", help="v1.0 (default), v1.1, lite or a suite file")
    add("--eai-eval", metavar="NAME", action="append", help="only this eval (repeatable)")
    add("--eai-repeats", metavar="N", type=int, help="another repeat count for every eval")
    add("--eai-concurrency", metavar="N", type=int, help="requests in flight per endpoint")

    add("--eai-reference", metavar="URL|FILE", help="compare with it; key in EAI_REFERENCE_API_KEY")
    add("--eai-save-reference", metavar="FILE", help="measure only the reference, and save it")

    add("--eai-json", metavar="FILE", help="write the JSON report")
    add("--eai-html", metavar="FILE", help="write the HTML report")
    add("--eai-markdown", metavar="FILE", help="write the Markdown report")
    add("--eai-strict-junit", action="store_true", help="leave properties out of JUnit cases")

    add("--eai-dir", metavar="DIR", default=".eai", help="the store (default: .eai)")
    add("--eai-resume", action="store_true", help="go on with this plan's last unfinished run")
    add("--eai-budget", metavar="DOLLARS", type=float, help="stop there, ready to resume")

    add("--eai-plan", action="store_true", help="print tokens, cost and time; send nothing")
    add("--eai-preflight", action="store_true", help="run only the short checks")
    add("--eai-quick", action="store_true", help="the quick gate, against a saved reference")
    add("--eai-drift", action="store_true", help="only compare token probabilities")
    add("--eai-max-drift", metavar="D", type=float, help="the limit on drift (default: 0.03)")
    add("--eai-margin", metavar="PCT", type=float, help="the loss to tolerate, in percent")
    add("--eai-allow-above", action="store_true", help="pass an endpoint above the reference")


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    # Some options end pytest before it is configured, and xdist reads its own here.
    if not _is_asked(config):
        return (yield)
    sys.meta_path.insert(0, _PlainImports)
    config.add_cleanup(lambda: sys.meta_path.remove(_PlainImports))

    from pytest_eai.session.ending import last_word
    from pytest_eai.session.options import is_worker, settle_pytest_options

    if is_worker(config):
        return (yield)
    settle_pytest_options(config)
    return last_word(config, (yield))


def pytest_configure(config: pytest.Config) -> None:
    if _is_asked(config):
        from pytest_eai.session.start import start

        start(config)


def _is_asked(config: pytest.Config) -> bool:
    return config.option.eai_model is not None and not (config.option.help or config.option.version)


class _PlainImports:
    """pytest rewrites the asserts in all of a plugin's modules, and ignores their compiled files.
    In a fresh CI job that would cost each worker seconds."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_eai.") else None
