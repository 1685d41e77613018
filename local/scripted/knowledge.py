"""The tasks whose answers the scripted model knows."""

from pathlib import Path

from pytest_eai.config.suites import read_suite
from pytest_eai.kinds.builtin import pytest_eai_kinds
from pytest_eai.kinds.loading import LoadedEval, load_evals

BFCL_SAMPLE = str(Path(__file__).with_name("bfcl.yaml"))


def tasks_of(*suites: str) -> list[LoadedEval]:
    kinds = {kind.name: kind for kind in pytest_eai_kinds()}
    return [loaded for suite in suites for loaded in load_evals(read_suite(suite), kinds)]
