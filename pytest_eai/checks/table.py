"""The checks by name. Each is imported when it is asked for."""

from pkgutil import resolve_name

from pytest_eai.checks.base import Check
from pytest_eai.records.run import Method

DEFAULT: Method = "index"

CHECKS: dict[Method, str] = {
    "scan": "pytest_eai.checks.scan.check:Scan",
    "gate": "pytest_eai.checks.gate.check:DeployGate",
    "preflight": "pytest_eai.checks.scan.check:Preflight",
    "drift": "pytest_eai.checks.drift.check:Drift",
    "quick": "pytest_eai.checks.quick.check:Quick",
    "index": "pytest_eai.checks.index.check:Index",
}


def new_check(name: Method) -> Check:
    check: Check = resolve_name(CHECKS[name])()
    return check
