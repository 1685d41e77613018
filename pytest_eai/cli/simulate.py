"""`eai simulate`: serve a simulated endpoint and judge until told to stop."""

import argparse
import math
import random
import re
import shlex
import signal
import time
from collections.abc import Callable
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any, get_args

from pytest_eai.config.targets import read_suite_here
from pytest_eai.kinds.loading import load_evals
from pytest_eai.records.errors import ExitStatus, UsageError
from pytest_eai.session.kinds import installed_kinds
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.server import UNNAMED, serve


def _ranged(kind: Callable[[str], float], most: float, what: str) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not 0 <= value <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not {what}")
        return value

    return read


_READERS = {
    "SHARE": _ranged(float, 1, "a share from 0 to 1, such as 0.1"),
    "N": _ranged(int, math.inf, "a whole number, 0 or more"),
    "TOKENS": _ranged(int, 10**7, "a whole number of tokens, up to ten million"),
    "SECONDS": _ranged(float, 86_400, "a number of seconds, up to a day"),
    "X": _ranged(float, 10, "a number from 0 to 10"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--suite", default="lite", metavar="NAME|FILE", help="the suite to answer (default: lite)")
    add("--config", type=Path, metavar="FILE", help="the endpoints.yaml that names `datasets`")
    port = _ranged(int, 65_535, "a port")
    add("--port", type=port, default=0, help="on 127.0.0.1 (default: any free one)")
    add(
        "-p",
        dest="plugins",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module that offers eval kinds (repeatable)",
    )
    add(
        "--also",
        action="append",
        default=[],
        metavar="'NAME [SWITCHES]'",
        help="serve another deployment at /NAME/v1, with these switches added (repeatable)",
    )
    _add_switches(parser)


def run(arguments: argparse.Namespace) -> int:
    deployments = _deployments(arguments)
    suite = read_suite_here(arguments.suite, arguments.config)
    _check_eval_names(deployments, [spec.name for spec in suite.evals])
    evals = load_evals(suite, installed_kinds(arguments.plugins))
    signals: list[int] = []  # no Event: a handler that needs a lock may find it held
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    with serve(evals, deployments, arguments.port) as simulator:
        print("\n".join(map(simulator.url, deployments)), flush=True)
        while not signals:
            time.sleep(0.1)
    return ExitStatus.PASSED


def _add_switches(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("switches", "A SHARE is of attempts, from 0 to 1.")
    for switch in fields(Deployment):
        group.add_argument(
            f"--{switch.name.replace('_', '-')}",
            default=argparse.SUPPRESS,
            help=switch.metadata["purpose"] + (f" ({switch.default})" if switch.default else ""),
            **_parsing(switch),
        )


def _parsing(switch: Field[Any]) -> dict[str, Any]:
    unit = switch.metadata["unit"]
    if switch.default is False:
        return {"action": "store_true"}
    if switch.default == ():
        return {"action": "append", "metavar": unit}
    if not unit:
        literal, _ = get_args(switch.type)
        return {"choices": get_args(literal)}
    return {"type": _READERS.get(unit, str), "metavar": unit}


def _switched(base: Deployment, arguments: argparse.Namespace) -> Deployment:
    names = {switch.name for switch in fields(Deployment)}
    given: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in vars(arguments).items()
        if name in names
    }
    return replace(base, **given)


def _deployments(arguments: argparse.Namespace) -> dict[str, Deployment]:
    # Two simulators must not make the same draws, or they would agree better than real ones.
    base = _switched(Deployment(seed=arguments.port or random.getrandbits(32)), arguments)
    deployments = {UNNAMED: base}
    for text in arguments.also:
        name, switches = _read_also(text)
        if name in deployments:
            raise UsageError(f"--also names {name!r} twice.")
        deployments[name] = _switched(base, switches)
    return deployments


def _read_also(text: str) -> tuple[str, argparse.Namespace]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    _add_switches(parser)
    try:
        name, *words = shlex.split(text) or [""]
        switches, unknown = parser.parse_known_args(words)
    except (ValueError, argparse.ArgumentError) as error:
        raise UsageError(f"--also {text!r}: {error}.") from error
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise UsageError(f"--also {text!r} must begin with a name of letters, digits and `_.-`.")
    if unknown:
        raise UsageError(f"--also {text!r}: {unknown[0]} is not a switch.")
    return name, switches


def _check_eval_names(deployments: dict[str, Deployment], known: list[str]) -> None:
    named = {name for deployment in deployments.values() for name in deployment.loss_in}
    if unknown := named.difference(known):
        raise UsageError(f"--loss-in {min(unknown)}: the suite's evals are {', '.join(known)}.")
