"""`eai fetch`: download a suite's data sets now, so that a run finds them in the cache."""

import argparse
from dataclasses import replace
from pathlib import Path

from pytest_eai.config.targets import read_suite_here
from pytest_eai.kinds.downloads import cache_directory
from pytest_eai.kinds.loading import load_evals
from pytest_eai.records.errors import ExitStatus, UsageError
from pytest_eai.session.kinds import installed_kinds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--suite", default="v1.0", metavar="NAME|FILE", help="the suite (default: v1.0)")
    add("--config", type=Path, metavar="FILE", help="the endpoints.yaml that names `datasets`")


def run(arguments: argparse.Namespace) -> int:
    suite = read_suite_here(arguments.suite, arguments.config)
    kinds = installed_kinds()
    problems = []
    # One at a time, so that having no access to one data set does not hold up the others.
    for spec in suite.evals:
        try:
            (loaded,) = load_evals(replace(suite, evals=(spec,)), kinds)
        except UsageError as error:
            problems.append(f"{spec.name} is not ready. {error}")
        else:
            print(f"{spec.name}: {len(loaded.tasks)} tasks ready", flush=True)
    if problems:
        raise UsageError("\n".join(problems))
    print(f"Downloads are kept in {cache_directory()}")
    return ExitStatus.PASSED
