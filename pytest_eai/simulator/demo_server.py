"""The demo's child process. It prints its URLs, and serves until its standard input closes."""

import json
import sys

from pytest_eai.config.suites import read_suite
from pytest_eai.kinds.builtin import pytest_eai_kinds
from pytest_eai.kinds.loading import load_evals
from pytest_eai.simulator.demo import DEMO_DEPLOYMENTS
from pytest_eai.simulator.server import serve


def main() -> None:
    evals = load_evals(read_suite("lite"), {kind.name: kind for kind in pytest_eai_kinds()})
    with serve(evals, DEMO_DEPLOYMENTS) as simulator:
        print(json.dumps({name: simulator.url(name) for name in DEMO_DEPLOYMENTS}), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
